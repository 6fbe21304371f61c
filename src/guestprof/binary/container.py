"""What ELF files, PE images and symbol lists have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from guestprof.binary.symbols import SymbolTable

# The size of what precedes the ID in a build ID note: three words and the owner's name, "GNU".
BUILD_ID_HEADER = 16


class Piece(NamedTuple):
    """Some bytes, and the address at which they start."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class Extent(NamedTuple):
    """A part of the file that is loaded as it is, and never written to."""

    address: int
    size: int
    # Where it starts in the file.
    offset: int
    is_code: bool


class Container(ABC):
    """One open file of any format that has symbols. Opening it reads the headers alone."""

    # What the debug log calls this kind of file.
    kind: str
    # The CPU as ELF spells it, such as EM_X86_64. It is empty where the file does not say.
    machine = ""
    bits = 64
    # The address at which it starts to run, or -1 if it has none.
    entry = -1
    build_id: str | None = None
    # The build ID note, if it is loaded. The guest's copy then settles whether this is its file.
    loaded_note: Piece | None = None
    # Whether the lowest bit of a pointer to code chooses an instruction set.
    has_mode_bit = False
    # Whether it may have been linked at zero, to run anywhere.
    is_movable = False
    # False for a module, whose sections are placed one by one and then patched.
    is_linked = True
    is_library = False
    # False for a debug half or a list of symbols, which describes code but does not hold it.
    has_code = True
    # The addresses of the code, in order.
    code_ranges: list[range]
    # The code of modules, in order. Each was placed by itself, so the file's bias may not be its.
    modules: Sequence[range] = ()
    # The remedy for a file of this format that has no symbols.
    how_to_keep_symbols = "Give the file from before `strip`, or link without -s."

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path.absolute(), file
        self._stamp = self._current_stamp()

    @abstractmethod
    def code(self) -> list[Piece]:
        """Return the content of the executable sections, in order of address."""

    def extents(self) -> list[Extent]:
        """Return where the file has its code and constants, in order of address."""
        return []

    def overlays(self) -> list["Container"]:
        """Return a view of the file for each overlay. Its own code and symbols leave those out."""
        return []

    def unpatched_masks(self) -> list[Piece]:
        """Return a mask for each section of a module's code: 1 where loading changes nothing."""
        return []

    @abstractmethod
    def symbols(self) -> SymbolTable | None:
        """Return the code symbols, or None if the file has no table of them."""

    @abstractmethod
    def has_section(self, name: str) -> bool:
        """Return whether the file holds the content of a section, without reading it."""

    @abstractmethod
    def section(self, name: str) -> tuple[int, bytes] | None:
        """Return a section's address and its decompressed content, or None if it cannot be read."""

    @property
    def has_lines(self) -> bool:
        return self.has_section(".debug_line")

    @property
    def size(self) -> int:
        """The file's size in bytes, when it was opened."""
        size, _ = self._stamp
        return size

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def was_overwritten(self) -> bool:
        """Return whether the file has been written to since it was opened, as by a rebuild."""
        return self._current_stamp() != self._stamp

    def read(self, offset: int, size: int) -> bytes:
        """Return bytes at an offset in the file. Raise ValueError if it ends before them."""
        if offset + size > self.size:
            raise ValueError("it is cut short")
        self.file.seek(offset)
        return self.file.read(size)

    def close(self) -> None:
        self.file.close()
