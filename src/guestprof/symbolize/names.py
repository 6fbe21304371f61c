"""The frames at an address of a file."""

from collections.abc import Callable

from guestprof.binary.bare_lines import BareLines
from guestprof.binary.image import Image
from guestprof.binary.lines import LineTable, SourceLine
from guestprof.binary.symbols import Symbol
from guestprof.profile.model import UNKNOWN, Frame
from guestprof.symbolize.demangle import demangle, is_mangled


def symbol_frames(image: Image, symbol: Symbol | None) -> tuple[Frame, ...]:
    """Return the one frame for a symbol, from the symbol table alone, which needs no index."""
    if symbol is None:
        return (Frame(UNKNOWN),)
    name = demangle(symbol.name)
    if (
        not symbol.file
        and not image.has_lines
        and len(twins := image.symbols.namesakes(symbol)) > 1
    ):
        name += f" (#{twins.index(symbol.start) + 1})"  # There is no file to tell them apart by.
    return (Frame(name, home=symbol.file),)


class Namer:
    """Gives the functions and lines at a file's addresses, from its symbols and its DWARF."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._lines = LineTable(image)
        self._bare_lines = BareLines(image)
        self._homes: dict[int, str | None] = {}

    def prepare(self, on_wait: Callable[[], None]) -> None:
        """Index the lines ahead of the first address. `on_wait` is called if that will be slow."""
        self._lines.prepare(on_wait)

    def frames(self, address: int) -> tuple[Frame, ...]:
        """Return the frames at a link address, innermost first. All but the last are inlined."""
        symbol = self._image.symbols.at(address)
        lines = self._lines.at(address)
        if not lines or not self._is_credible(lines[-1], symbol):
            (frame,) = symbol_frames(self._image, symbol)
            file, line = self._bare_lines.at(address) or (None, 0)
            return (frame._replace(file=file, line=line, home=file or frame.home),)
        *inlined, outer = lines
        name, home = outer.function, outer.file
        if symbol:
            home = self._home(symbol) or home
            # DWARF leaves the namespace off a static C++ function, and may cover several labels.
            if is_mangled(symbol.name) or not symbol.is_function or not name:
                name = symbol.name
        return (
            *(_frame(each, each.function, home=each.file) for each in inlined),
            _frame(outer, name, home=home),
        )

    def _is_credible(self, outer: SourceLine, symbol: Symbol | None) -> bool:
        """Return whether DWARF's outermost frame is to be believed, given the symbol there.

        A linker leaves the DWARF of discarded functions at zero, on top of any real code.
        """
        if self._image.code_ranges[0].start or symbol is None:
            return True
        return outer.function in symbol.name

    def _home(self, symbol: Symbol) -> str | None:
        """Return the source file of a function's first instruction."""
        if symbol.start not in self._homes:
            first = self._lines.at(symbol.start)
            self._homes[symbol.start] = first[-1].file if first else None
        return self._homes[symbol.start]


def _frame(place: SourceLine, function: str, home: str) -> Frame:
    """Return the frame for a line, in which what is empty becomes unknown."""
    name = demangle(function or UNKNOWN)
    return Frame(name, file=place.file or None, line=place.line, home=home or None)
