"""An ELF file, whole or as the debug half that `objcopy --only-keep-debug` leaves."""

import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import zstandard
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Section

from guestprof.binary.container import Container, Extent, Piece
from guestprof.binary.symbols import SymbolTable, elf_symbols
from guestprof.errors import GuestprofError

_WRITABLE, ALLOCATED, _EXECUTABLE, _COMPRESSED = 1, 2, 4, 0x800
_SONAME = 14
_BUILD_ID_NOTE = 3
_ZLIB, _ZSTD = 1, 2
# The method and the size of the content.
_COMPRESSION_HEADER = {32: struct.Struct("<II4x"), 64: struct.Struct("<I4xQ8x")}


class Elf(Container):
    kinds: tuple[str, ...] = ("ET_EXEC", "ET_DYN")

    def __init__(self, path: Path, file: BinaryIO) -> None:
        super().__init__(path, file)
        elf = ELFFile(file)
        self.machine, self.bits = str(elf["e_machine"]), elf.elfclass
        self.has_mode_bit = self.machine == "EM_ARM"
        self.entry = elf["e_entry"] & ~int(self.has_mode_bit)
        if not elf.little_endian or elf["e_type"] not in self.kinds:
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
        self._executable = {
            index: range(s["sh_addr"], s["sh_addr"] + s["sh_size"])
            for index, s in enumerate(self._all)
            if s["sh_flags"] & _EXECUTABLE
            and s["sh_size"]
            and (s["sh_type"] != "SHT_NOBITS" or not self.has_code)
        }
        self.code_ranges = sorted(self._executable.values(), key=lambda span: span.start)
        for section in (s for s in stored if s["sh_type"] == "SHT_NOTE"):
            if note := _build_id_note(section["sh_addr"], section.data()):
                self.build_id = note.data[16:].hex()
                self.loaded_note = note if section["sh_flags"] & ALLOCATED else None
                break
        if not self.is_linked:
            self.loaded_note = None
        self.is_library = self.is_movable and (".so" in path.suffixes or self._has_soname())

    def _lay_out(self) -> None:
        """The linker has done it."""

    def _has_soname(self) -> bool:
        _, content = self.section(".dynamic") or (0, b"")
        step = self.bits // 4
        tags = (content[at : at + 4] for at in range(0, len(content), step))
        return _SONAME.to_bytes(4, "little") in tags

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
        table = self._sections.get(".symtab") or self._sections.get(".dynsym")
        if table is None or table["sh_link"] >= len(self._all):
            return None
        names = self._all[table["sh_link"]].data()
        entries = self._symbol_entries(table)
        return elf_symbols(entries, names, self.bits, self._executable, self.has_mode_bit)

    def _symbol_entries(self, table: Any) -> bytes:
        return self._raw_content(table)

    def has_section(self, name: str) -> bool:
        return name in self._sections

    def section(self, name: str) -> tuple[int, bytes] | None:
        section = self._sections.get(name)
        if section is None or self.was_overwritten():
            return None
        try:
            return section["sh_addr"], self._content(section)
        except (ValueError, KeyError, OverflowError, struct.error, zlib.error, zstandard.ZstdError):
            return None

    def _content(self, section: Any) -> bytes:
        return self._raw_content(section)

    def _raw_content(self, section: Any) -> bytes:
        data = self.read(section["sh_offset"], section["sh_size"])
        if section["sh_flags"] & _COMPRESSED:
            header = _COMPRESSION_HEADER[self.bits]
            method, size = header.unpack_from(data)
            return _expand(method, data[header.size :], size)
        if section.name.startswith(".zdebug_") and data.startswith(b"ZLIB"):
            return _expand(_ZLIB, data[12:], int.from_bytes(data[4:12], "big"))
        return data


def _sections_of(elf: Any) -> Iterator[Section]:
    """Plain ones. pyelftools' own classes refuse the broken links that `strip` can leave."""
    for index in range(elf.num_sections()):
        header = elf._get_section_header(index)
        if header is None:
            raise ValueError("it is cut short")
        yield Section(header, elf._get_section_name(header), elf)


def _expand(method: int, packed: bytes, size: int) -> bytes:
    content = b""
    if method == _ZLIB:
        content = zlib.decompressobj().decompress(packed, size + 1)
    elif method == _ZSTD:
        # lld compresses a section in parallel, as many frames.
        with zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True) as reader:
            content = reader.readall()
    if len(content) != size:
        raise ValueError("a section cannot be decompressed")
    return content


def _build_id_note(address: int, notes: bytes) -> Piece | None:
    at = 0
    while at + 16 <= len(notes):
        name_size, value_size, kind = struct.unpack_from("<III", notes, at)
        if kind == _BUILD_ID_NOTE and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
            return Piece(address + at, notes[at : at + 16 + value_size])
        at += 12 + (name_size + 3 & -4) + (value_size + 3 & -4)
    return None
