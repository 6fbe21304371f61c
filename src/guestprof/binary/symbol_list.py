"""Symbols as text: System.map, a saved /proc/kallsyms, or what `nm` prints."""

import codecs
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

from guestprof.binary.container import Container, Piece
from guestprof.binary.symbols import Symbol, SymbolTable, listed_symbols
from guestprof.errors import GuestprofError
from guestprof.machine import PAGE

# The address, the size from `nm -S`, the type, and the name. A tab leads to a module or a line.
_ROW = re.compile(
    r"\s*(?:0x)?([0-9a-fA-F]{8,16})\s+(?:([0-9a-fA-F]{8,16})\s+)?([A-Za-z?])\s+([^\t]*[^\s])(\t.*)?"
)
# What a kernel's log puts before a line: a level, a time or a date, a caller, or syslog's header.
_LOG_PREFIX = re.compile(r"(?:.{0,64}? kernel: |kern\s*:\w+\s*: |<\d+>|\[[^\]]{1,40}\] ?)*")
_MODULE = re.compile(r"\s\[([\w.-]+)\]$")
# What a linker script puts at the edges of code.
_START_MARK = re.compile(r"_+s?(init|exit)?text|__\w+_(start|begin)|__start_\w+")
_END_MARK = re.compile(r"_*e(init|exit)?text|_\w*text_end|__stop_\w+|_end")
# A longer way to the next symbol leads out of the code.
_LARGEST_FUNCTION = 128 << 10
# Symbols with less than this between them lie in one range of code.
_LONGEST_PADDING = 64


class _Row(NamedTuple):
    """One line of a list."""

    address: int
    # Zero where the list does not say.
    size: int
    # The letter that `nm` prints, such as T for global code.
    kind: str
    name: str
    # Empty for a symbol of the kernel itself.
    module: str


class SymbolList(Container):
    """A text that lists symbols. It tells where code is, and has none of its bytes."""

    kind = "a list of symbols"
    has_code = False

    def __init__(self, path: Path, file: BinaryIO) -> None:
        super().__init__(path, file)
        data = file.read()
        if data.startswith((b"\x7fELF", b"MZ")):
            raise GuestprofError(
                f"{path} is a program, not a list of symbols.", "Give it with --elf."
            )
        is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        rows = list(_rows(data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")))
        if rows and not any(row.address for row in rows):
            raise GuestprofError(
                f"Every address in {path} is zero: the kernel hid them from whoever saved it.",
                "Save /proc/kallsyms as root, after `sysctl kernel.kptr_restrict=0`.",
            )
        symbols = list(_code_symbols(rows))
        if not symbols:
            raise GuestprofError(
                f"{path} lists no code symbols.",
                "Give System.map, /proc/kallsyms or the output of `nm`: lines like "
                "`ffffffff81000000 T name`.",
            )
        self._table = listed_symbols(symbols)
        self.bits = 64 if symbols[-1].start >> 32 or re.search(rb"[0-9a-f]{16} ", data) else 32
        self.entry = next((each.start for each in symbols if each.name == "_start"), -1)
        self.is_movable = symbols[0].start < 1 << 20
        self.code_ranges = _code_ranges(symbols)
        self.modules = _module_ranges(symbols, rows)

    def code(self) -> list[Piece]:
        return []

    def symbols(self) -> SymbolTable:
        return self._table

    def has_section(self, name: str) -> bool:
        return False

    def section(self, name: str) -> None:
        return None

    def was_overwritten(self) -> bool:
        return False  # It was read whole.


def _code_ranges(symbols: list[Symbol]) -> list[range]:
    """Join sorted symbols that follow one another into ranges."""
    ranges: list[range] = []
    for symbol in symbols:
        start, end = symbol.start, symbol.end
        if ranges and start < ranges[-1].stop + _LONGEST_PADDING:
            last = ranges.pop()
            start, end = last.start, max(end, last.stop)
        ranges.append(range(start, end))
    return ranges


def _module_ranges(symbols: list[Symbol], rows: list[_Row]) -> list[range]:
    """Return the range of each run of one module's symbols, if the list has a kernel's too."""
    owners = {row.address: row.module for row in rows}
    runs = [(name, list(run)) for name, run in groupby(symbols, lambda each: owners[each.start])]
    if all(name for name, _ in runs):
        return []
    return [range(run[0].start, run[-1].end) for name, run in runs if name]


def _rows(text: str) -> Iterator[_Row]:
    """Yield the lines that give a symbol. A list that was saved from a console has others too."""
    for line in text.splitlines():
        if not _ROW.match(line) and (prefix := _LOG_PREFIX.match(line)):
            line = line[prefix.end() :]
        module = _MODULE.search(line := line.rstrip())
        if not (row := _ROW.fullmatch(line[: module.start()].rstrip() if module else line)):
            continue
        address, size, kind, name, _ = row.groups()
        # `$x` and `.L1` are the assembler's notes to itself. Types A and N are not addresses.
        if kind not in "aANU" and not name.startswith(("$", ".L")):
            owner = module[1] if module else ""
            yield _Row(int(address, 16), int(size or "0", 16), kind, name, owner)


def _code_symbols(rows: list[_Row]) -> Iterator[Symbol]:
    """Yield the symbols of code in order. One with no size runs up to the next of any type."""
    rows.sort(key=lambda row: row.address)
    places = [(at, list(group)) for at, group in groupby(rows, key=lambda row: row.address)]
    covered_to, was_code = 0, True
    for index, (start, group) in enumerate(places):
        # A weak symbol may be code or data, like what it lies among.
        if kinds := {row.kind for row in group} - set("wW"):
            was_code = bool(kinds & set("tTi"))
        named = [row for row in group if row.kind in "tTiwW" and not _END_MARK.fullmatch(row.name)]
        if not was_code or not named or start < covered_to:
            continue
        best = min(named, key=_demerit)
        end = places[index + 1][0] if index + 1 < len(places) else start
        if not 0 < end - start <= _LARGEST_FUNCTION:
            end = (start | PAGE - 1) + 1
        covered_to = start + best.size
        yield Symbol(
            best.name, start, covered_to if best.size else end, is_function=True, file=None
        )


def _demerit(row: _Row) -> tuple[bool, bool, bool]:
    """Order the names of one address: sized first, then those that are no mark, then global."""
    return not row.size, bool(_START_MARK.fullmatch(row.name)), row.kind != "T"
