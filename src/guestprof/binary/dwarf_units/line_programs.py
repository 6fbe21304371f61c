"""One unit's table of lines, which pyelftools works out from its line program."""

from bisect import bisect_right
from posixpath import join
from typing import Any, NamedTuple


class Row(NamedTuple):
    """The line of the code from an address up to the next row's."""

    address: int
    file: int
    line: int


class Sequence(NamedTuple):
    """The rows of one run of adjacent code."""

    addresses: range
    rows: list[Row]

    def row_at(self, address: int) -> Row:
        return self.rows[bisect_right(self.rows, address, key=lambda row: row.address) - 1]


class LineProgram:
    """The sequences and file names of the unit at `offset`. `dwarf` is pyelftools' DWARFInfo."""

    def __init__(self, dwarf: Any, offset: int, folder: str) -> None:
        program = dwarf.line_program_for_CU(dwarf.get_CU_at(offset))
        self._header, self._folder = program and program.header, folder
        self.sequences: list[Sequence] = []
        rows: list[Row] = []
        for state in filter(
            None, (each.state for each in program.get_entries()) if program else ()
        ):
            if not state.end_sequence:
                rows.append(Row(state.address, state.file, state.line))
            elif rows:
                self.sequences.append(Sequence(range(rows[0].address, state.address), rows))
                rows = []

    def path(self, number: int | None) -> str:
        """Return a file's path, or nothing. Before DWARF 5, files and folders count from 1."""
        header = self._header
        if not header or number is None:
            return ""
        first = int(header.version < 5)
        if not 0 <= number - first < len(header.file_entry):
            return ""
        entry = header.file_entry[number - first]
        has_folder = entry.dir_index >= first
        folder = header.include_directory[entry.dir_index - first] if has_folder else b""
        return join(self._folder, join(folder, entry.name).decode(errors="replace"))
