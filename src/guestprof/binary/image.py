"""One program: its code, symbols and unwind tables, from its file and that file's debug half."""

import logging
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path

from guestprof.arch.instruction_set import InstructionSet, UnwindTable
from guestprof.binary.called import CalledAddresses
from guestprof.binary.cfi import CfiTable
from guestprof.binary.container import Container, Piece
from guestprof.binary.debug_files import find_debug_file
from guestprof.binary.dwarf import dwarf_symbols
from guestprof.binary.opening import open_container, reporting_damage
from guestprof.binary.symbols import listed_symbols
from guestprof.binary.types.reader import Types
from guestprof.binary.unusable import unusable_debug_data
from guestprof.errors import GuestprofError, StrippedFileError
from guestprof.machine import Rule
from guestprof.notices import Notice

__all__ = ["Image", "Piece", "is_elf"]

# The sections that hold unwind tables, in the order in which they are consulted.
_UNWIND_SECTIONS = (".orc_unwind", ".ARM.exidx", ".eh_frame", ".debug_frame")

_logger = logging.getLogger(__name__)


def is_elf(path: Path) -> bool:
    """Return whether a file can be read and starts as an ELF file does."""
    try:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


class Image:
    """An open program, library, module or kernel, asked by link address.

    Code and symbols are copied at once, so a rebuild during a recording cannot mix two files.
    Most attributes are those of `main`, and are described in `Container`.

    A list of symbols or a debug half by itself is an image too. It has `code_ranges` and no `code`.
    """

    def __init__(
        self,
        path: Path,
        debug_files: Sequence[Path] = (),
        *,
        is_list: bool = False,
        needs_symbols: bool = True,
    ) -> None:
        """Open a program, or with `is_list` a list of symbols.

        `debug_files` are looked at before the usual places. With `needs_symbols`, a file that has
        none raises StrippedFileError.
        """
        main = self.main = open_container(path, is_list=is_list)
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
        # An image for each section that takes turns with others at its run address.
        self.overlays: list[Image] = []
        self.is_overlay = False
        self._tables: dict[InstructionSet, list[UnwindTable]] = {}
        try:
            with reporting_damage(path):
                self._load(path, debug_files, needs_symbols=needs_symbols)
        except GuestprofError:
            self.close()
            raise

    def _load(self, path: Path, debug_files: Sequence[Path], *, needs_symbols: bool) -> None:
        """Read the code and the symbols, and find the debug half if the file has no lines."""
        main, complaint = self.main, None
        self.code, self._masks = main.code(), main.unpatched_masks()
        if self.code and not main.has_lines:
            found, complaint = find_debug_file(main, debug_files)
            self.debug = found or main
        symbols = self.debug.symbols() or main.symbols() or dwarf_symbols(self.debug)
        self.symbols = symbols
        if _logger.isEnabledFor(logging.DEBUG):
            _logger.debug("Opened %s, %s: %s.", self.path, main.kind, "; ".join(self._facts()))
        if needs_symbols and not symbols:
            raise StrippedFileError(
                f"{path} has been stripped of its symbols. {complaint or ''}".strip(),
                main.how_to_keep_symbols,
            )
        if complaint:
            text = f"{complaint} Lines and inlined frames are missing."
            self.notices.append(Notice("debug-file-unusable", text))
        self.notices += unusable_debug_data(self.debug)
        halves = zip(main.overlays(), self.debug.overlays(), strict=False)
        self.overlays = [self._overlay(*each) for each in halves]

    def _overlay(self, main: Container, debug: Container) -> "Image":
        image = copy(self)
        image.main, image.debug, image.is_overlay, image.overlays = main, debug, True, []
        image.code, image.code_ranges = main.code(), main.code_ranges
        image.symbols = debug.symbols() or listed_symbols(())
        return image

    def _facts(self) -> Iterator[str]:
        """Yield what the debug log says about a file that has been opened."""
        machine = self.machine.removeprefix("EM_")
        yield f"{machine}, {self.bits} bits" if machine else f"{self.bits} bits"
        if self.is_linked:
            yield f"code linked {self.describe_code()}"
        if not self.code:
            yield "no bytes of code"
        if self.loaded_note:
            yield f"build ID {self.build_id}"
        elif self.build_id:
            yield f"build ID {self.build_id}, which cannot be checked in the guest's memory"
        else:
            yield "no build ID"
        yield f"{len(self.symbols):,} code symbols"
        if self.main.modules:
            yield f"{len(self.main.modules):,} ranges of modules"
        yield f"lines in {self.debug.path.name}" if self.has_lines else "no lines"
        tables = ", ".join(self.unwind_sections())
        yield f"unwind tables in {tables}" if tables else "no unwind tables"

    def describe_code(self, bias: int = 0) -> str:
        """Return where the code starts and ends at a bias, as words for the debug log."""
        if not self.code_ranges:
            return "nowhere"
        start, end = self.code_ranges[0].start, self.code_ranges[-1].stop
        return f"from {start + bias:#x} to {end + bias:#x}"

    @property
    def has_lines(self) -> bool:
        return self.debug.has_lines

    def was_overwritten(self) -> bool:
        """Return whether the file or its debug half has been written to since it was opened."""
        return self.main.was_overwritten() or self.debug.was_overwritten()

    def holds(self, address: int) -> bool:
        """Return whether there is code at a link address, even if its bytes are not known."""
        if self.code:
            return self.piece_at(address) is not None
        return self.code_range_at(address) is not None

    def code_range_at(self, address: int) -> range | None:
        """Return the one of `code_ranges` that holds a link address."""
        return _range_at(self.code_ranges, address)

    def module_at(self, address: int) -> range | None:
        """Return the range of the module at an address. Only a saved /proc/kallsyms has any."""
        return _range_at(self.main.modules, address)

    def piece_at(self, address: int) -> Piece | None:
        """Return the whole section of code that holds a link address."""
        for piece in self.code:
            if 0 <= address - piece.start < len(piece.data):
                return piece
        return None

    def code_in(self, start: int, end: int) -> list[Piece]:
        """Return the parts of a range that the file has code for."""
        return [
            Piece(
                max(start, piece.start), piece.data[max(start - piece.start, 0) : end - piece.start]
            )
            for piece in self.code
            if piece.start < end and start < piece.end
        ]

    def unpatched_mask(self, start: int, size: int) -> bytes | None:
        """Return a 1 for each byte that loading leaves alone, or None if this is no module."""
        masks = (each for each in self._masks if each.start <= start < each.end)
        return next((data[start - at : start - at + size] for at, data in masks), None)

    def section(self, name: str) -> tuple[int, bytes] | None:
        """Return a section's address and content, from the file or else its debug half."""
        return self.main.section(name) or self.debug.section(name)

    def unwind_sections(self) -> list[str]:
        """Return the names of the unwind tables that the file or its debug half has."""
        return [
            name
            for name in _UNWIND_SECTIONS
            if self.main.has_section(name) or self.debug.has_section(name)
        ]

    def is_called(self, address: int) -> bool | None:
        """Return whether the code calls a link address directly, or None if it does not show."""
        return (
            address in self._called
            if self.code and self.is_linked and not self.is_overlay
            else None
        )

    @cached_property
    def _called(self) -> CalledAddresses:
        return CalledAddresses(self.machine, self.bits, self.code)

    @cached_property
    def types(self) -> Types:
        """Its types. All who ask share them, since they keep a kernel's whole DWARF in memory."""
        return Types(self.debug)

    def rule_at(self, isa: InstructionSet, address: int) -> Rule | None:
        """Return the rule for unwinding at a link address, from the first table that covers it."""
        if self.is_overlay:
            return None  # The tables do not say which overlay an entry is for.
        if isa not in self._tables:
            dwarf = [CfiTable(isa, name, self.section) for name in (".eh_frame", ".debug_frame")]
            self._tables[isa] = [*isa.own_tables(self.section), *dwarf]
        return next(filter(None, (table.rule_at(address) for table in self._tables[isa])), None)

    def close(self) -> None:
        self.main.close()
        self.debug.close()


def _range_at(ranges: Sequence[range], address: int) -> range | None:
    """Return the one of some sorted ranges that holds `address`."""
    index = bisect_right(ranges, address, key=lambda each: each.start) - 1
    return ranges[index] if index >= 0 and address < ranges[index].stop else None
