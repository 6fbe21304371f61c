"""Decoding the abbreviations and the attribute values of .debug_info (DWARF 5, section 7.5)."""

import re
from typing import NamedTuple

from guestprof.binary.cursor import Cursor

ADDR, STRING, STRP, REF_ADDR, LINE_STRP, RNGLISTX = 0x01, 0x08, 0x0E, 0x10, 0x1F, 0x23
_SDATA, _INDIRECT, _IMPLICIT_CONST = 0x0D, 0x16, 0x21
# Forms that are an index into .debug_addr or .debug_str_offsets. The last of each is GNU's.
ADDRESS_INDEXES = frozenset((0x1B, 0x29, 0x2A, 0x2B, 0x2C, 0x1F01))
STRING_INDEXES = frozenset((0x1A, 0x25, 0x26, 0x27, 0x28, 0x1F02))
# References within a unit, and references and strings in the file that dwz moves shared parts to.
LOCAL_REFERENCES = frozenset(range(0x11, 0x16))
SHARED_REFERENCES, SHARED_STRINGS = frozenset((0x1C, 0x24, 0x1F20)), frozenset((0x1D, 0x1F21))

_FORMS_BY_SIZE = {
    0: (0x19,),
    1: (0x0B, 0x0C, 0x11, 0x25, 0x29),
    2: (0x05, 0x12, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x13, 0x1C, 0x28, 0x2C),
    8: (0x07, 0x14, 0x20, 0x24),
    16: (0x1E,),
}
_OFFSET_FORMS = (STRP, 0x17, 0x1D, LINE_STRP, 0x1F20, 0x1F21)
_LEB128_FORMS = frozenset((0x0F, 0x15, 0x1A, 0x1B, 0x22, RNGLISTX, 0x1F01, 0x1F02))
# The size of each kind of block's length. Zero stands for LEB128.
BLOCK_LENGTHS = {0x0A: 1, 0x03: 2, 0x04: 4, 0x09: 0, 0x18: 0}

# A code, a tag, whether there are children, and pairs of an attribute and a form up to two zeros.
# The atomic group is not written as `*+`, which Python 3.11.2, as in Debian 12, matches wrongly.
_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
_ABBREVIATION = re.compile(
    rb"(?!\0)(N)(N[\0\1](?>(?:(?!\0)N(?:\x21N|N))*))\0\0".replace(b"N", _NUMBER)
)


class Value(NamedTuple):
    """An attribute's value as it is stored. An inline string is given by its offset."""

    form: int
    number: int


class Abbreviation(NamedTuple):
    """The shape that many entries share."""

    tag: int
    has_children: bool
    # Each attribute with its form, and with its value if that is stored here.
    attributes: list[tuple[int, int, int]]
    # The bytes that the values take, or None if that varies.
    size: int | None


class EntryDecoder:
    """Reads the entries of one unit, whose table of abbreviations is at `offset` in `table`."""

    def __init__(
        self, table: bytes, offset: int, *, version: int, address_size: int, offset_size: int
    ) -> None:
        self._sizes = {form: size for size, forms in _FORMS_BY_SIZE.items() for form in forms}
        self._sizes |= dict.fromkeys(_OFFSET_FORMS, offset_size)
        self._sizes |= {ADDR: address_size, REF_ADDR: offset_size if version > 2 else address_size}
        self._table, self._unread = table, offset
        self._offsets: dict[int, int] = {}
        self._decoded: dict[int, Abbreviation] = {}

    def abbreviation(self, code: int) -> Abbreviation:
        """Return the abbreviation with this code. The table is read only as far as it has to be."""
        if code not in self._decoded:
            while code not in self._offsets:
                if not (found := _ABBREVIATION.match(self._table, self._unread)):
                    raise ValueError("an entry has no abbreviation")
                self._offsets[Cursor(found[1]).leb128()] = found.start(2)
                self._unread = found.end()
            self._decoded[code] = self._decode(Cursor(self._table, self._offsets[code]))
        return self._decoded[code]

    def _decode(self, cursor: Cursor) -> Abbreviation:
        tag, has_children, attributes = cursor.leb128(), bool(cursor.integer(1)), []
        while attribute := cursor.leb128():
            form = cursor.leb128()
            constant = cursor.leb128(signed=True) if form == _IMPLICIT_CONST else 0
            attributes.append((attribute, form, constant))
        sizes = [self._sizes.get(form) for _, form, _ in attributes if form != _IMPLICIT_CONST]
        size = None if None in sizes else sum(filter(None, sizes))
        return Abbreviation(tag, has_children, attributes, size)

    def values(self, cursor: Cursor, abbreviation: Abbreviation) -> dict[int, Value]:
        """Read an entry's values, and return them by attribute."""
        values = {}
        for attribute, declared, constant in abbreviation.attributes:
            form = cursor.leb128() if declared == _INDIRECT else declared
            number = constant if form == _IMPLICIT_CONST else self._number(cursor, form)
            values[attribute] = Value(form, number)
        return values

    def _number(self, cursor: Cursor, form: int) -> int:
        if (size := self._sizes.get(form)) is not None:
            return cursor.integer(size)
        if form in _LEB128_FORMS or form == _SDATA:
            return cursor.leb128(signed=form == _SDATA)
        start = cursor.at
        if form == STRING:
            cursor.string()
        elif (size := BLOCK_LENGTHS.get(form)) is not None:
            cursor.take(cursor.integer(size) if size else cursor.leb128())
        else:
            raise ValueError(f"an attribute has the unknown form {form:#x}")
        return start
