"""An ELF file, whole or as the debug half that `objcopy --only-keep-debug` leaves."""

import logging
import lzma
import struct
import tempfile
import zlib
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any, BinaryIO

import zstandard
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

from guestprof.binary.container import BUILD_ID_HEADER, Container, Extent, Piece
from guestprof.binary.symbols import SymbolTable, elf_symbols, listed_symbols
from guestprof.errors import GuestprofError

# The flags of a section.
_WRITABLE, ALLOCATED, _EXECUTABLE, COMPRESSED = 1, 2, 4, 0x800
_DT_SONAME = 14
_NT_GNU_BUILD_ID = 3
# A note starts with the sizes of its owner's name and of its value, and its type.
_NOTE_HEADER = struct.Struct("<III")
_ZLIB, _ZSTD = 1, 2
# A compressed section starts with the method and the size of the content.
_COMPRESSION_HEADER = {32: struct.Struct("<II4x"), 64: struct.Struct("<I4xQ8x")}
# In GNU's older form, a .zdebug section starts with "ZLIB" and the size of the content.
_ZDEBUG_HEADER = struct.Struct(">4xQ")
_LARGEST_PACKED = 256 << 20
_UNREADABLE = ValueError, KeyError, OverflowError, struct.error, zlib.error, zstandard.ZstdError

_logger = logging.getLogger(__name__)


class Elf(Container):
    """A linked, little-endian ELF file of 32 or 64 bits."""

    kind = "an ELF file"
    # The values of e_type that this class reads.
    elf_types: tuple[str, ...] = ("ET_EXEC", "ET_DYN")

    def __init__(self, path: Path, file: BinaryIO) -> None:
        super().__init__(path, file)
        elf = ELFFile(file)
        self.machine, self.bits = str(elf["e_machine"]), elf.elfclass
        self.has_mode_bit = self.machine == "EM_ARM"
        self.entry = elf["e_entry"] & ~int(self.has_mode_bit)
        if not elf.little_endian or elf["e_type"] not in self.elf_types:
            raise GuestprofError(
                f"{path} is not a linked little-endian program.",
                "Give the file that the linker wrote.",
            )
        self.is_movable = elf["e_type"] == "ET_DYN"
        self._all: list[Any] = list(_sections_of(elf))
        self._lay_out()
        stored = [s for s in self._all if s["sh_type"] != "SHT_NOBITS"]
        if any(s["sh_offset"] + s["sh_size"] > self.size for s in stored):
            raise ValueError("it is cut short")
        self._sections = {s.name.replace(".zdebug_", ".debug_"): s for s in stored}
        self.has_code = any(s["sh_flags"] & _EXECUTABLE and s["sh_size"] for s in stored)
        # The addresses of the code by section index. In a debug half, those sections are empty.
        self._executable = {
            index: range(s["sh_addr"], s["sh_addr"] + s["sh_size"])
            for index, s in enumerate(self._all)
            if s["sh_flags"] & _EXECUTABLE
            and s["sh_size"]
            and (s["sh_type"] != "SHT_NOBITS" or not self.has_code)
        }
        # Sections that are linked to run at the same addresses, one at a time.
        self._overlays = {index: self._executable.pop(index) for index in self._overlapping()}
        self.code_ranges = sorted(self._executable.values(), key=lambda each: each.start)
        for section in (s for s in stored if s["sh_type"] == "SHT_NOTE"):
            if note := _build_id_note(section["sh_addr"], section.data()):
                self.build_id = note.data[BUILD_ID_HEADER:].hex()
                self.loaded_note = note if section["sh_flags"] & ALLOCATED else None
                break
        if not self.is_linked:
            self.loaded_note = None
        self.is_library = self.is_movable and (".so" in path.suffixes or self._has_soname())

    def _lay_out(self) -> None:
        """Give the sections their addresses. In a linked file they have them already."""

    def _overlapping(self) -> list[int]:
        """Return the indexes of the executable sections that share addresses with another."""
        found, reach, last = set(), 0, 0
        for index, each in sorted(self._executable.items(), key=lambda item: item[1].start):
            if each.start < reach:
                found |= {index, last}
            if each.stop > reach:
                reach, last = each.stop, index
        # In a file that has not been linked, every section is at zero.
        return sorted(found) if len(found) < len(self._executable) else []

    def overlays(self) -> list[Container]:
        views: list[Container] = []
        for index, addresses in self._overlays.items():
            view = copy(self)
            view._executable, view._overlays, view.code_ranges = {index: addresses}, {}, [addresses]
            views.append(view)
        return views

    def _has_soname(self) -> bool:
        """Return whether the dynamic section names the file, as a shared library's does."""
        _, content = self.section(".dynamic") or (0, b"")
        step = self.bits // 4  # An entry is two words: a tag and a value.
        tags = (content[at : at + 4] for at in range(0, len(content), step))
        return _DT_SONAME.to_bytes(4, "little") in tags

    def extents(self) -> list[Extent]:
        return sorted(
            Extent(s["sh_addr"], s["sh_size"], s["sh_offset"], bool(s["sh_flags"] & _EXECUTABLE))
            for s in self._all
            if s["sh_flags"] & ALLOCATED and s["sh_type"] != "SHT_NOBITS" and s["sh_size"]
            if s["sh_flags"] & _EXECUTABLE or not s["sh_flags"] & _WRITABLE
        )

    def code(self) -> list[Piece]:
        sections = (self._all[index] for index in self._executable if self.has_code)
        return sorted(Piece(s["sh_addr"], s.data()) for s in sections)

    def symbols(self) -> SymbolTable | None:
        own = self._own_symbols()
        if self.has_section(".symtab") or not (packed := self._packed_symbols()):
            return own
        return listed_symbols([*(own or ()), *packed])

    def _packed_symbols(self) -> SymbolTable | None:
        """Return the symbols of MiniDebugInfo, an ELF file under xz that has what .dynsym lacks."""
        if not (section := self.section(".gnu_debugdata")):
            return None
        with tempfile.TemporaryFile() as file:
            try:
                file.write(lzma.LZMADecompressor().decompress(section[1], _LARGEST_PACKED))
                file.flush()
                return Elf(self.path, file)._own_symbols()
            except (*_UNREADABLE, lzma.LZMAError, ELFError, GuestprofError) as error:
                _logger.debug("The MiniDebugInfo of %s cannot be read: %s.", self.path.name, error)
                return None

    def _own_symbols(self) -> SymbolTable | None:
        table = self._sections.get(".symtab") or self._sections.get(".dynsym")
        if table is None or table["sh_link"] >= len(self._all):
            return None
        names = self._all[table["sh_link"]].data()
        entries = self._symbol_entries(table)
        return elf_symbols(
            entries, names, self.bits, self._executable, has_mode_bit=self.has_mode_bit
        )

    def _symbol_entries(self, table: Any) -> bytes:
        """Return a symbol table's entries, with link addresses in them."""
        return self._raw_content(table)

    def has_section(self, name: str) -> bool:
        return name in self._sections

    def section(self, name: str) -> tuple[int, bytes] | None:
        section = self._sections.get(name)
        if section is None or self.was_overwritten():
            return None
        try:
            return section["sh_addr"], self._content(section)
        except _UNREADABLE as error:
            _logger.debug("The section %s of %s cannot be read: %s.", name, self.path.name, error)
            return None

    def _content(self, section: Any) -> bytes:
        """Return a section's content as it would be after linking."""
        return self._raw_content(section)

    def _raw_content(self, section: Any) -> bytes:
        """Return a section's content, decompressed but not relocated."""
        data = self.read(section["sh_offset"], section["sh_size"])
        if section["sh_flags"] & COMPRESSED:
            header = _COMPRESSION_HEADER[self.bits]
            method, size = header.unpack_from(data)
            return _decompress(method, data[header.size :], size)
        if section.name.startswith(".zdebug_") and data.startswith(b"ZLIB"):
            (size,) = _ZDEBUG_HEADER.unpack_from(data)
            return _decompress(_ZLIB, data[_ZDEBUG_HEADER.size :], size)
        return data


def _sections_of(elf: Any) -> Iterator[Section]:
    """Yield every section as a plain `Section`.

    pyelftools' own classes refuse the broken links that `strip` can leave.
    """
    for index in range(elf.num_sections()):
        header = elf._get_section_header(index)
        if header is None:
            raise ValueError("it is cut short")
        yield Section(header, elf._get_section_name(header), elf)


def _decompress(method: int, packed: bytes, size: int) -> bytes:
    """Return a compressed section's content. Raise ValueError unless it has the stated size."""
    content = b""
    if method == _ZLIB:
        # Unlike zlib.decompress, this stops at a limit, so a damaged stream cannot fill memory.
        content = zlib.decompressobj().decompress(packed, size + 1)
    elif method == _ZSTD:
        # lld compresses a section in parallel, as many frames.
        with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as reader:
            content = reader.readall()
    if len(content) != size:
        raise ValueError("a section cannot be decompressed")
    return content


def _build_id_note(address: int, notes: bytes) -> Piece | None:
    """Return the whole build ID note, if there is one in a section of notes at `address`."""
    at = 0
    while at + BUILD_ID_HEADER <= len(notes):
        name_size, value_size, kind = _NOTE_HEADER.unpack_from(notes, at)
        name_at = at + _NOTE_HEADER.size
        if kind == _NT_GNU_BUILD_ID and notes[name_at : name_at + name_size] == b"GNU\0":
            return Piece(address + at, notes[at : at + BUILD_ID_HEADER + value_size])
        # The name and the value are each padded to a multiple of four.
        at = name_at + ((name_size + 3) & -4) + ((value_size + 3) & -4)
    return None
