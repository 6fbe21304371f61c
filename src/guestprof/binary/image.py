"""One program: its code, symbols and unwind tables, from its file and that file's debug half."""

from bisect import bisect_right
from collections.abc import Sequence
from pathlib import Path

from guestprof.arch.instruction_set import InstructionSet, UnwindTable
from guestprof.binary.cfi import CfiTable
from guestprof.binary.container import Container, Piece
from guestprof.binary.debug_files import find_debug_file
from guestprof.binary.dwarf import dwarf_symbols
from guestprof.binary.opening import open_container, reporting_damage
from guestprof.errors import GuestprofError, StrippedFileError
from guestprof.machine import Rule
from guestprof.notices import Notice

__all__ = ["Image", "Piece", "is_elf"]

# The sections that hold unwind tables, in the order in which they are consulted.
_UNWIND_SECTIONS = (".orc_unwind", ".ARM.exidx", ".eh_frame", ".debug_frame")


def is_elf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


class Image:
    """Code and symbols are copied at once, so a rebuild during a recording cannot mix two files.

    A list of symbols or a debug half by itself is an image too. It has `code_ranges` and no `code`.
    """

    def __init__(
        self,
        path: Path,
        debug_files: Sequence[Path] = (),
        is_list: bool = False,
        needs_symbols: bool = True,
    ) -> None:
        """`debug_files` are looked at before the usual places."""
        main = self.main = open_container(path, is_list)
        self.path, self.machine, self.bits = main.path, main.machine, main.bits
        self.entry, self.code_ranges, self.has_mode_bit = (
            main.entry,
            main.code_ranges,
            main.has_mode_bit,
        )
        self.build_id, self.loaded_note = main.build_id, main.loaded_note
        self.is_movable, self.is_linked = main.is_movable, main.is_linked
        # The file that has the DWARF, if any has.
        self.debug: Container = main
        self.notices: list[Notice] = []
        self._tables: dict[InstructionSet, list[UnwindTable]] = {}
        try:
            with reporting_damage(path):
                self._load(path, debug_files, needs_symbols)
        except GuestprofError:
            self.close()
            raise

    def _load(self, path: Path, debug_files: Sequence[Path], needs_symbols: bool) -> None:
        main, complaint = self.main, None
        self.code, self._settled = main.code(), main.settled()
        if self.code and not main.has_lines:
            found, complaint = find_debug_file(main, debug_files)
            self.debug = found or main
        symbols = self.debug.symbols() or main.symbols() or dwarf_symbols(self.debug)
        if needs_symbols and not symbols:
            raise StrippedFileError(
                f"{path} has been stripped of its symbols. {complaint or ''}".strip(),
                main.how_to_keep_symbols,
            )
        self.symbols = symbols
        if complaint:
            text = f"{complaint} Lines and inlined frames are missing."
            self.notices.append(Notice("debug-file-unusable", text))

    @property
    def has_lines(self) -> bool:
        return self.debug.has_lines

    def was_overwritten(self) -> bool:
        return self.main.was_overwritten() or self.debug.was_overwritten()

    def holds(self, address: int) -> bool:
        """Whether there is code at a link address, even if its bytes are not known."""
        if self.code:
            return self.piece_at(address) is not None
        return self.code_range_at(address) is not None

    def code_range_at(self, address: int) -> range | None:
        return _range_at(self.code_ranges, address)

    def module_at(self, address: int) -> range | None:
        """Only a saved /proc/kallsyms has modules."""
        return _range_at(self.main.modules, address)

    def piece_at(self, address: int) -> Piece | None:
        return next((piece for piece in self.code if piece.start <= address < piece.end), None)

    def code_in(self, start: int, end: int) -> list[Piece]:
        """The parts of a range that the file has code for."""
        return [
            Piece(
                max(start, piece.start), piece.data[max(start - piece.start, 0) : end - piece.start]
            )
            for piece in self.code
            if piece.start < end and start < piece.end
        ]

    def settled_in(self, start: int, size: int) -> bytes | None:
        """For part of a module's code, a 1 for each byte that loading leaves alone."""
        masks = (each for each in self._settled if each.start <= start < each.end)
        return next((data[start - at : start - at + size] for at, data in masks), None)

    def section(self, name: str) -> tuple[int, bytes] | None:
        return self.main.section(name) or self.debug.section(name)

    def unwind_sections(self) -> list[str]:
        """Return the names of the unwind tables that the file or its debug half has."""
        return [
            name
            for name in _UNWIND_SECTIONS
            if self.main.has_section(name) or self.debug.has_section(name)
        ]

    def rule_at(self, isa: InstructionSet, address: int) -> Rule | None:
        """From the first table that covers the address."""
        if isa not in self._tables:
            dwarf = [CfiTable(isa, name, self.section) for name in (".eh_frame", ".debug_frame")]
            self._tables[isa] = [*isa.own_tables(self.section), *dwarf]
        return next(filter(None, (table.rule_at(address) for table in self._tables[isa])), None)

    def close(self) -> None:
        self.main.close()
        self.debug.close()


def _range_at(ranges: Sequence[range], address: int) -> range | None:
    index = bisect_right(ranges, address, key=lambda each: each.start) - 1
    return ranges[index] if index >= 0 and address < ranges[index].stop else None
