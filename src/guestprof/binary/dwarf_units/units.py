"""The compilation units of a file, and their entries for functions and what encloses those."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache, cached_property

from guestprof.binary.cursor import Cursor
from guestprof.binary.dwarf_units import forms
from guestprof.binary.dwarf_units.forms import EntryDecoder, Value


class Tag(IntEnum):
    """The kinds of entry that are kept."""

    CLASS = 0x02
    ENUMERATION = 0x04
    STRUCTURE = 0x13
    UNION = 0x17
    INLINED_SUBROUTINE = 0x1D
    SUBPROGRAM = 0x2E
    NAMESPACE = 0x39


class Attribute(IntEnum):
    """The attributes that are used, without DWARF's prefix DW_AT_."""

    LOCATION = 0x02
    NAME = 0x03
    BYTE_SIZE = 0x0B
    BIT_OFFSET = 0x0C
    BIT_SIZE = 0x0D
    LOW_PC = 0x11
    HIGH_PC = 0x12
    LANGUAGE = 0x13
    COMP_DIR = 0x1B
    CONST_VALUE = 0x1C
    UPPER_BOUND = 0x2F
    ABSTRACT_ORIGIN = 0x31
    COUNT = 0x37
    DATA_MEMBER_LOCATION = 0x38
    DECL_COLUMN = 0x39
    DECL_FILE = 0x3A
    DECL_LINE = 0x3B
    DECLARATION = 0x3C
    ENCODING = 0x3E
    SPECIFICATION = 0x47
    TYPE = 0x49
    RANGES = 0x55
    CALL_COLUMN = 0x57
    CALL_FILE = 0x58
    CALL_LINE = 0x59
    DATA_BIT_OFFSET = 0x6B
    LINKAGE_NAME = 0x6E
    STR_OFFSETS_BASE = 0x72
    ADDR_BASE = 0x73
    RNGLISTS_BASE = 0x74
    DWO_NAME = 0x76
    MIPS_LINKAGE_NAME = 0x2007
    GNU_DWO_NAME = 0x2130
    GNU_DWO_ID = 0x2131
    GNU_RANGES_BASE = 0x2132
    GNU_ADDR_BASE = 0x2133


_KEPT_TAGS = frozenset(Tag)
# The types of unit whose header goes on with the ID of a split unit, or with that of a type.
_SPLIT_UNITS, _TYPE_UNITS = (4, 5), (2, 6)
_LONG_LENGTH = 0xFFFF_FFFF
# The operands of each kind of entry in a DWARF 5 range list: an index into .debug_addr, an
# address, an offset from the base, or a length. An entry with one operand sets the base.
_RANGE_OPERANDS = {1: "x", 2: "xx", 3: "xl", 4: "oo", 5: "a", 6: "aa", 7: "al"}


class DwarfFile:
    """The units in one set of sections. `section` takes a name without `.debug_`."""

    def __init__(self, section: Callable[[str], bytes], shared: "DwarfFile | None" = None) -> None:
        self.section = cache(section)
        # The file to which dwz has moved what this one has in common with others.
        self.shared = shared

    @cached_property
    def units(self) -> list["Unit"]:
        units, offset = [], 0
        while offset < len(self.section("info")):
            units.append(Unit(self, offset))
            offset = units[-1].end
        return units

    def entry_at(self, offset: int) -> "Entry | None":
        """Return the entry at an offset in .debug_info, if it is of a kind that is kept."""
        return self.unit_at(offset).entries.get(offset)

    def unit_at(self, offset: int) -> "Unit":
        """Return the unit that holds an offset in .debug_info."""
        return self.units[bisect_right(self.units, offset, key=lambda unit: unit.offset) - 1]

    def string(self, section: str, offset: int) -> str:
        return Cursor(self.section(section), offset).string().decode(errors="replace")


@dataclass(eq=False, slots=True)
class Entry:
    """A debugging information entry. `parent` and `children` pass over those that are not kept."""

    unit: "Unit"
    tag: int
    values: dict[int, Value]
    parent: "Entry | None" = None
    children: list["Entry"] = field(default_factory=list)

    def number(self, *attributes: Attribute) -> int | None:
        """Return the value of the first of these attributes that the entry has."""
        return next((self.values[each].number for each in attributes if each in self.values), None)

    def text(self, *attributes: Attribute) -> str | None:
        """As `number`, for attributes that are strings."""
        found = (self.values[each] for each in attributes if each in self.values)
        return next(map(self.unit.string, found), None)

    def reference(self, attribute: Attribute) -> "Entry | None":
        """Return the entry that an attribute refers to."""
        form, offset = self.values.get(attribute, (0, 0))
        file = self.unit.file
        if form in forms.LOCAL_REFERENCES:
            return self.unit.entries.get(self.unit.offset + offset)
        if form in forms.SHARED_REFERENCES and file.shared:
            return file.shared.entry_at(offset)
        return file.entry_at(offset) if form == forms.REF_ADDR else None

    def ranges(self) -> list[range]:
        """Return the addresses of the entry's code."""
        unit, values = self.unit, self.values
        if Attribute.RANGES in values:
            return list(unit.range_list(values[Attribute.RANGES]))
        low, high = values.get(Attribute.LOW_PC), values.get(Attribute.HIGH_PC)
        if low is None or high is None:
            return []
        start = unit.address(low)
        is_address = high.form == forms.ADDR or high.form in forms.ADDRESS_INDEXES
        return [range(start, unit.address(high) if is_address else start + high.number)]


class Unit:
    """One compilation unit. Making it reads only its header."""

    def __init__(self, file: DwarfFile, offset: int) -> None:
        self.file, self.offset = file, offset
        # The unit in the linked file, which has the addresses and lines of a split one.
        self.skeleton = self
        cursor = Cursor(file.section("info"), offset)
        length, self.offset_size = cursor.integer(4), 4
        if length == _LONG_LENGTH:
            length, self.offset_size = cursor.integer(8), 8
        self.end, self.version = cursor.at + length, cursor.integer(2)
        self._header_id = None
        if self.version >= 5:
            kind, self.address_size = cursor.take(2)
            table = cursor.integer(self.offset_size)
            if kind in _SPLIT_UNITS:
                self._header_id = cursor.integer(8)
            elif kind in _TYPE_UNITS:
                cursor.take(8 + self.offset_size)
        else:
            table, self.address_size = cursor.integer(self.offset_size), cursor.integer(1)
        self.first_entry = cursor.at
        self.decoder = EntryDecoder(
            file.section("abbrev"),
            table,
            version=self.version,
            address_size=self.address_size,
            offset_size=self.offset_size,
        )

    @cached_property
    def top(self) -> Entry:
        """The entry for the unit itself."""
        cursor = Cursor(self.file.section("info"), self.first_entry, self.end)
        abbreviation = self.decoder.abbreviation(cursor.leb128())
        return Entry(self, abbreviation.tag, self.decoder.values(cursor, abbreviation))

    @property
    def split_id(self) -> int | None:
        """The number that a skeleton and its split unit have in common."""
        return self._header_id or self.top.number(Attribute.GNU_DWO_ID)

    @cached_property
    def entries(self) -> dict[int, Entry]:
        """Every entry of a kind that is kept, by its offset in the section."""
        cursor = Cursor(self.file.section("info"), self.first_entry, self.end)
        entries, decoder = {}, self.decoder
        parents: list[Entry | None] = [None]
        while cursor.has_more() and parents:
            offset, parent = cursor.at, parents[-1]
            if not (code := cursor.leb128()):
                parents.pop()
                continue
            abbreviation = decoder.abbreviation(code)
            if abbreviation.tag in _KEPT_TAGS:
                entry = Entry(self, abbreviation.tag, decoder.values(cursor, abbreviation), parent)
                if parent:
                    parent.children.append(entry)
                parent = entries[offset] = entry
            elif abbreviation.size is not None:
                cursor.at += abbreviation.size
            else:
                decoder.values(cursor, abbreviation)
            if abbreviation.has_children:
                parents.append(parent)
        return entries

    def string(self, value: Value) -> str:
        """Return the string that a value stands for, or an empty one if its file is missing."""
        form, offset = value
        if form in forms.SHARED_STRINGS:
            return self.file.shared.string("str", offset) if self.file.shared else ""
        if form in forms.STRING_INDEXES:
            # A split unit states no base: its table follows the header that DWARF 5 gives it.
            header = 2 * self.offset_size if self.version >= 5 else 0
            base = self.top.number(Attribute.STR_OFFSETS_BASE) or header
            offset = self._offset_in("str_offsets", base, offset)
        section = {forms.STRING: "info", forms.LINE_STRP: "line_str"}.get(form, "str")
        return self.file.string(section, offset)

    def _offset_in(self, section: str, table: int, index: int) -> int:
        at = table + index * self.offset_size
        return Cursor(self.file.section(section), at).integer(self.offset_size)

    def address(self, value: Value) -> int:
        is_index = value.form in forms.ADDRESS_INDEXES
        return self.indexed_address(value.number) if is_index else value.number

    def indexed_address(self, index: int) -> int:
        base = self.skeleton.top.number(Attribute.ADDR_BASE, Attribute.GNU_ADDR_BASE) or 0
        cursor = Cursor(self.skeleton.file.section("addr"), base + index * self.address_size)
        return cursor.integer(self.address_size)

    def range_list(self, value: Value) -> Iterator[range]:
        """Yield the ranges that a value of DW_AT_ranges leads to."""
        skeleton, offset = self.skeleton, value.number
        base = skeleton.address(skeleton.top.values.get(Attribute.LOW_PC, Value(forms.ADDR, 0)))
        if self.version < 5:
            if skeleton is not self:
                offset += skeleton.top.number(Attribute.GNU_RANGES_BASE) or 0
            return self._pairs(Cursor(skeleton.file.section("ranges"), offset), base)
        if value.form == forms.RNGLISTX:
            table = self.top.number(Attribute.RNGLISTS_BASE) or 2 * self.offset_size + 4
            offset = table + self._offset_in("rnglists", table, offset)
        return self._coded_ranges(Cursor(self.file.section("rnglists"), offset), base)

    def _pairs(self, cursor: Cursor, base: int) -> Iterator[range]:
        size = self.address_size
        while (pair := (cursor.integer(size), cursor.integer(size))) != (0, 0):
            start, end = pair
            if start == (1 << 8 * size) - 1:
                base = end
            else:
                yield range(base + start, base + end)

    def _coded_ranges(self, cursor: Cursor, base: int) -> Iterator[range]:
        while kind := cursor.integer(1):
            bounds: list[int] = []
            for operand in _RANGE_OPERANDS[kind]:
                if operand == "a":
                    bounds.append(cursor.integer(self.address_size))
                elif operand == "x":
                    bounds.append(self.indexed_address(cursor.leb128()))
                else:
                    bounds.append((base if operand == "o" else bounds[0]) + cursor.leb128())
            if len(bounds) == 1:
                base = bounds[0]
            else:
                yield range(*bounds)
