"""A file's code symbols, by address."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from guestprof.binary import elf_entries
from guestprof.binary.elf_entries import FUNCTION, INDIRECT_FUNCTION, NO_TYPE


class Symbol(NamedTuple):
    """A named range of code, in link addresses."""

    name: str
    start: int
    end: int
    # False for a bare label, which may be entered by a jump.
    is_function: bool
    # The source file of a static function, where the table says.
    file: str | None


# A symbol's end, whether it is a function, and the offsets of its name and its file's in the table
# of names. It is a plain tuple because a kernel has very many.
_Row = tuple[int, bool, int, int]


# Labels that mark where something ends or a section begins, and so share the address of code that
# they do not name.
_MARKER = re.compile(
    rb"(?:_*(?:[se]?text|edata|end|stop_\w+|start_\w+|end_\w+|\w+_text_start)|__\w+_(?:start|begin)"
    rb"|\w+(?:_end|_END|End|_top|_stop|_limit))\0"
)


class SymbolTable:
    """The code symbols of one file. No two of them overlap."""

    def __init__(self, rows: dict[int, _Row], names: bytes) -> None:
        """Take `rows` by their starts, in order. A row ends early where the next one starts."""
        self.starts, self._rows, self._names = list(rows), list(rows.values()), names

    def __len__(self) -> int:
        return len(self.starts)

    def at(self, address: int) -> Symbol | None:
        """Return the symbol that holds a link address."""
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

    def __iter__(self) -> Iterator[Symbol]:
        return filter(None, map(self.at, self.starts))

    def namesakes(self, symbol: Symbol) -> list[int]:
        """Return the starts of all symbols that have its name."""
        return self._starts_by_name.get(symbol.name, [])

    def named(self, name: str) -> list[Symbol]:
        """Return the symbols that have a name."""
        return list(filter(None, map(self.at, self._starts_by_name.get(name, ()))))

    def room(self, symbol: Symbol) -> int:
        """Return the distance from a symbol to the next, which counts any padding after it."""
        index = bisect_right(self.starts, symbol.start)
        return (self.starts[index] if index < len(self) else symbol.end) - symbol.start

    @cached_property
    def _starts_by_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for start, (_, _, name, _) in zip(self.starts, self._rows, strict=True):
            found.setdefault(self._name(name), []).append(start)
        return found

    def _name(self, offset: int) -> str:
        return self._names[offset : self._names.index(0, offset)].decode(errors="replace")


def elf_symbols(
    table: bytes, names: bytes, bits: int, code: dict[int, range], *, has_mode_bit: bool
) -> SymbolTable:
    """Return the code symbols of an ELF symbol table, whose strings are `names`.

    `code` has the addresses of each executable section, by its index.
    """
    name, address, size, kind, section, is_local, is_weak, file = elf_entries.columns(table, bits)
    if has_mode_bit:
        address = address >> 1 << 1
    text = np.frombuffer(names + b"\0\0", np.uint8)
    name, file = np.minimum(name, len(names)), np.minimum(file, len(names))
    # `$x`, `.L1` and `.loop` are an assembler's notes to itself, or labels within a function.
    is_dotted = (text[name] == ord(".")) & ((text[name + 1] == ord("L")) | (kind == NO_TYPE))
    is_note = (text[name] == ord("$")) | is_dotted
    is_code = np.isin(kind, (NO_TYPE, FUNCTION, INDIRECT_FUNCTION))
    wanted = np.flatnonzero(is_code & np.isin(section, list(code)) & (text[name] != 0) & ~is_note)
    is_marker = np.zeros(len(name), np.bool_)
    labels = wanted[(kind[wanted] == NO_TYPE) & (size[wanted] == 0)]
    is_marker[labels] = [bool(_MARKER.match(names, at)) for at in name[labels].tolist()]
    # Of the names for one address, the best comes first: sized, typed, no marker, smallest, and
    # then global before local before weak, which is most often an alias.
    keys = is_local, is_weak, size, is_marker, kind == NO_TYPE, size == 0, address
    order = wanted[np.lexsort([key[wanted] for key in keys])]
    columns = (column[order].tolist() for column in (address, size, kind, section, name, file))
    return SymbolTable(_outermost(zip(*columns, strict=True), code, names), text.tobytes())


def _outermost(
    rows: Iterable[tuple[int, ...]], code: dict[int, range], names: bytes
) -> dict[int, _Row]:
    """Return the rows that do not start inside an earlier one.

    A label inside a sized symbol names nothing, and nor does a local one, such as NASM's
    `copy.loop`. Any other runs up to the next symbol.
    """
    kept, covered_to, last_name = {}, 0, 0
    for start, size, kind, section, name, file in rows:
        if kind == NO_TYPE and not size and _is_local_label(names, name, last_name):
            continue
        if start >= covered_to and start in code[section]:
            last_name = name
            end = start + size if size else code[section].stop
            kept[start] = end, kind != NO_TYPE, name, file
            covered_to = start + max(size, 1)
    return kept


def _is_local_label(names: bytes, label: int, before: int) -> bool:
    """Return whether a label belongs to the symbol before it. Both are offsets in `names`."""
    own, owner = (names[at : names.find(0, at)] for at in (label, before))
    # GNU as puts a control character in the names that it makes for `1:` and for itself.
    return own.startswith(owner + b".") or b"\1" in own or b"\2" in own


def listed_symbols(symbols: Iterable[Symbol]) -> SymbolTable:
    """Return a table of these symbols. Of the names for one address, the first is kept."""
    rows, names = dict[int, _Row](), bytearray(1)
    for symbol in sorted(symbols, key=lambda each: each.start):
        if symbol.start not in rows:
            rows[symbol.start] = symbol.end, symbol.is_function, len(names), 0
            names += symbol.name.encode() + b"\0"
    return SymbolTable(rows, bytes(names))
