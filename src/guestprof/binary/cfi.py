"""Finding a function's entry in .eh_frame or .debug_frame.

pyelftools decodes every entry before it answers, which takes many seconds on a large kernel. Here
only the headers are swept, and an entry is decoded when a sample needs it.
"""

from bisect import bisect_right
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet, Sections
from guestprof.binary.cfi_program import Common, rule_after
from guestprof.binary.cursor import Cursor
from guestprof.machine import Rule

# A pointer's encoding (DW_EH_PE_*) has its form in the low four bits and its base in the high four.
_FORM, _BASE = 0x0F, 0xF0
_SIZE_OF_ENCODING = {2: 2, 3: 4, 4: 8, 10: 2, 11: 4, 12: 8}
_LEB128, _SIGNED, _RELATIVE_TO_ITSELF = 1, 8, 0x10
_MOST_REMEMBERED = 1 << 15


class _Entry(NamedTuple):
    """The header of a function's entry, which DWARF calls an FDE."""

    # The function's link addresses.
    start: int
    end: int
    # The offsets in the section of its common entry, and of the rest of its own.
    common_at: int
    body_at: int
    body_end: int


class CfiTable:
    """The call frame information in the section `name`, which is read on first use.

    A damaged entry covers nothing, so that the next source of rules gets its turn.
    """

    def __init__(self, isa: InstructionSet, name: str, sections: Sections) -> None:
        self._isa, self._name, self._sections = isa, name, sections
        self._is_eh = name == ".eh_frame"
        self._commons: dict[int, Common] = {}
        self._address, self._data = 0, b""
        self._cached = lru_cache(_MOST_REMEMBERED)(self._rule_at)

    def rule_at(self, address: int) -> Rule | None:
        """Return the rule at a link address. It is cached, as every process asks for it again."""
        return self._cached(address)

    def function_start(self, address: int) -> int | None:
        """Return the start of the function that holds a link address, if it has an entry."""
        entry = self._entry_at(address)
        return entry.start if entry else None

    def _entry_at(self, address: int) -> _Entry | None:
        index = bisect_right(self._entries, address, key=lambda entry: entry.start) - 1
        return self._entries[index] if index >= 0 and address < self._entries[index].end else None

    def _rule_at(self, address: int) -> Rule | None:
        if not (entry := self._entry_at(address)):
            return None
        with suppress(ValueError):
            common = self._common(entry.common_at)
            body = Cursor(self._data, entry.body_at, entry.body_end)
            if common.has_augmentation:
                body.block()
            return rule_after(self._isa, common, body, address - entry.start)
        return None

    @cached_property
    def _entries(self) -> list[_Entry]:
        """The functions' entries, in order of address."""
        self._address, self._data = self._sections(self._name) or (0, b"")
        entries, at = [], 0
        with suppress(ValueError):
            while at < len(self._data):
                record, common_at = self._record(at)
                at = record.end
                if common_at is not None:
                    with suppress(ValueError):
                        entries.append(self._entry(record, common_at))
        # Discarded functions are all left at zero, where none of them can be trusted.
        at_zero = sum(entry.start == 0 for entry in entries)
        return sorted(e for e in entries if e.end > e.start and (e.start or at_zero == 1))

    def _record(self, at: int) -> tuple[Cursor, int | None]:
        """Return a record's content, and the offset of its common entry unless it is one itself."""
        cursor = Cursor(self._data, at)
        length, size = cursor.integer(4), 4
        if length == 0xFFFF_FFFF:  # The record is in the 64-bit format.
            length, size = cursor.integer(8), 4 if self._is_eh else 8
        cursor = Cursor(self._data, cursor.at, cursor.at + length)
        if length == 0:
            return cursor, None
        pointer = cursor.integer(size)
        if self._is_eh:
            return cursor, cursor.at - size - pointer if pointer else None
        return cursor, None if pointer == (1 << 8 * size) - 1 else pointer

    def _entry(self, record: Cursor, common_at: int) -> _Entry:
        encoding = self._common(common_at).encoding
        start = self._pointer(record, encoding)
        end = start + self._pointer(record, encoding & _FORM)
        return _Entry(start, end, common_at, record.at, record.end)

    def _common(self, at: int) -> Common:
        """Return the common entry at an offset in the section."""
        if at not in self._commons:
            record, _ = self._record(at)
            self._commons[at] = self._read_common(record)
        return self._commons[at]

    def _read_common(self, record: Cursor) -> Common:
        """Parse a CIE, the entry that holds what the entries of many functions share."""
        version, augmentation = record.integer(1), record.string()
        if augmentation and not augmentation.startswith(b"z"):
            raise ValueError("unknown augmentation")
        if version >= 4:
            record.take(2)  # The sizes of an address and of a segment selector.
        code_unit, data_unit = record.leb128(), record.leb128(signed=True)
        return_column = record.integer(1) if version == 1 else record.leb128()
        extra, encoding = Cursor(record.block() if augmentation else b""), 0
        for letter in augmentation[1:].decode("latin-1"):
            if letter == "R":  # The encoding of the functions' addresses.
                encoding = extra.integer(1)
            elif letter == "P":  # A personality routine, which is skipped.
                self._pointer(extra, extra.integer(1) & _FORM)
            elif letter == "L":  # The encoding of the language's own data, which is skipped.
                extra.take(1)
        return Common(
            code_unit=code_unit,
            data_unit=data_unit,
            return_column=return_column,
            encoding=encoding,
            has_augmentation=bool(augmentation),
            is_signal=b"S" in augmentation,
            program=record.take(record.end - record.at),
        )

    def _pointer(self, cursor: Cursor, encoding: int) -> int:
        """Read an encoded pointer."""
        here, form = self._address + cursor.at, encoding & _FORM
        if form & ~_SIGNED == _LEB128:
            value = cursor.leb128(signed=bool(form & _SIGNED))
        else:
            size = _SIZE_OF_ENCODING.get(form, self._isa.word_size)
            value = cursor.integer(size, signed=bool(form & _SIGNED))
        if encoding & _BASE == _RELATIVE_TO_ITSELF:
            value += here
        elif encoding & _BASE:
            raise ValueError("unknown pointer encoding")
        return value % (1 << 8 * self._isa.word_size)
