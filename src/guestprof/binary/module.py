"""A loadable kernel module. It has not been linked, so it is given addresses here.

A kernel puts each section where it likes, so each is a span by itself, with its own bias.
"""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from guestprof.arch.relocations import BY_MACHINE
from guestprof.binary.container import Piece
from guestprof.binary.elf import ALLOCATED, Elf
from guestprof.binary.symbols import move_symbols, symbol_addresses
from guestprof.machine import PAGE

# Code at zero is taken for discarded code.
_FIRST_ADDRESS = 16 * PAGE
_ENTRY = {
    ("SHT_RELA", 64): struct.Struct("<QQq"),
    ("SHT_REL", 64): struct.Struct("<QQ"),
    ("SHT_RELA", 32): struct.Struct("<IIi"),
    ("SHT_REL", 32): struct.Struct("<II"),
}


class Module(Elf):
    is_linked = False
    kinds = ("ET_REL",)

    def _lay_out(self) -> None:
        if self.machine not in BY_MACHINE:
            raise ValueError(f"a module for {self.machine}")
        self._relocations = BY_MACHINE[self.machine]
        self.entry, address = -1, _FIRST_ADDRESS
        for section in self._all:
            if section["sh_flags"] & ALLOCATED:
                section.header["sh_addr"] = address
                address += section["sh_size"] + 2 * PAGE & -PAGE

    def _symbol_entries(self, table: Any) -> bytes:
        return move_symbols(table.data(), self.bits, [each["sh_addr"] for each in self._all])

    def _entries_for(self, section: Any) -> Iterator[tuple[int, int, int, int | None]]:
        """The place, kind, symbol and addend of each relocation. Some keep the addend in place."""
        index, split = self._all.index(section), 32 if self.bits == 64 else 8
        for table in self._all:
            form = _ENTRY.get((table["sh_type"], self.bits))
            if form and table["sh_info"] == index:
                for place, info, *addend in form.iter_unpack(self._raw_content(table)):
                    yield place, info % (1 << split), info >> split, addend[0] if addend else None

    @cached_property
    def _addresses(self) -> list[int]:
        return symbol_addresses(self._symbol_entries(self._sections[".symtab"]), self.bits)

    def _content(self, section: Any) -> bytes:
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
            value -= is_relative * (section["sh_addr"] + place)
            content[place : place + size] = (old & ~mask | value & mask).to_bytes(size, "little")
        return bytes(content)

    def settled(self) -> list[Piece]:
        found = []
        for index, span in self._executable.items():
            mask = np.ones(len(span), np.bool_)
            for place, kind, _, _ in self._entries_for(self._all[index]):
                around = self._relocations.wider.get(kind, self._relocations.unsettled)
                mask[max(place + around.start, 0) : place + around.stop] = False
            found.append(Piece(span.start, mask.tobytes()))
        return found
