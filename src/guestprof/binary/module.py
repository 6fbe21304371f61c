"""A loadable kernel module. It has not been linked, so it is given addresses here.

A kernel puts each section where it likes, so each is a range of code with a bias of its own.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from guestprof.arch.relocations import BY_MACHINE
from guestprof.binary.container import Piece
from guestprof.binary.elf import ALLOCATED, Elf
from guestprof.binary.elf_entries import move_symbols, symbol_addresses
from guestprof.machine import PAGE

# Code at zero is taken for discarded code.
_FIRST_ADDRESS = 16 * PAGE
_RELOCATION_ENTRY = {
    ("SHT_RELA", 64): struct.Struct("<QQq"),
    ("SHT_REL", 64): struct.Struct("<QQ"),
    ("SHT_RELA", 32): struct.Struct("<IIi"),
    ("SHT_REL", 32): struct.Struct("<II"),
}


class _Relocation(NamedTuple):
    """One entry of a table of relocations."""

    # The offset of the value to patch, in its section.
    place: int
    kind: int
    symbol: int
    # None where the addend is the old value at that place.
    addend: int | None


class Module(Elf):
    """A relocatable ELF file, whose tables are relocated as they are read."""

    kind = "a kernel module"
    is_linked = False
    elf_types = ("ET_REL",)

    def _lay_out(self) -> None:
        """Start each loaded section at a page of its own, with an unused page between them."""
        if self.machine not in BY_MACHINE:
            raise ValueError(f"a module for {self.machine}")
        self._relocations = BY_MACHINE[self.machine]
        self.entry, address = -1, _FIRST_ADDRESS
        for section in self._all:
            if section["sh_flags"] & ALLOCATED:
                section.header["sh_addr"] = address
                address += (section["sh_size"] + 2 * PAGE) & -PAGE

    def _symbol_entries(self, table: Any) -> bytes:
        return move_symbols(table.data(), self.bits, [each["sh_addr"] for each in self._all])

    def _entries_for(self, section: Any) -> Iterator[_Relocation]:
        """Yield the relocations that apply to a section."""
        index, kind_bits = self._all.index(section), 32 if self.bits == 64 else 8
        for table in self._all:
            form = _RELOCATION_ENTRY.get((table["sh_type"], self.bits))
            if form and table["sh_info"] == index:
                for place, info, *addend in form.iter_unpack(self._raw_content(table)):
                    symbol, kind = divmod(info, 1 << kind_bits)
                    yield _Relocation(place, kind, symbol, addend[0] if addend else None)

    @cached_property
    def _addresses(self) -> list[int]:
        """The address of every symbol, by its index."""
        return symbol_addresses(self._symbol_entries(self._sections[".symtab"]), self.bits)

    def _content(self, section: Any) -> bytes:
        """Return a section's content with its relocations applied."""
        content = bytearray(self._raw_content(section))
        for place, kind, symbol, addend in self._entries_for(section):
            if kind not in self._relocations.in_tables or symbol >= len(self._addresses):
                raise ValueError("an unknown relocation")
            bits, is_relative, keeps, adds = self._relocations.in_tables[kind]
            size, mask = (bits + 7) // 8, (1 << bits) - 1
            old = int.from_bytes(content[place : place + size], "little")
            value = keeps * old + adds * (
                self._addresses[symbol] + (old if addend is None else addend)
            )
            if is_relative:
                value -= section["sh_addr"] + place
            content[place : place + size] = (old & ~mask | value & mask).to_bytes(size, "little")
        return bytes(content)

    def unpatched_masks(self) -> list[Piece]:
        found = []
        for index, addresses in self._executable.items():
            mask = np.ones(len(addresses), np.bool_)
            for place, kind, _, _ in self._entries_for(self._all[index]):
                around = self._relocations.wider.get(kind, self._relocations.unsettled)
                mask[max(place + around.start, 0) : place + around.stop] = False
            found.append(Piece(addresses.start, mask.tobytes()))
        return found
