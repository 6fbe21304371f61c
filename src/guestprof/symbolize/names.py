"""The frames at an address of a file."""

import logging
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from posixpath import normpath

from guestprof.binary.dwarf_units.parts import is_in_parts
from guestprof.binary.dwarf_units.reader import LONGEST_DISCARDED, UnitReader
from guestprof.binary.image import Image
from guestprof.binary.lines import LineTable
from guestprof.binary.source_line import SourceLine
from guestprof.binary.symbols import Symbol
from guestprof.notices import Notice
from guestprof.profile.model import UNKNOWN, Frame
from guestprof.symbolize.demangle import demangle, is_mangled, is_rust_instance

_log = logging.getLogger(__name__)

# Reading units one by one is slow. It is not begun for a larger file, nor only to improve a name
# for a larger unit.
_LARGEST_FILE, _LARGEST_UNIT = 128 << 20, 2 << 20
_SUFFIXES_WITH_SCOPES = (".cpp", ".cc", ".cxx", ".C", ".hpp", ".hh", ".rs")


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
    """Gives the functions and lines at a file's addresses, from its symbols and its DWARF.

    A quick index answers for most addresses, and a slower reader for those that it cannot be
    trusted with. If debug data turns out to be unreadable, that is added to the image's notices.
    """

    def __init__(self, image: Image) -> None:
        self._image = image
        self._index = LineTable(image)
        self._homes: dict[int, str | None] = {}

    def prepare(self, on_wait: Callable[[], None]) -> None:
        """Index the lines ahead of the first address. `on_wait` is called if that will be slow."""
        if not self._needs_units:
            self._index.prepare(on_wait)

    def frames(self, address: int) -> tuple[Frame, ...]:
        """Return the frames at a link address, innermost first. All but the last are inlined."""
        symbol, lines = self._image.symbols.at(address), self._lines(address)
        if not lines:
            (frame,) = symbol_frames(self._image, symbol)
            return (frame._replace(function=self._instance(symbol, "") or frame.function),)
        *inlined, outer = lines
        # DWARF leaves the namespace off a static C++ function, and may cover several labels.
        name = symbol.name if symbol else outer.function
        if symbol and is_mangled(outer.function) and not is_mangled(name):
            name = outer.function if symbol.is_function else name
        last = _frame(outer, name, home=(symbol and self._home(symbol)) or outer.file)
        return (
            *(_frame(each, each.function, home=each.file) for each in inlined),
            last._replace(function=self._instance(symbol, outer.function) or last.function),
        )

    @cached_property
    def _needs_units(self) -> bool:
        """Whether the index is of no use for any address."""
        image = self._image
        return image.has_lines and (image.is_overlay or is_in_parts(image.debug))

    @cached_property
    def _units(self) -> UnitReader | None:
        image = self._image
        is_usable = image.has_lines and (image.debug.size <= _LARGEST_FILE or self._needs_units)
        return UnitReader(image.debug, image.symbols) if is_usable else None

    def _lines(self, address: int) -> list[SourceLine]:
        quick = [] if self._needs_units else self._index.at(address)
        try:
            if (units := self._units) and self._needs_unit(address, quick, units):
                return [] if self._image.was_overwritten() else units.at(address)
        except Exception as error:  # pyelftools has no one error for damaged DWARF.
            self._warn_of_damage(error)
        if self._index.has_failed and not self._units:
            self._warn_of_damage(ValueError("it cannot be indexed"))
        return _without_split_parts(quick, self._image.symbols.at(address))

    def _needs_unit(self, address: int, quick: list[SourceLine], units: UnitReader) -> bool:
        """Return whether the index's answer for an address may be wrong or poor."""
        if not quick or not all(each.line for each in quick):
            return True
        if address < LONGEST_DISCARDED and address < units.end_of_code_at_zero:
            return True
        symbol, names = self._image.symbols.at(address), [each.function for each in quick]
        has_scopes = any(map(is_mangled, [*names, symbol.name if symbol else ""]))
        has_scopes |= quick[-1].file.endswith(_SUFFIXES_WITH_SCOPES)
        is_poor = (
            (has_scopes and not all(map(is_mangled, names[:-1])))
            or any(a == b for a, b in pairwise(map(demangle, names)))
            or self._has_other_instances(symbol)
        )
        return is_poor and units.unit_size(address) <= _LARGEST_UNIT

    def _warn_of_damage(self, error: Exception) -> None:
        name = self._image.debug.path.name
        text = f"Some of the debug data of {name} cannot be read, so lines may be missing."
        notice = Notice("debug-data-unreadable", text, "Build or copy it again.")
        if notice not in self._image.notices and not self._image.was_overwritten():
            _log.debug("The DWARF of %s cannot be read: %r.", name, error)
            self._image.notices.append(notice)

    @cached_property
    def _rust_instances(self) -> dict[str, list[int]]:
        """The starts of the instances of each Rust function, whose symbols differ only by hash."""
        found: dict[str, list[int]] = {}
        for symbol in self._image.symbols:
            if is_rust_instance(symbol.name):
                found.setdefault(_without_hash(symbol.name), []).append(symbol.start)
        return found

    def _has_other_instances(self, symbol: Symbol | None) -> bool:
        if symbol is None or not is_rust_instance(symbol.name):
            return False
        return len(self._rust_instances[_without_hash(symbol.name)]) > 1

    def _instance(self, symbol: Symbol | None, dwarf_name: str) -> str | None:
        """Return the name of one of several instances of a Rust generic, or None for any other.

        It has its type arguments if DWARF gives them, and otherwise its number in order of address.
        """
        if symbol is None or not self._has_other_instances(symbol):
            return None
        name, (_, bracket, arguments) = demangle(symbol.name), dwarf_name.partition("<")
        if bracket and not name.endswith(">"):
            return f"{name}<{arguments}"
        number = self._rust_instances[_without_hash(symbol.name)].index(symbol.start) + 1
        return f"{name} (#{number})"

    def _home(self, symbol: Symbol) -> str | None:
        """Return the source file of a function's first instruction."""
        if symbol.start not in self._homes:
            first = self._lines(symbol.start)
            self._homes[symbol.start] = first[-1].file if first else None
        return self._homes[symbol.start]


def _without_hash(name: str) -> str:
    return name.rpartition("17h")[0]


def _without_split_parts(lines: list[SourceLine], symbol: Symbol | None) -> list[SourceLine]:
    """Drop the frame by which gcc's `f.part.0` seems to be a call of f by itself."""
    is_part = symbol is not None and ".part." in symbol.name and len(lines) > 1
    is_twice = is_part and demangle(lines[-1].function) == demangle(lines[-2].function)
    return lines[:-1] if is_twice else lines


def _frame(place: SourceLine, function: str, home: str) -> Frame:
    """Return the frame for a line, in which what is empty becomes unknown.

    Units may reach one header by different paths, which must not make two functions of one.
    """
    name = demangle(function or UNKNOWN)
    return Frame(
        name, file=place.file or None, line=place.line, home=normpath(home) if home else None
    )
