"""Finding one variable's entry in DWARF, without reading the rest of it.

A kernel has some 200 MB of entries and no index of them. A variable's entry holds its address, so
those bytes are searched for, and only what lies round them is decoded.
"""

import inspect
import io
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from guestprof.binary.container import Container
from guestprof.binary.elf import COMPRESSED

_SECTIONS = ("info", "abbrev", "str", "addr", "str_offsets", "line_str", "rnglists", "loclists")
# DW_OP_addr, DW_OP_addrx and DW_OP_plus_uconst.
_OP_ADDRESS, _OP_INDEXED_ADDRESS, _OP_PLUS = 0x03, 0xA1, 0x23
_CHUNK = 1 << 20
# The most bytes from the start of an entry to its address. Names are nearly always elsewhere.
_LONGEST_LEAD = 96
_LARGEST_TO_WALK = 1 << 20


class _Slice(io.RawIOBase):
    """A stream over part of an open file. With mmap, a rebuild of the file would cause SIGBUS."""

    def __init__(self, descriptor: int, start: int, size: int) -> None:
        self._descriptor, self._start, self._size, self._at = descriptor, start, size, 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self._at, 0)
        data = os.pread(
            self._descriptor, left if size < 0 else min(size, left), self._start + self._at
        )
        self._at += len(data)
        return data


class VariableEntries:
    """Finds the DWARF entries of variables by address. `sections` are pyelftools' for the file."""

    def __init__(self, source: Container, sections: Sequence[Any]) -> None:
        self._word = source.bits // 8
        headers = {each.name: each for each in sections if each["sh_type"] != "SHT_NOBITS"}
        # DWARFInfo wants an argument for every section that it knows, and None for a missing one.
        parts: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
        for name in (f".debug_{each}" for each in _SECTIONS):
            header = headers.get(name)
            stream: Any
            if header and not header["sh_flags"] & COMPRESSED:
                size = header["sh_size"]
                stream = _Slice(source.file.fileno(), header["sh_offset"], size)
            elif content := source.section(name):
                size, stream = len(content[1]), io.BytesIO(content[1])
            else:
                continue
            parts[f"{name[1:]}_sec"] = DebugSectionDescriptor(stream, name, 0, size, 0)
        parts["config"] = DwarfConfig(
            little_endian=True, machine_arch="", default_address_size=self._word
        )
        self._dwarf: Any = DWARFInfo(**parts)

    def at(self, address: int) -> Iterator[Any]:
        """Yield the entries that seem to be of a variable at a link address.

        Where an entry starts is guessed, so the caller has to check what it gets.
        """
        info, table = self._dwarf.debug_info_sec, self._dwarf.debug_addr_sec
        if not info:
            return
        word = address.to_bytes(self._word, "little")
        for at in _places(table, word) if table else ():
            yield from self._indexed_entries(at)
        expression = bytes([1 + self._word, _OP_ADDRESS]) + word
        for at in _places(info, expression):
            yield from _entries_holding(self._unit_at(at), at)
        # For Arm and RISC-V, LLVM merges variables, and gives each as a sum.
        if info.size <= _LARGEST_TO_WALK:
            entries = (each for unit in self._units for each in unit.iter_DIEs())
            yield from (each for each in entries if self._summed_address(each) == address)

    @cached_property
    def _units(self) -> list[Any]:
        return list(self._dwarf.iter_CUs())

    def _unit_at(self, offset: int) -> Any:
        """Return the compilation unit that holds an offset in .debug_info."""
        return self._units[bisect_right(self._units, offset, key=lambda unit: unit.cu_offset) - 1]

    def _indexed_entries(self, place: int) -> Iterator[Any]:
        """Yield the entries that refer to `place` in .debug_addr, as in LLVM's DWARF 5."""

        def base(number: int) -> int:
            """Return where a unit's addresses start, or those of the last before it with any."""
            tops = (unit.get_top_DIE().attributes for unit in self._units[number::-1])
            return next(
                (top["DW_AT_addr_base"].value for top in tops if "DW_AT_addr_base" in top), 0
            )

        number = bisect_right(range(len(self._units)), place, key=base) - 1
        while number > 0 and base(number - 1) == base(number):
            number -= 1
        index, rest = divmod(place - base(number), self._word)
        if number >= 0 and not rest:
            unit, operand = self._units[number], _leb128(index)
            expression = bytes([1 + len(operand), _OP_INDEXED_ADDRESS]) + operand
            within = range(unit.cu_offset, unit.cu_offset + unit.size)
            for at in _places(self._dwarf.debug_info_sec, expression, within):
                yield from _entries_holding(unit, at)

    def _summed_address(self, entry: Any) -> int | None:
        """Return a variable's address, if its location is an address plus at most a constant."""
        location = entry.attributes.get("DW_AT_location")
        if entry.tag != "DW_TAG_variable" or not location or not isinstance(location.value, list):
            return None
        stream, number = io.BytesIO(bytes(location.value)), entry.cu.structs.the_Dwarf_uleb128
        operation = stream.read(1)
        if operation == bytes([_OP_ADDRESS]):
            address = int.from_bytes(stream.read(self._word), "little")
        elif operation == bytes([_OP_INDEXED_ADDRESS]):
            address = self._dwarf.get_addr(entry.cu, number.parse_stream(stream))
        else:
            return None
        operation = stream.read(1)
        if operation == bytes([_OP_PLUS]):
            return int(address + number.parse_stream(stream))
        return None if operation else address


def _places(section: Any, needle: bytes, within: range | None = None) -> Iterator[int]:
    """Yield each offset of `needle` in a section, or in a range of it."""
    within = within or range(section.size)
    for start in within[::_CHUNK]:
        section.stream.seek(start)
        data, at = section.stream.read(min(_CHUNK + len(needle) - 1, within.stop - start)), -1
        while (at := data.find(needle, at + 1)) >= 0:
            yield start + at


def _leb128(number: int) -> bytes:
    """Encode a number as unsigned LEB128."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _leb128(number >> 7)


def _entries_holding(unit: Any, location_at: int) -> Iterator[Any]:
    """Yield the variable whose location is at an offset in .debug_info.

    Where an entry starts cannot be seen from inside it, so each nearby place is tried.
    """
    stream = unit.get_top_DIE().stream
    for start in range(location_at - 1, max(location_at - _LONGEST_LEAD, unit.cu_die_offset), -1):
        with suppress(Exception):
            stream.seek(start)
            code = unit.structs.the_Dwarf_uleb128.parse_stream(stream)
            if unit.get_abbrev_table().get_abbrev(code)["tag"] == "DW_TAG_variable":
                entry = DIE(unit, stream, start)
                if entry.attributes["DW_AT_location"].offset == location_at:
                    yield entry
