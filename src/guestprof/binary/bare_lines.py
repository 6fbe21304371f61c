"""Lines that the library symbolic leaves out: those of assembly labels and of code at address 0."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from posixpath import join
from typing import Any, NamedTuple

from guestprof.binary.dwarf import units_of
from guestprof.binary.image import Image

# DW_LANG_Mips_Assembler, which assemblers give for every CPU.
_ASSEMBLY = 0x8001


class _Row(NamedTuple):
    """A range of link addresses, and the line that it came from."""

    start: int
    end: int
    file: str
    line: int


class BareLines:
    """The line tables of a file's units in assembly or at zero, which are read on first use."""

    def __init__(self, image: Image) -> None:
        self._image = image

    def at(self, address: int) -> tuple[str, int] | None:
        """Return the file and the line of a link address."""
        index = bisect_right(self._rows, address, key=lambda row: row.start) - 1
        if index < 0 or address >= (row := self._rows[index]).end:
            return None
        return row.file, row.line

    @cached_property
    def _rows(self) -> list[_Row]:
        sequences: list[list[_Row]] = []
        with suppress(Exception):  # Lines are optional.
            for unit in units_of(self._image.debug):
                if self._is_wanted(unit.get_top_DIE().attributes):
                    sequences += _sequences(unit.dwarfinfo.line_program_for_CU(unit), unit)
        # Discarded functions are all left at zero, where none of them can be trusted.
        is_zero_real = sum(rows[0].start == 0 for rows in sequences) == 1
        return sorted(row for rows in sequences if rows[0].start or is_zero_real for row in rows)

    def _is_wanted(self, attributes: Any) -> bool:
        """Return whether a unit with these attributes is one that symbolic leaves out."""
        language, low = (attributes.get(name) for name in ("DW_AT_language", "DW_AT_low_pc"))
        is_at_zero = self._image.code_ranges[0].start == 0 and low is not None and low.value == 0
        return is_at_zero or (language is not None and language.value == _ASSEMBLY)


def _sequences(program: Any, unit: Any) -> Iterator[list[_Row]]:
    """Yield the rows of each run of adjacent code in a line program."""
    rows: list[_Row] = []
    last = None
    for state in filter(None, (entry.state for entry in program.get_entries())):
        if last and state.address > last.address:
            file = _path(program.header, unit, last.file)
            rows.append(_Row(last.address, state.address, file, last.line))
        last = None if state.end_sequence else state
        if state.end_sequence and rows:
            yield rows
            rows = []


def _path(header: Any, unit: Any, number: int) -> str:
    """Return the path of a line program's file. Before DWARF 5, files and folders count from 1."""
    first = int(header.version < 5)
    entry = header.file_entry[number - first]
    folder = header.include_directory[entry.dir_index - first] if entry.dir_index >= first else b""
    base = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
    path: bytes = join(base.value if base else b"", folder, entry.name)
    return path.decode(errors="replace")
