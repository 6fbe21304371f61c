"""Handing any file's DWARF to pyelftools and symbolic, which both take a plain ELF file."""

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
# sh_name, sh_type, sh_offset, sh_size and sh_addralign. The other fields are zero.
_SECTION = struct.Struct("<II16xQQ8xQ8x")
_SEGMENT_SIZE = 56
_ET_EXEC = 2
_SHT_PROGBITS, _SHT_STRTAB = 1, 3

# pyelftools reads every debug section whole, which is too slow beyond this.
_LARGEST_FILE = 64 << 20


def as_elf(source: Container) -> bytearray:
    """Return a 64-bit ELF file that has the DWARF sections of `source` and one empty segment."""
    found = {name: source.section(name) for name in (f".debug_{each}" for each in _SECTIONS)}
    sections = {name: section[1] for name, section in found.items() if section}
    names = b"".join(f"\0{name}".encode() for name in [*sections, ".shstrtab", ""])
    sections[".shstrtab"] = names
    # The table of sections starts with a null entry, and goes at the end of the file.
    file, table = bytearray(_HEADER.size + _SEGMENT_SIZE), bytes(_SECTION.size)
    for name, content in sections.items():
        name_at = names.index(f"{name}\0".encode())
        kind = _SHT_STRTAB if content is names else _SHT_PROGBITS
        table += _SECTION.pack(name_at, kind, len(file), len(content), 1)
        file += content + bytes(-len(content) % 8)
    header = {
        "e_ident": b"\x7fELF\2\1\1",  # 64 bits, little-endian, version 1.
        "e_type": _ET_EXEC,
        "e_machine": 0,
        "e_version": 1,
        "e_entry": 0,
        "e_phoff": _HEADER.size,
        "e_shoff": len(file),
        "e_flags": 0,
        "e_ehsize": _HEADER.size,
        "e_phentsize": _SEGMENT_SIZE,
        "e_phnum": 1,
        "e_shentsize": _SECTION.size,
        "e_shnum": len(sections) + 1,
        "e_shstrndx": len(sections),
    }
    _HEADER.pack_into(file, 0, *header.values())
    file += table
    return file


def units_of(source: Container) -> Iterator[Any]:
    """Yield pyelftools' compilation units, or none for a large file.

    pyelftools has no one error for damaged DWARF, so a caller has to expect any.
    """
    if source.has_lines and source.size <= _LARGEST_FILE and not source.was_overwritten():
        elf = ELFFile(io.BytesIO(as_elf(source)))
        yield from elf.get_dwarf_info(relocate_dwarf_sections=False).iter_CUs()


def dwarf_symbols(source: Container) -> SymbolTable:
    """Return the functions in the DWARF. Some linkers give a PE image no other symbols."""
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
    """Return the symbol for a subprogram's entry, if that has a name and one range of code."""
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
    if not name:
        return None
    return Symbol(name.decode(errors="replace"), low.value, end, is_function=True, file=None)
