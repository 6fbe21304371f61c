"""One ELF file: its code, symbols and unwind tables."""

import os
import struct
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile

from guestprof.arch.descriptor import InstructionSet, UnwindTable
from guestprof.binary.cfi import CfiTable
from guestprof.binary.symbols import SymbolTable
from guestprof.errors import GuestprofError
from guestprof.machine import Rule

_ALLOCATED, _EXECUTABLE = 2, 4
_BUILD_ID_NOTE = 3

# What a file is, by the bytes at an offset, for an error that helps.
_OTHER_KINDS = (
    (0x202, b"HdrS", "a compressed Linux image; its symbols are in vmlinux"),
    (0, b"MZ", "a PE image"),
    (0x8001, b"CD001", "an ISO image"),
    (0, b"\x1f\x8b", "a gzip file"),
    (0, b"QFI\xfb", "a disk image"),
    (510, b"\x55\xaa", "a disk image"),
)


class Piece(NamedTuple):
    """Bytes of the file, at the address that they were linked for."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


def is_elf(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF"
    except OSError:
        return False


class Image:
    """Code and symbols are copied at once, so a rebuild during a recording cannot mix two files."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        try:
            self.file = path.open("rb")
        except OSError as error:
            raise GuestprofError(
                f"Cannot read {path}: {error.strerror}.", "Give the kernel's ELF file with --elf."
            ) from error
        self._stamp = self._current_stamp()
        self._tables: dict[InstructionSet, list[UnwindTable]] = {}
        try:
            self._check_kind(path)
            self._load(path)
        except (ELFError, ConstructError, ValueError, OverflowError, OSError, MemoryError) as error:
            self.close()
            raise GuestprofError(
                f"{path} is a damaged ELF file ({error}).", "Build or copy it again."
            ) from error
        except GuestprofError:
            self.close()
            raise

    def _check_kind(self, path: Path) -> None:
        head = self.file.read(0x8006)
        if head.startswith(b"\x7fELF"):
            return
        kinds = (kind for at, magic, kind in _OTHER_KINDS if head.startswith(magic, at))
        kind = next(kinds, None if head else "empty")
        raise GuestprofError(
            f"{path} is not an ELF file" + (f": it is {kind}." if kind else "."),
            "Give the file that the linker wrote, before any objcopy or packing.",
        )

    def _load(self, path: Path) -> None:
        elf = ELFFile(self.file)
        self.machine: str = str(elf["e_machine"])
        self.bits: int = elf.elfclass
        self.entry: int = elf["e_entry"]
        if not elf.little_endian or elf["e_type"] not in ("ET_EXEC", "ET_DYN"):
            raise GuestprofError(
                f"{path} is not a linked little-endian program.",
                "Give the file that the linker wrote.",
            )
        sections: list[Any] = list(elf.iter_sections())
        if any(
            s["sh_type"] != "SHT_NOBITS" and s["sh_offset"] + s["sh_size"] > self._stamp[0]
            for s in sections
        ):
            raise ValueError("it is cut short")
        self._sections = {section.name: section for section in sections}
        executable = {
            index: section
            for index, section in enumerate(sections)
            if section["sh_flags"] & _EXECUTABLE and section["sh_type"] != "SHT_NOBITS"
        }
        self.code = sorted(
            Piece(s["sh_addr"], s.data()) for s in executable.values() if s["sh_size"]
        )
        if sections and not self.code:
            raise GuestprofError(
                f"{path} holds no code, so it cannot be matched with the guest's.",
                "Give the whole file that the linker wrote, not its debug half.",
            )
        spans = {i: range(s["sh_addr"], s["sh_addr"] + s["sh_size"]) for i, s in executable.items()}
        table = self._sections.get(".symtab") or self._sections.get(".dynsym")
        if table is not None and table["sh_link"] < len(sections):
            # On Arm, the low bit of a function's address only says that it is Thumb code.
            thumb_bit = int(self.machine == "EM_ARM")
            self.symbols = SymbolTable(
                table.data(), sections[table["sh_link"]].data(), self.bits, spans, thumb_bit
            )
        if table is None or not getattr(self, "symbols", None):
            raise GuestprofError(
                f"{path} has been stripped of its symbols.",
                "Give the file from before `strip`, or link without -s.",
            )
        notes = (s for s in sections if s["sh_type"] == "SHT_NOTE")
        found = ((s, note) for s in notes if (note := _build_id_note(s["sh_addr"], s.data())))
        section, note = next(found, (None, None))
        self.build_id = note.data[16:].hex() if note else None
        # Where the guest may hold the same note, which then settles whether this is its file.
        self.loaded_note = (
            note if section is not None and section["sh_flags"] & _ALLOCATED else None
        )

    @property
    def has_lines(self) -> bool:
        return ".debug_line" in self._sections or ".zdebug_line" in self._sections

    @property
    def size(self) -> int:
        return self._stamp[0]

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def was_overwritten(self) -> bool:
        return self._current_stamp() != self._stamp

    def piece_at(self, address: int) -> Piece | None:
        return next((piece for piece in self.code if piece.start <= address < piece.end), None)

    def code_in(self, start: int, end: int) -> list[Piece]:
        """The parts of a range that the file has code for."""
        return [
            Piece(
                max(start, piece.start), piece.data[max(start - piece.start, 0) : end - piece.start]
            )
            for piece in self.code
            if piece.start < end and start < piece.end
        ]

    def section(self, name: str) -> tuple[int, bytes] | None:
        section = self._sections.get(name)
        if section is None or section["sh_type"] == "SHT_NOBITS" or self.was_overwritten():
            return None
        try:
            return section["sh_addr"], section.data()
        except (ELFError, zlib.error):
            return None

    def rule_at(self, isa: InstructionSet, address: int) -> Rule | None:
        """From the first table that covers the address."""
        if isa not in self._tables:
            dwarf = [CfiTable(isa, name, self.section) for name in (".eh_frame", ".debug_frame")]
            self._tables[isa] = [*isa.own_tables(self.section), *dwarf]
        return next(filter(None, (table.rule_at(address) for table in self._tables[isa])), None)

    def close(self) -> None:
        self.file.close()


def _build_id_note(address: int, notes: bytes) -> Piece | None:
    at = 0
    while at + 16 <= len(notes):
        name_size, value_size, kind = struct.unpack_from("<III", notes, at)
        if kind == _BUILD_ID_NOTE and notes[at + 12 : at + 12 + name_size] == b"GNU\0":
            return Piece(address + at, notes[at : at + 16 + value_size])
        at += 12 + (name_size + 3 & -4) + (value_size + 3 & -4)
    return None
