"""A PE/COFF image, such as a UEFI program."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from guestprof.binary.container import Container, Extent, Piece
from guestprof.binary.symbols import Symbol, SymbolTable, listed_symbols

# Where the DOS header gives the offset of the file header.
_HEADER_POINTER = 0x3C
# The signature, the machine, the number of sections, the offset and the number of symbols, and the
# size of the optional header.
_FILE_HEADER = struct.Struct("<4sHH4xIIH2x")
# The name, the size and the address in memory, the size and the offset in the file, and the flags.
_SECTION = struct.Struct("<8sIIII12xI")
# The name, the value, the section's number, the type, the storage class, and how many auxiliary
# records follow.
_SYMBOL = struct.Struct("<8sIhHBB")

_MACHINES = {
    0x14C: "EM_386",
    0x8664: "EM_X86_64",
    0x1C2: "EM_ARM",
    0x1C4: "EM_ARM",
    0xAA64: "EM_AARCH64",
    0x5032: "EM_RISCV",
    0x5064: "EM_RISCV",
}
# The magic number of the optional header of a 64-bit image.
_PE32_PLUS = 0x20B
# The flags of a section that holds code, and of one that may be run.
_EXECUTABLE = 0x2000_0020
# Storage classes of symbols.
_EXTERNAL, _STATIC, _LABEL = 2, 3, 6
_FUNCTION_TYPE = 0x20


class _Section(NamedTuple):
    """A section's link address, and the offset and size of what the file holds of it."""

    name: str
    address: int
    offset: int
    size: int
    is_code: bool


def is_pe(head: bytes) -> bool:
    """Return whether a file that starts with `head` is a PE image."""
    header_at = int.from_bytes(head[_HEADER_POINTER : _HEADER_POINTER + 4], "little")
    return head.startswith(b"MZ") and head.startswith(b"PE\0\0", header_at)


class Pe(Container):
    """A PE image. Its link addresses include the image base, as they do in its DWARF."""

    kind = "a PE image"
    how_to_keep_symbols = (
        "PDB files are not read: build with -gdwarf, link with /debug:dwarf, and do not strip."
    )

    def __init__(self, path: Path, file: BinaryIO) -> None:
        super().__init__(path, file)
        at = int.from_bytes(self.read(_HEADER_POINTER, 4), "little")
        _, machine, sections, symbols_at, symbols, optional_size = _FILE_HEADER.unpack(
            self.read(at, _FILE_HEADER.size)
        )
        at += _FILE_HEADER.size
        optional = self.read(at, optional_size)
        magic, entry = struct.unpack_from("<H14xI", optional)
        self.is_library = path.suffix.lower() == ".dll"
        self.bits = 64 if magic == _PE32_PLUS else 32
        (base,) = struct.unpack_from("<24xQ" if self.bits == 64 else "<28xI", optional)
        self.machine = _MACHINES.get(machine, f"PE machine {machine:#x}")
        self.has_mode_bit = self.machine == "EM_ARM"
        self.entry = (base + entry) & ~int(self.has_mode_bit)
        self._symbols = self._strings = b""
        if symbols_at:
            self._symbols = self.read(symbols_at, symbols * _SYMBOL.size)
            strings_at = symbols_at + len(self._symbols)
            size = int.from_bytes(self.read(strings_at, 4), "little")
            self._strings = self.read(strings_at, size)
        self._read_sections(self.read(at + optional_size, sections * _SECTION.size), base)

    def _read_sections(self, table: bytes, base: int) -> None:
        """Take the sections and the ranges of code from the section table."""
        self._all: list[_Section] = []
        self.code_ranges = []
        for name, size, address, stored, offset, flags in _SECTION.iter_unpack(table):
            # A long name is written as a slash and an offset in the table of strings.
            name = self._string(int(name[1:].rstrip(b"\0"))) if name[:1] == b"/" else _text(name)
            # What is stored is padded, and what is loaded may end in zeros that are not stored.
            kept = min(size or stored, stored) if offset else 0
            if offset + kept > self.size:
                raise ValueError("it is cut short")
            is_code = bool(flags & _EXECUTABLE)
            self._all.append(_Section(name, base + address, offset, kept, is_code))
            if is_code and (kept or size):
                self.code_ranges.append(range(base + address, base + address + (kept or size)))
        self.code_ranges.sort(key=lambda each: each.start)
        self._sections = {each.name: each for each in self._all if each.size}
        self.has_code = any(each.is_code and each.size for each in self._all)

    def _string(self, offset: int) -> str:
        """Return the name at an offset in the table of strings."""
        return self._strings[offset : self._strings.find(0, offset)].decode(errors="replace")

    def code(self) -> list[Piece]:
        code = (each for each in self._all if each.is_code and each.size)
        return sorted(Piece(each.address, self.read(each.offset, each.size)) for each in code)

    def extents(self) -> list[Extent]:
        """Return only the code, since a loader fills in imports among the constants."""
        return sorted(
            Extent(s.address, s.size, s.offset, is_code=True) for s in self._all if s.is_code
        )

    def symbols(self) -> SymbolTable | None:
        found = list(self._code_symbols())
        functions = [each for each in found if each.is_function]
        if not functions:
            # objcopy drops the types when it makes an image of an ELF file.
            found = [each._replace(is_function=True) for each in found]
        elif self.machine == "EM_386" and all(each.name[0] in "_@?" for each in functions):
            # 32-bit Windows compilers put an underscore before each C name.
            found = [each._replace(name=each.name.removeprefix("_")) for each in found]
        # A linker's own marks share their addresses with functions.
        found.sort(key=lambda each: (not each.is_function, each.name.startswith("__")))
        return listed_symbols(found)

    def _code_symbols(self) -> Iterator[Symbol]:
        """Yield the symbols in code. They have no sizes, so each runs up to the next."""
        records = _SYMBOL.iter_unpack(self._symbols)
        for short, value, number, kind, storage, extra in records:
            for _ in range(extra):
                next(records, None)
            if storage not in (_EXTERNAL, _STATIC, _LABEL) or not 0 < number <= len(self._all):
                continue
            section = self._all[number - 1]
            name = (
                _text(short)
                if any(short[:4])
                else self._string(int.from_bytes(short[4:], "little"))
            )
            start = (section.address + value) & ~int(self.has_mode_bit)
            code = next((each for each in self.code_ranges if start in each), None)
            if section.is_code and code and name and name[0] not in ".$":
                yield Symbol(name, start, code.stop, is_function=kind == _FUNCTION_TYPE, file=None)

    def has_section(self, name: str) -> bool:
        return name in self._sections

    def section(self, name: str) -> tuple[int, bytes] | None:
        section = self._sections.get(name)
        if section is None or self.was_overwritten():
            return None
        return section.address, self.read(section.offset, section.size)


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode(errors="replace")
