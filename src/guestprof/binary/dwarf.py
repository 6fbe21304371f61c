"""A file's DWARF in the one form that both of our readers take: plain sections of an ELF file."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from elftools.elf.elffile import ELFFile

from guestprof.binary.container import Container
from guestprof.binary.symbols import Symbol, SymbolTable, listed_symbols

_SECTIONS = (
    *("info", "abbrev", "addr", "line", "line_str"),
    *("ranges", "rnglists", "str", "str_offsets"),
)
_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SEGMENT_SIZE = 56
_PROGRAM, _DATA, _STRINGS = 2, 1, 3

# pyelftools reads every debug section whole, which is too slow beyond this.
_LARGEST_FILE = 64 << 20


def as_elf(source: Container) -> bytearray:
    """A 64-bit file with one empty segment."""
    found = {name: source.section(name) for name in (f".debug_{each}" for each in _SECTIONS)}
    sections = {name: section[1] for name, section in found.items() if section}
    names = b"".join(f"\0{name}".encode() for name in [*sections, ".shstrtab", ""])
    sections[".shstrtab"] = names
    file, table = bytearray(_HEADER.size + _SEGMENT_SIZE), bytes(_SECTION.size)
    for name, content in sections.items():
        name_at = names.index(f"{name}\0".encode())
        kind = _STRINGS if content is names else _DATA
        table += _SECTION.pack(name_at, kind, 0, 0, len(file), len(content), 0, 0, 1, 0)
        file += content + bytes(-len(content) % 8)
    kind_and_places = b"\x7fELF\2\1\1", _PROGRAM, 0, 1, 0, _HEADER.size, len(file), 0
    sizes = _HEADER.size, _SEGMENT_SIZE, 1, _SECTION.size, len(sections) + 1, len(sections)
    _HEADER.pack_into(file, 0, *kind_and_places, *sizes)
    file += table
    return file


def units_of(source: Container) -> Iterator[Any]:
    """pyelftools' compilation units. It has no one error for damaged DWARF."""
    if source.has_lines and source.size <= _LARGEST_FILE and not source.was_overwritten():
        elf = ELFFile(io.BytesIO(as_elf(source)))
        yield from elf.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs()


def dwarf_symbols(source: Container) -> SymbolTable:
    """For a file that has DWARF and no symbol table, as some linkers make PE images."""
    found = []
    with suppress(Exception):
        for unit in units_of(source):
            for entry in unit.iter_DIEs():
                if entry.tag == "DW_TAG_subprogram" and (symbol := _function(entry)):
                    found.append(symbol)
    # Discarded functions are left at zero, or nearby.
    real = (
        each for each in found if each.start and any(each.start in s for s in source.code_ranges)
    )
    return listed_symbols(real)


def _function(entry: Any) -> Symbol | None:
    low, high = (entry.attributes.get(name) for name in ("DW_AT_low_pc", "DW_AT_high_pc"))
    if low is None or high is None:
        return None
    end = high.value if high.form.startswith("DW_FORM_addr") else low.value + high.value
    # The name may be on the declaration, or on the form of the function that gets inlined.
    entries = [entry]
    for link in ("DW_AT_abstract_origin", "DW_AT_specification"):
        if link in entries[-1].attributes:
            entries.append(entries[-1].get_DIE_from_attribute(link))
    keys = ("DW_AT_linkage_name", "DW_AT_MIPS_linkage_name", "DW_AT_name")
    names = (
        each.attributes[key].value for key in keys for each in entries if key in each.attributes
    )
    name = next(names, None)
    return Symbol(name.decode(errors="replace"), low.value, end, True, None) if name else None
