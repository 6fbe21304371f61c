"""Decoding single entries of DWARF, given where they start."""

from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property

from guestprof.binary.cursor import Cursor
from guestprof.binary.dwarf_units import forms
from guestprof.binary.dwarf_units.units import Attribute, Entry, Unit


class TypeTag(IntEnum):
    """The kinds of entry that describe types and variables, without DWARF's prefix DW_TAG_."""

    ARRAY = 0x01
    CLASS = 0x02
    ENUMERATION = 0x04
    MEMBER = 0x0D
    POINTER = 0x0F
    REFERENCE = 0x10
    STRUCTURE = 0x13
    TYPEDEF = 0x16
    UNION = 0x17
    VARIANT = 0x19
    INHERITANCE = 0x1C
    SUBRANGE = 0x21
    BASE = 0x24
    CONST = 0x26
    ENUMERATOR = 0x28
    VARIANT_PART = 0x33
    VARIABLE = 0x34
    VOLATILE = 0x35
    RESTRICT = 0x37
    NAMESPACE = 0x39
    RVALUE_REFERENCE = 0x42
    ATOMIC = 0x47


RECORDS = frozenset((TypeTag.CLASS, TypeTag.STRUCTURE, TypeTag.UNION))
NAMED_TYPES = RECORDS | {TypeTag.ENUMERATION, TypeTag.TYPEDEF, TypeTag.BASE}


def walk(unit: Unit, start: int) -> Iterator[tuple[int, int, int]]:
    """Yield the offset, the depth and the tag of an entry, and then of each entry below it."""
    cursor, decoder, depth = Cursor(unit.file.section("info"), start, unit.end), unit.decoder, 0
    while cursor.has_more():
        offset = cursor.at
        if code := cursor.leb128():
            abbreviation = decoder.abbreviation(code)
            yield offset, depth, abbreviation.tag
            if abbreviation.size is None:
                decoder.values(cursor, abbreviation)
            else:
                cursor.at += abbreviation.size
            depth += abbreviation.has_children
        else:
            depth -= 1
        if depth <= 0:
            return


class Node:
    """The entry at an offset in .debug_info. Making one raises ValueError if there is none."""

    def __init__(self, unit: Unit, offset: int) -> None:
        self.unit, self.offset = unit, offset
        cursor = Cursor(unit.file.section("info"), offset, unit.end)
        abbreviation = unit.decoder.abbreviation(cursor.leb128())
        self.tag = abbreviation.tag
        self._entry = Entry(unit, self.tag, unit.decoder.values(cursor, abbreviation))

    @cached_property
    def name(self) -> str:
        return self._entry.text(Attribute.NAME) or ""

    @property
    def is_declaration(self) -> bool:
        return self.has(Attribute.DECLARATION)

    def has(self, attribute: Attribute) -> bool:
        return attribute in self._entry.values

    def number(self, attribute: Attribute) -> int | None:
        """Return an attribute's value, if it is a constant."""
        value = self._entry.values.get(attribute)
        if value is None or value.form in forms.BLOCK_LENGTHS.keys() | forms.LOCAL_REFERENCES:
            return None
        return value.number

    def block(self, attribute: Attribute) -> bytes | None:
        """Return an attribute's bytes, if it is a DWARF expression."""
        value = self._entry.values.get(attribute)
        if value is None or (size := forms.BLOCK_LENGTHS.get(value.form)) is None:
            return None
        cursor = Cursor(self.unit.file.section("info"), value.number)
        return cursor.take(cursor.integer(size)) if size else cursor.block()

    def linked(self, attribute: Attribute) -> "Node | None":
        """Return the entry that an attribute refers to, if it has one that can be followed."""
        form, offset = self._entry.values.get(attribute, (0, 0))
        if form in forms.LOCAL_REFERENCES:
            return Node(self.unit, self.unit.offset + offset)
        file = self.unit.file.shared if form in forms.SHARED_REFERENCES else self.unit.file
        if file and (form == forms.REF_ADDR or form in forms.SHARED_REFERENCES):
            return Node(file.unit_at(offset), offset)
        return None

    def children(self, *tags: TypeTag) -> Iterator["Node"]:
        """Yield the entries of these kinds that are directly below this one."""
        for offset, depth, tag in walk(self.unit, self.offset):
            if depth == 1 and tag in tags:
                yield Node(self.unit, offset)
