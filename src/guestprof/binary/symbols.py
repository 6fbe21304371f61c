"""A file's code symbols, by address."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

_NO_TYPE, _FUNCTION, _FILE, _INDIRECT_FUNCTION = 0, 2, 4, 10
_LOCAL = 0

_ENTRY = {
    32: np.dtype("<u4,<u4,<u4,u1,u1,<u2"),
    64: np.dtype("<u4,u1,u1,<u2,<u8,<u8"),
}
# Where the name, address, size, kind and section are in each.
_FIELDS = {32: ("f0", "f1", "f2", "f3", "f5"), 64: ("f0", "f4", "f5", "f1", "f3")}


class Symbol(NamedTuple):
    name: str
    start: int
    end: int
    is_function: bool
    # The source file of a static function, where the table says.
    file: str | None


# The end, whether it is a function, and the offsets of its name and its file's.
_Row = tuple[int, bool, int, int]


class SymbolTable:
    def __init__(self, rows: dict[int, _Row], names: bytes) -> None:
        """`rows` are by start, in order. A row ends early where the next one starts."""
        self.starts, self._rows, self._names = list(rows), list(rows.values()), names

    def __len__(self) -> int:
        return len(self.starts)

    def at(self, address: int) -> Symbol | None:
        index = bisect_right(self.starts, address) - 1
        if index < 0:
            return None
        end, is_function, name, file = self._rows[index]
        if address >= end:
            return None
        end = min([end, *self.starts[index + 1 : index + 2]])
        return Symbol(
            self._name(name), self.starts[index], end, is_function, self._name(file) or None
        )

    def namesakes(self, symbol: Symbol) -> list[int]:
        """The starts of all symbols that have its name."""
        return self._starts_by_name[symbol.name]

    @cached_property
    def _starts_by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for start, (_, _, name, _) in zip(self.starts, self._rows, strict=True):
            found.setdefault(self._name(name), []).append(start)
        return found

    def _name(self, offset: int) -> str:
        return self._names[offset : self._names.index(0, offset)].decode(errors="replace")


def elf_symbols(
    table: bytes, names: bytes, bits: int, code: dict[int, range], has_mode_bit: bool
) -> SymbolTable:
    """Read with numpy, since a kernel has some 150,000 symbols.

    `code` has the addresses of each executable section, by its index.
    """
    entries = np.frombuffer(table, _ENTRY[bits], len(table) // _ENTRY[bits].itemsize)
    name, address, size, info, section = (entries[field] for field in _FIELDS[bits])
    kind = info & 15
    if has_mode_bit:
        address = address >> 1 << 1
    text = np.frombuffer(names + b"\0\0", np.uint8)
    name = np.minimum(name, len(names))
    # `$x` and `.L1` are the assembler's notes to itself.
    is_note = (text[name] == ord("$")) | (text[name] == ord(".")) & (text[name + 1] == ord("L"))
    is_code = np.isin(kind, (_NO_TYPE, _FUNCTION, _INDIRECT_FUNCTION))
    wanted = np.flatnonzero(is_code & np.isin(section, list(code)) & (text[name] != 0) & ~is_note)
    is_local = info >> 4 == _LOCAL
    last_file = np.maximum.accumulate(np.where(kind == _FILE, np.arange(len(kind)), 0))
    file = np.where(is_local, name[last_file], 0)
    # Of the names for one address, the best comes first: sized, typed, smallest, global.
    keys = is_local, size, kind == _NO_TYPE, size == 0, address
    order = wanted[np.lexsort([key[wanted] for key in keys])]
    columns = (column[order].tolist() for column in (address, size, kind, section, name, file))
    return SymbolTable(_outermost(zip(*columns, strict=True), code), text.tobytes())


def move_symbols(table: bytes, bits: int, section_addresses: list[int]) -> bytes:
    """Before linking, a symbol's address counts from the start of its section."""
    entries = np.frombuffer(table, _ENTRY[bits], len(table) // _ENTRY[bits].itemsize).copy()
    _, address, _, _, section = (entries[field] for field in _FIELDS[bits])
    starts = np.array([*section_addresses, 0]).astype(address.dtype)
    address += starts[np.minimum(section, len(section_addresses))]
    return entries.tobytes()


def symbol_addresses(table: bytes, bits: int) -> list[int]:
    addresses: list[int] = np.frombuffer(table, _ENTRY[bits])[_FIELDS[bits][1]].tolist()
    return addresses


def _outermost(rows: Iterable[tuple[int, ...]], code: dict[int, range]) -> dict[int, _Row]:
    """A label inside a sized symbol names nothing. Any other runs up to the next symbol."""
    kept, covered_to = {}, 0
    for start, size, kind, section, name, file in rows:
        if start >= covered_to and start in code[section]:
            kept[start] = start + size if size else code[section].stop, kind != _NO_TYPE, name, file
            covered_to = start + max(size, 1)
    return kept


def listed_symbols(symbols: Iterable[Symbol]) -> SymbolTable:
    """Of the names for one address, the first is kept."""
    rows, names = dict[int, _Row](), bytearray(1)
    for symbol in sorted(symbols, key=lambda each: each.start):
        if symbol.start not in rows:
            rows[symbol.start] = symbol.end, symbol.is_function, len(names), 0
            names += symbol.name.encode() + b"\0"
    return SymbolTable(rows, bytes(names))
