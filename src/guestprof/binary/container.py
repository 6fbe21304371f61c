"""What ELF files, PE images and symbol lists have in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from guestprof.binary.symbols import SymbolTable


class Piece(NamedTuple):
    """Bytes of the file, at the address that they were linked for."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class Extent(NamedTuple):
    """A part of the file that is loaded as it is, and never written to."""

    address: int
    size: int
    offset: int
    is_code: bool


class Container(ABC):
    """One open file. Opening it reads the headers alone."""

    # As ELF spells it. Empty where the file does not say.
    machine = ""
    bits = 64
    entry = -1
    build_id: str | None = None
    # Where the guest may hold the same note, which then settles whether this is its file.
    loaded_note: Piece | None = None
    # Whether the lowest bit of a pointer to code chooses an instruction set.
    has_mode_bit = False
    # Whether it may have been linked at zero, to run anywhere.
    is_movable = False
    # False for a module, whose sections are placed one by one and then patched.
    is_linked = True
    is_library = False
    # False where the file tells of code whose bytes it does not hold.
    has_code = True
    # The addresses of the code, in order.
    code_ranges: list[range]
    # The code of modules, in order. Each was placed by itself, so the file's bias may not be its.
    modules: Sequence[range] = ()
    how_to_keep_symbols = "Give the file from before `strip`, or link without -s."

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path.absolute(), file
        self._stamp = self._current_stamp()

    @abstractmethod
    def code(self) -> list[Piece]:
        """In order of address."""

    def extents(self) -> list[Extent]:
        """In order of address."""
        return []

    def settled(self) -> list[Piece]:
        """For a module's code, a byte for each of its own: 1 if loading leaves that alone."""
        return []

    @abstractmethod
    def symbols(self) -> SymbolTable | None: ...

    @abstractmethod
    def has_section(self, name: str) -> bool: ...

    @abstractmethod
    def section(self, name: str) -> tuple[int, bytes] | None:
        """Its address and its content, which is never compressed."""

    @property
    def has_lines(self) -> bool:
        return self.has_section(".debug_line")

    @property
    def size(self) -> int:
        return self._stamp[0]

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def was_overwritten(self) -> bool:
        return self._current_stamp() != self._stamp

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError("it is cut short")
        self.file.seek(offset)
        return self.file.read(size)

    def close(self) -> None:
        self.file.close()
