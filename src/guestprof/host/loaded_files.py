"""The ELF files that another process on this host has loaded, and where their functions lie.

`binary` answers every question about a guest's files, and is slow to import and to open one. This
reads only the headers and the symbols of a 64-bit little-endian file, within milliseconds.
"""

import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from guestprof.errors import GuestGoneError, UnavailableError

# The start of e_ident: the magic number, ELFCLASS64 and ELFDATA2LSB.
_MAGIC = b"\x7fELF\x02\x01"
# Of Elf64_Ehdr: e_phoff, e_shoff, e_phnum, e_shnum and e_shstrndx.
_HEADER = struct.Struct("<32xQQ8xH2xHH")
# Of Elf64_Phdr: p_type, p_offset, p_vaddr and p_filesz.
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
# Of Elf64_Shdr: sh_name, sh_type, sh_addr, sh_offset, sh_size and sh_link.
_SECTION = struct.Struct("<II8xQQQI20x")
# Of Elf64_Sym: st_name, st_info, st_shndx, st_value and st_size.
_SYMBOL = struct.Struct("<IBxHQQ")
_PT_LOAD = 1
_SHT_SYMTAB, _SHT_DYNSYM = 2, 11
_STT_OBJECT, _STT_FUNC = 1, 2


class Mapping(NamedTuple):
    """A line of /proc/PID/maps."""

    start: int
    end: int
    access: str
    offset: int
    # A file's path, a name in brackets, or nothing.
    name: str


class Symbol(NamedTuple):
    """A function or a variable, at its address in the process."""

    address: int
    size: int
    name: str


class _Section(NamedTuple):
    name_at: int
    kind: int
    address: int
    offset: int
    size: int
    link: int


def mappings(pid: int) -> list[Mapping]:
    """Return what a process has mapped, in order of address."""
    try:
        lines = Path(f"/proc/{pid}/maps").read_bytes().splitlines()
    except (FileNotFoundError, ProcessLookupError):
        raise GuestGoneError from None
    except OSError as error:
        raise _unreadable(pid, error) from error
    found = []
    for line in lines:
        span, access, offset, _device, _inode, *name = os.fsdecode(line).split(maxsplit=5)
        start, end = (int(part, 16) for part in span.split("-"))
        found.append(Mapping(start, end, access, int(offset, 16), "".join(name)))
    return found


class LoadedFile:
    """The ELF file at `path`, whose first byte a process has mapped at `start`.

    Making one raises OSError if the file cannot be read, and ValueError if it is of another kind.
    """

    def __init__(self, path: str, start: int) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        try:
            self._size = os.fstat(self._descriptor).st_size
            self._read_headers(start)
        except BaseException:
            self.close()
            raise
        self._tables: dict[int, tuple[bytes, bytes]] = {}

    def _read_headers(self, start: int) -> None:
        header = self._read(0, _HEADER.size)
        if not header.startswith(_MAGIC):
            raise ValueError("it is no 64-bit ELF file")
        segments_at, sections_at, segments, sections, names_index = _HEADER.unpack(header)
        table = self._read(segments_at, segments * _SEGMENT.size)
        loaded = [row for row in _SEGMENT.iter_unpack(table) if row[0] == _PT_LOAD]
        if not loaded:
            raise ValueError("it has nothing to load")
        _, offset, address, _ = loaded[0]
        # What is added to an address in the file to get the one in the process.
        self.bias: int = start - (address - offset)
        table = self._read(sections_at, sections * _SECTION.size)
        self._sections = [_Section(*row) for row in _SECTION.iter_unpack(table)]
        self._section_names = self._content(names_index)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise ValueError("it is cut short")
        return os.pread(self._descriptor, size, offset)

    def _content(self, index: int) -> bytes:
        """Return the bytes of a section, or none if there is no such section."""
        if index >= len(self._sections):
            return b""
        section = self._sections[index]
        is_whole = section.offset + section.size <= self._size
        return self._read(section.offset, section.size) if is_whole else b""

    def section(self, name: str) -> tuple[int, bytes] | None:
        """Return a section's address in the file, without the bias, and its bytes."""
        for index, section in enumerate(self._sections):
            if self._section_names.startswith(name.encode() + b"\0", section.name_at):
                return section.address, self._content(index)
        return None

    def _symbol_tables(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the entries and the names of .dynsym and then of .symtab, as far as they exist."""
        for kind in (_SHT_DYNSYM, _SHT_SYMTAB):
            for index, section in enumerate(self._sections):
                if section.kind == kind:
                    if index not in self._tables:
                        entries = self._content(index)
                        whole = entries[: len(entries) - len(entries) % _SYMBOL.size]
                        self._tables[index] = whole, self._content(section.link)
                    yield self._tables[index]

    def symbol(self, name: str) -> Symbol | None:
        """Return the function or variable of this name, unless there is none or are several."""
        for entries, names in self._symbol_tables():
            found = set()
            # A name may be stored as the tail of a longer one, and more than once.
            for name_at in _occurrences(names, name.encode() + b"\0"):
                for at in _occurrences(entries, name_at.to_bytes(4, "little")):
                    if at % _SYMBOL.size == 0:
                        _, info, section, value, size = _SYMBOL.unpack_from(entries, at)
                        if section and info & 0xF in (_STT_OBJECT, _STT_FUNC):
                            found.add(Symbol(value + self.bias, size, name))
            if found:
                return found.pop() if len(found) == 1 else None
        return None

    def functions(self) -> list[Symbol]:
        """Return every function that has a symbol, in order of address."""
        found = set()
        for entries, names in self._symbol_tables():
            for name_at, info, section, value, size in _SYMBOL.iter_unpack(entries):
                if section and info & 0xF == _STT_FUNC:
                    name = names[name_at : names.find(0, name_at)].decode(errors="replace")
                    found.add(Symbol(value + self.bias, size, name))
        return sorted(found)

    def close(self) -> None:
        os.close(self._descriptor)


def _occurrences(data: bytes, piece: bytes) -> Iterator[int]:
    at = -1
    while (at := data.find(piece, at + 1)) >= 0:
        yield at


def _unreadable(pid: int, reason: object) -> UnavailableError:
    return UnavailableError(
        f"The program of process {pid} cannot be read: {reason}.",
        "Run guestprof as the user who started it.",
    )


def program_name(pid: int) -> str:
    """Return the name that a process's own program has among its mappings."""
    try:
        return os.readlink(f"/proc/{pid}/exe").replace("\n", "\\012")
    except (FileNotFoundError, ProcessLookupError):
        raise GuestGoneError from None
    except OSError as error:
        raise _unreadable(pid, error.strerror) from error


def open_program(pid: int) -> LoadedFile:
    """Open the program that a process runs, even if its file has since been replaced."""
    name = program_name(pid)
    first = next((each for each in mappings(pid) if each.name == name and not each.offset), None)
    if first is None:
        raise _unreadable(pid, "it is not among the process's mappings")
    try:
        return LoadedFile(f"/proc/{pid}/exe", first.start)
    except (FileNotFoundError, ProcessLookupError):
        raise GuestGoneError from None
    except (OSError, ValueError) as error:
        raise _unreadable(pid, error) from error


def symbol_addresses(pid: int, names: Iterable[str]) -> dict[str, int]:
    """Return the address in a process of each named function or variable of its program.

    .dynsym is asked first, and then .symtab. A name is left out if the program has no such symbol,
    or several. Libraries are not searched. Raises UnavailableError if the program cannot be read.
    """
    with closing(open_program(pid)) as program:
        return {name: symbol.address for name in names if (symbol := program.symbol(name))}
