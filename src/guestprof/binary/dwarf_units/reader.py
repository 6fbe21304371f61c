"""The frames at an address, from the one unit and the one function that really have its code."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from posixpath import basename
from typing import Any, TypeVar

from elftools.elf.elffile import ELFFile

from guestprof.binary.container import Container
from guestprof.binary.dwarf import as_elf
from guestprof.binary.dwarf_units.line_programs import LineProgram
from guestprof.binary.dwarf_units.parts import DwarfParts
from guestprof.binary.dwarf_units.units import Attribute, Entry, Tag, Unit
from guestprof.binary.source_line import SourceLine
from guestprof.binary.symbols import Symbol, SymbolTable

T = TypeVar("T")

# Those of C++ up to C++20, and Rust's. C has no scopes, and a nested function is shown without its.
_SCOPED_LANGUAGES = frozenset((0x04, 0x19, 0x1A, 0x21, 0x2A, 0x2B, 0x1C))
# No discarded function or section is taken to be longer than this.
LONGEST_DISCARDED = 1 << 20
_CALL_OPERATOR = "operator()"
_LONGEST_CHAIN = 64


class UnitReader:
    """Answers from a file's units, each of which is read when an address first falls in it.

    Several functions may claim one address: overlays share theirs, and a linker leaves whatever it
    discards at zero. The symbol table says which is meant. Damaged data raises any error.
    """

    def __init__(self, source: Container, symbols: SymbolTable) -> None:
        self._source, self._symbols = source, symbols
        self._parts = DwarfParts(source)
        self._program = cache(self._run_line_program)
        self._functions = cache(_functions_of)

    @cached_property
    def _unit_ranges(self) -> list[tuple[range, Unit]]:
        return [(each, unit) for unit in self._parts.file.units for each in unit.top.ranges()]

    @cached_property
    def end_of_code_at_zero(self) -> int:
        """The end of the longest piece of code at address zero, whether discarded or real.

        Before DWARF 5, GNU ld leaves an empty range at address one, and the length is lost.
        """
        ends = (
            each.stop if each else LONGEST_DISCARDED
            for each, _ in self._unit_ranges
            if each.start <= 1
        )
        return max(ends, default=0)

    @cached_property
    def _dwarf(self) -> Any:
        elf = ELFFile(io.BytesIO(as_elf(self._source)))
        return elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)

    def _run_line_program(self, unit: Unit) -> LineProgram:
        return LineProgram(self._dwarf, unit.offset, unit.top.text(Attribute.COMP_DIR) or "")

    def unit_size(self, address: int) -> int:
        """Return how many bytes of entries `at` would have to read for an address."""
        units = {unit for each, unit in self._unit_ranges if address in each}
        return sum(unit.end - unit.offset for unit in units)

    def at(self, address: int) -> list[SourceLine]:
        """Return the frames at a link address, innermost first, or none if it has no line."""
        symbol = self._symbols.at(address)
        units = dict.fromkeys(unit for _, unit in _best_first(self._unit_ranges, address, symbol))
        found = ((unit, self._function_in(unit, address, symbol)) for unit in units)
        for unit, function in sorted(found, key=lambda each: not _is_named_as(each[1], symbol)):
            program, full = self._program(unit), self._parts.full_unit(unit)
            # Of sequences with the same addresses, the function's is the one that starts near it.
            declared = function and _first_number(function, Attribute.DECL_LINE)
            nearest = sorted(program.sequences, key=lambda s: abs(s.rows[0].line - (declared or 0)))
            for addresses, sequence in _best_first(
                ((s.addresses, s) for s in nearest), address, symbol
            ):
                if self._is_real_sequence(addresses, full):
                    row = sequence.row_at(address)
                    place = SourceLine("", program.path(row.file), row.line)
                    return self._frames(function, address, place, program)
        return []

    def _function_in(self, unit: Unit, address: int, symbol: Symbol | None) -> Entry | None:
        """Return the entry of the function that a unit has at an address."""
        full = self._parts.full_unit(unit)
        claims = _best_first(self._functions(full) if full else (), address, symbol)
        real = [each for addresses, each in claims if self._is_real(addresses, each)]
        return min(real, key=lambda each: not _is_named_as(each, symbol), default=None)

    def _is_real(self, addresses: range, function: Entry) -> bool:
        """Return whether a function's code was linked, and not left at zero."""
        return addresses.start != 0 or _is_named_as(function, self._symbols.at(0))

    def _is_real_sequence(self, addresses: range, unit: Unit | None) -> bool:
        if addresses.start:
            return True
        if (symbol := self._symbols.at(0)) is None:
            return False
        at_zero = [pair for pair in (self._functions(unit) if unit else ()) if not pair[0].start]
        if not at_zero:  # It is assembly, or there are only line tables.
            return not symbol.is_function or symbol.end <= addresses.stop
        return any(self._is_real(*pair) and pair[0].stop <= addresses.stop for pair in at_zero)

    def _frames(
        self, function: Entry | None, address: int, place: SourceLine, program: LineProgram
    ) -> list[SourceLine]:
        """Return a frame for each inlined call that holds the address, and one for the function."""
        chain, inner = [], function
        while inner:
            chain.append(inner)
            calls = (each for each in inner.children if each.tag == Tag.INLINED_SUBROUTINE)
            inner = next((each for each in calls if any(address in r for r in each.ranges())), None)
        frames = []
        for entry, caller in zip(chain[:0:-1], chain[-2::-1], strict=False):
            if not _is_part_of(entry, caller):
                frames.append(place._replace(function=self._name(entry)))
                file = program.path(entry.number(Attribute.CALL_FILE))
                place = SourceLine("", file, entry.number(Attribute.CALL_LINE) or 0)
        name = function and _first_text(function, Attribute.NAME)
        return [*frames, place._replace(function=name or "")]

    def _name(self, function: Entry, depth: int = 0) -> str:
        """Return a function's mangled name, or else its plain one with the scopes round it."""
        mangled = _first_text(function, Attribute.LINKAGE_NAME, Attribute.MIPS_LINKAGE_NAME)
        name = _first_text(function, Attribute.NAME) or ""
        if function.unit.top.number(Attribute.LANGUAGE) not in _SCOPED_LANGUAGES:
            return mangled or name
        if mangled and not depth:
            return mangled
        *_, declaration = _declarations(function)
        scope = declaration.parent
        if name.startswith(_CALL_OPERATOR) and not (scope and _is_named_type(scope)):
            name, scope = f"{{lambda at {self._place(function)}}}", scope and _outside_type(scope)
        while scope and scope.tag != Tag.SUBPROGRAM:
            unnamed = "(anonymous namespace)" if scope.tag == Tag.NAMESPACE else "{unnamed type}"
            name, scope = f"{_first_text(scope, Attribute.NAME) or unnamed}::{name}", scope.parent
        if scope and depth < _LONGEST_CHAIN:
            return f"{self._name(scope, depth + 1)}::{name}"
        return name

    def _place(self, function: Entry) -> str:
        """Return the file, line and column at which a lambda is written, as far as DWARF says."""
        entries = [*_declarations(function)]
        for entry in filter(None, [*entries, entries[-1].parent]):
            if line := entry.number(Attribute.DECL_LINE):
                unit, column = entry.unit.skeleton, entry.number(Attribute.DECL_COLUMN)
                is_ours = unit.file is self._parts.file
                path = (
                    self._program(unit).path(entry.number(Attribute.DECL_FILE)) if is_ours else ""
                )
                return ":".join(str(part) for part in (basename(path), line, column) if part)
        return "an unknown line"


def _functions_of(unit: Unit) -> list[tuple[range, Entry]]:
    functions = (each for each in unit.entries.values() if each.tag == Tag.SUBPROGRAM)
    return [(addresses, each) for each in functions for addresses in each.ranges()]


def _best_first(
    claims: Iterable[tuple[range, T]], address: int, symbol: Symbol | None
) -> list[tuple[range, T]]:
    """Return the claims that hold an address, with those first that are most like its symbol."""

    def misfit(claim: tuple[range, T]) -> tuple[bool, int]:
        start, stop = claim[0].start, claim[0].stop
        if symbol is None:
            return start == 0, 0
        return start == 0 != symbol.start, abs(start - symbol.start) + abs(stop - symbol.end)

    return sorted((claim for claim in claims if address in claim[0]), key=misfit)


def _declarations(entry: Entry) -> Iterator[Entry]:
    """Yield an entry, and each that it is an instance or the definition of."""
    each: Entry | None = entry
    for _ in range(_LONGEST_CHAIN):
        if each is None:
            return
        yield each
        each = each.reference(Attribute.ABSTRACT_ORIGIN) or each.reference(Attribute.SPECIFICATION)


def _first_text(entry: Entry, *attributes: Attribute) -> str | None:
    return next(filter(None, (each.text(*attributes) for each in _declarations(entry))), None)


def _first_number(entry: Entry, attribute: Attribute) -> int | None:
    return next(filter(None, (each.number(attribute) for each in _declarations(entry))), None)


def _is_named_as(function: Entry | None, symbol: Symbol | None) -> bool:
    """Return whether a symbol may be a function's. A mangled one has the plain name in it."""
    if function is None or symbol is None:
        return False
    name = re.sub(r"\W.*", "", (_first_text(function, Attribute.NAME) or "").lstrip("~"))
    return (
        name in symbol.name
        if symbol.name.startswith(("_Z", "_R"))
        else name == symbol.name.partition(".")[0]
    )


def _is_named_type(scope: Entry) -> bool:
    """Return whether a scope is a class of the programmer's. gcc may call a lambda's __lambdaN."""
    name = _first_text(scope, Attribute.NAME)
    is_type = scope.tag not in (Tag.SUBPROGRAM, Tag.NAMESPACE)
    return is_type and bool(name) and not re.match(r"__lambda|<lambda", name or "")


def _outside_type(scope: Entry) -> Entry | None:
    return scope if scope.tag in (Tag.SUBPROGRAM, Tag.NAMESPACE) else scope.parent


def _is_part_of(inlined: Entry, caller: Entry) -> bool:
    """Return whether an inlined call is only a piece of its caller that gcc split off.

    gcc describes that as a call of the function by itself, from where the function is declared.
    """
    declarations = list(_declarations(inlined))
    if declarations[-1] not in _declarations(caller):
        return False
    call = inlined.number(Attribute.CALL_LINE), inlined.number(Attribute.CALL_COLUMN)
    lines = {each.number(Attribute.DECL_LINE) for each in declarations}
    columns = {each.number(Attribute.DECL_COLUMN) for each in declarations}
    return not call[0] or (call[0] in lines and call[1] in columns)
