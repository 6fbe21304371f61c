"""What DWARF says about one variable, found without reading the rest of it.

A kernel has some 200 MB of entries and no index of them. A variable's entry holds its address, so
those bytes are searched for, and only what lies round them is decoded.
"""

import difflib
import inspect
import io
import math
import os
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from elftools.dwarf.die import DIE
from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from guestprof.binary.container import Container
from guestprof.errors import GuestprofError

WIDTHS = (1, 2, 4, 8, 16)

_SECTIONS = ("info", "abbrev", "str", "addr", "str_offsets", "line_str", "rnglists", "loclists")
_COMPRESSED = 0x800
_OP_ADDRESS, _OP_INDEXED_ADDRESS, _OP_PLUS = 0x03, 0xA1, 0x23
_SIGNED, _UNSIGNED = (5, 6), (1, 2, 7, 8, 16)
_ALIASES = {
    f"DW_TAG_{name}"
    for name in ("typedef", "const_type", "volatile_type", "atomic_type", "restrict_type")
}
_RECORDS = {"DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type"}
_CHUNK = 1 << 20
# From the start of an entry to its address. Names are nearly always elsewhere.
_LONGEST_LEAD = 96
_DEEPEST = 64
_LARGEST_TO_WALK = 1 << 20


class Shape(NamedTuple):
    """Where the integers are, from a variable's start."""

    width: int
    is_signed: bool = False
    offset: int = 0
    # The length and the stride of each level of array, the outermost first.
    arrays: tuple[tuple[int, int], ...] = ()

    @property
    def length(self) -> int:
        return math.prod(length for length, _ in self.arrays)

    def offset_of(self, index: int) -> int:
        """Nested arrays count as one long one."""
        offset = self.offset
        for length, stride in reversed(self.arrays):
            index, place = divmod(index, length)
            offset += place * stride
        return offset


def plain_shape(name: str, size: int, members: Sequence[str]) -> Shape:
    """With no DWARF, a variable of an integer's size is taken to be an unsigned one."""
    if size in WIDTHS[:-1] and not members:
        return Shape(size)
    if not size:
        raise GuestprofError(
            f"The file gives no size for {name}.", "In assembly, add a `.size` directive for it."
        )
    raise GuestprofError(
        f"{name} is {size:,} bytes long, and the file does not say what they hold.",
        "Build with -g, so that arrays and structures are described.",
    )


class _Slice(io.RawIOBase):
    """A part of an open file. A mapping would end us with SIGBUS if a build rewrote it."""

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


class VariableTypes:
    def __init__(self, source: Container, sections: Sequence[Any]) -> None:
        self._word = source.bits // 8
        headers = {each.name: each for each in sections if each["sh_type"] != "SHT_NOBITS"}
        parts: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
        for name in (f".debug_{each}" for each in _SECTIONS):
            header = headers.get(name)
            stream: Any
            if header and not header["sh_flags"] & _COMPRESSED:
                size = header["sh_size"]
                stream = _Slice(source.file.fileno(), header["sh_offset"], size)
            elif content := source.section(name):
                size, stream = len(content[1]), io.BytesIO(content[1])
            else:
                continue
            parts[f"{name[1:]}_sec"] = DebugSectionDescriptor(stream, name, 0, size, 0)
        self._dwarf: Any = DWARFInfo(**{**parts, "config": DwarfConfig(True, "", self._word)})
        self._found: dict[tuple[int, int], Any] = {}

    def shape(self, name: str, address: int, size: int, members: Sequence[str]) -> Shape | None:
        """None if the variable is not described."""
        try:
            if (address, size) not in self._found:
                self._found[address, size] = self._type_at(address, size)
            kind = self._found[address, size]
            return _shape(kind, name, list(members), self._word) if kind else None
        except GuestprofError:
            raise
        except Exception as error:  # pyelftools has no one error for damaged DWARF.
            raise GuestprofError(
                f"The debug information about {name} is damaged.", "Build or copy the file again."
            ) from error

    def _type_at(self, address: int, size: int) -> Any:
        if not (self._dwarf.debug_info_sec and size):
            return None
        for entry in self._entries_at(address):
            # A guess at where an entry starts may lead anywhere.
            with suppress(Exception):
                if _size(kind := _type_of(entry), self._word) == size:
                    return kind
        return None

    def _entries_at(self, address: int) -> Iterator[Any]:
        info, table = self._dwarf.debug_info_sec, self._dwarf.debug_addr_sec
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
        return self._units[bisect_right(self._units, offset, key=lambda unit: unit.cu_offset) - 1]

    def _indexed_entries(self, place: int) -> Iterator[Any]:
        """Those whose address is the one at `place` in .debug_addr, as in LLVM's DWARF 5."""

        def base(number: int) -> int:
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
            span = range(unit.cu_offset, unit.cu_offset + unit.size)
            for at in _places(self._dwarf.debug_info_sec, expression, span):
                yield from _entries_holding(unit, at)

    def _summed_address(self, entry: Any) -> int | None:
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


def _places(section: Any, needle: bytes, span: range | None = None) -> Iterator[int]:
    span = span or range(section.size)
    for start in span[::_CHUNK]:
        section.stream.seek(start)
        data, at = section.stream.read(min(_CHUNK + len(needle) - 1, span.stop - start)), -1
        while (at := data.find(needle, at + 1)) >= 0:
            yield start + at


def _leb128(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _leb128(number >> 7)


def _entries_holding(unit: Any, location_at: int) -> Iterator[Any]:
    """Where an entry starts cannot be seen from inside it, so each nearby place is tried."""
    stream = unit.get_top_DIE().stream
    for start in range(location_at - 1, max(location_at - _LONGEST_LEAD, unit.cu_die_offset), -1):
        with suppress(Exception):
            stream.seek(start)
            code = unit.structs.the_Dwarf_uleb128.parse_stream(stream)
            if unit.get_abbrev_table().get_abbrev(code)["tag"] == "DW_TAG_variable":
                entry = DIE(unit, stream, start)
                if entry.attributes["DW_AT_location"].offset == location_at:
                    yield entry


def _value(entry: Any, attribute: str) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found and found.value


def _type_of(entry: Any) -> Any:
    """Of a variable, a member or an array's elements, without typedefs and qualifiers."""
    for _ in range(_DEEPEST):
        links = ("DW_AT_type", "DW_AT_specification", "DW_AT_abstract_origin")
        link = next(each for each in links if each in entry.attributes)
        entry = entry.get_DIE_from_attribute(link)
        if link == "DW_AT_type" and entry.tag not in _ALIASES:
            return entry
    raise ValueError("a type is made of itself")


def _lengths(array: Any) -> list[int]:
    lengths = []
    for level in array.iter_children():
        count, last = _value(level, "count"), _value(level, "upper_bound")
        lengths.append(count or 0 if last is None else last + 1)
    return lengths


def _size(kind: Any, word: int) -> int:
    if kind.tag == "DW_TAG_array_type":
        return math.prod(_lengths(kind)) * _size(_type_of(kind), word)
    size = _value(kind, "byte_size")
    return word if size is None and kind.tag == "DW_TAG_pointer_type" else int(size or 0)


def _members(record: Any, offset: int = 0) -> Iterator[tuple[str, int, Any]]:
    """Name, offset and entry. Those of bases and of nameless members count as its own."""
    for entry in record.iter_children():
        if entry.tag in ("DW_TAG_member", "DW_TAG_inheritance") and not _value(
            entry, "declaration"
        ):
            place = _value(entry, "data_member_location") or 0
            if isinstance(place, list):  # DWARF 2 has an expression that adds it.
                place = entry.cu.structs.the_Dwarf_uleb128.parse(bytes(place[1:]))
            if name := _value(entry, "name"):
                yield name.decode(errors="replace"), offset + place, entry
            elif (kind := _type_of(entry)).tag in _RECORDS:
                yield from _members(kind, offset + place)


def _shape(kind: Any, name: str, wanted: list[str], word: int) -> Shape:
    offset, arrays = 0, list[tuple[int, int]]()
    for _ in range(_DEEPEST):
        if kind.tag == "DW_TAG_array_type":
            stride = _size(kind, word)
            for length in _lengths(kind):
                stride //= max(length, 1)
                arrays.append((length, stride))
        elif kind.tag in _RECORDS:
            name, place, kind = _member(kind, name, wanted, word)
            offset += place
        elif kind.tag != "DW_TAG_enumeration_type" or "DW_AT_type" not in kind.attributes:
            break
        kind = _type_of(kind)
    encoding, width = _value(kind, "encoding"), _size(kind, word)
    is_address = kind.tag in ("DW_TAG_pointer_type", "DW_TAG_enumeration_type")
    if not (is_address or encoding in _SIGNED + _UNSIGNED) or width not in WIDTHS:
        raise GuestprofError(f"{name} is not an integer.", "Only integers can be counters.")
    if wanted:
        raise GuestprofError(f"{name} is an integer, and has no member {wanted[0]}.")
    return Shape(width, encoding in _SIGNED, offset, tuple(arrays))


def _member(record: Any, name: str, wanted: list[str], word: int) -> tuple[str, int, Any]:
    """The next of `wanted`, which is taken off it, or the one member of a wrapper."""
    members = {
        member: (place, entry)
        for member, place, entry in _members(record)
        if _size(_type_of(entry), word)
    }
    if wanted and wanted[0] in members:
        chosen = wanted.pop(0)
        name = f"{name}.{chosen}"
    elif len(members) == 1:  # As atomic types are, in Linux, C++ and Rust.
        (chosen,) = members
    elif not members:
        raise GuestprofError(f"{name} is not an integer.", "Only integers can be counters.")
    elif wanted:
        nearest = ", ".join(difflib.get_close_matches(wanted[0], members, 5, 0))
        raise GuestprofError(f"{name} has no member {wanted[0]}.", f"Nearest: {nearest}.")
    else:
        shown = ", ".join(f"{name}.{each}" for each in list(members)[:6])
        more = f", and {len(members) - 6} more" if len(members) > 6 else ""
        raise GuestprofError(f"{name} is a structure.", f"Name a member: {shown}{more}.")
    place, entry = members[chosen]
    if _value(entry, "bit_size"):
        raise GuestprofError(f"{name} is a bit field.", "Only whole integers can be counters.")
    return name, place, entry
