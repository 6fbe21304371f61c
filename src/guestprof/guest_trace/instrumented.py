"""What a file says of its spans: where the rings are, their shape, and each span's name.

All of it comes from the file. The guest may never have mapped these constants, or may be gone.
"""

import re
import struct
from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from elftools.elf.elffile import ELFFile

from guestprof.binary.image import Piece
from guestprof.binary.opening import reporting_damage
from guestprof.binary.variables import Variables
from guestprof.errors import GuestprofError
from guestprof.guest_trace.events import STORED
from guestprof.locate.given import GivenFile
from guestprof.profile.model import UNKNOWN, Frame

RING_HEADER = 64

_LAYOUT, _RINGS = "guestprof_layout", "guestprof_rings"
_SHAPE = struct.Struct("<4sIIIIIQ")
_VERSION = 1
_ALLOCATED = 2
_LONGEST_TEXT = 4096
_REBUILD = "Write guestprof.h again with `guestprof trace --header`, and rebuild."


class Clock(IntEnum):
    USERS_OWN = 0
    X86 = 1
    ARM = 2
    RISCV = 3


class Instrumented:
    """A file that was built with guestprof.h: where its rings lie, and what its sites are named."""

    def __init__(self, given: GivenFile, layout: int, rings: int, rings_size: int) -> None:
        self.given, self.name, self._layout = given, given.image.path.name, layout
        self.rings, self.word = rings, given.image.bits // 8
        with reporting_damage(given.image.path), given.image.path.open("rb") as file:
            loaded = [s for s in ELFFile(file).iter_sections() if s["sh_flags"] & _ALLOCATED]
            stored = (s for s in loaded if s["sh_type"] == "SHT_PROGBITS")
            self._pieces = [Piece(s["sh_addr"], s.data()) for s in stored]
            self._relocated = _relocated_words(loaded, self.word)
        shape = self._bytes(layout, _SHAPE.size).ljust(_SHAPE.size, b"\0")
        tag, version, self.cpus, self.events, _, clock, self.clock_hz = _SHAPE.unpack(shape)
        if not given.image.code:
            raise GuestprofError(
                f"{self.name} has debug information alone.", "Give the program too, with --elf."
            )
        if tag == b"span" and version > _VERSION:
            raise GuestprofError(
                f"{self.name} was built with a later guestprof.h.", "Upgrade guestprof."
            )
        self.ring_size = RING_HEADER + self.events * STORED.itemsize
        fits = self.events and self.cpus and rings_size == self.cpus * self.ring_size
        if tag != b"span" or not fits or clock > max(Clock):
            raise GuestprofError(f"{_LAYOUT} in {self.name} does not fit its rings.", _REBUILD)
        self.clock = Clock(clock)

    def frame(self, site: int) -> Frame:
        """Return the name, file and line of a site, which is a 32-bit distance from the layout."""
        address = (self._layout + site - (site >> 31 << 32)) % (1 << 8 * self.word)
        start = self._bytes(address, 8)
        if start[:4] != b"site":
            return Frame(UNKNOWN)
        name, file, signature = (self._text(address + 8 + n * self.word) for n in range(3))
        name = qualified_name(name, signature) if signature else name
        return Frame(name or UNKNOWN, file, int.from_bytes(start[4:], "little"), file)

    def _text(self, pointer: int) -> str:
        stored = int.from_bytes(self._bytes(pointer, self.word), "little")
        data = self._bytes(self._relocated.get(pointer, stored), _LONGEST_TEXT)
        return data.partition(b"\0")[0].decode(errors="replace")

    def _bytes(self, address: int, size: int) -> bytes:
        for piece in self._pieces:
            if piece.start <= address < piece.end:
                return piece.data[address - piece.start : address - piece.start + size]
        return b""


def _relocated_words(sections: list[Any], word: int) -> dict[int, int]:
    """Return the values of pointers that a movable file leaves for its loader to fill in."""
    words: dict[int, int] = {}
    for section in sections:
        if section["sh_type"] == "SHT_RELA":
            places, _, values = np.frombuffer(section.data(), f"<u{word}").reshape(-1, 3).T
            words.update(zip(places.tolist(), values.tolist(), strict=True))
    return words


def qualified_name(name: str, signature: str) -> str:
    """Return a C++ signature without its return type, as a sampled function is named."""
    bare = name if name.startswith("operator") else name.partition("<")[0]
    places = [each.start() for each in re.finditer(rf"(?<![\w~]){re.escape(bare)}[(<]", signature)]
    # A template's name may come earlier too, in its return type.
    called = [at for at in places if signature[at + len(bare)] == "("]
    depth, start = 0, (called or places[-1:] or [0])[0]
    while start and (depth or signature[start - 1] not in " *&"):
        start -= 1
        depth += (signature[start] in ")>}") - (signature[start] in "(<{")
    return signature[start:]


def _instrumented(given: GivenFile) -> Instrumented | None:
    found = {each.name: each for each in Variables(given.image) if each.name in (_LAYOUT, _RINGS)}
    if len(found) < 2:
        return None
    return Instrumented(given, found[_LAYOUT].address, found[_RINGS].address, found[_RINGS].size)


def find_instrumented(files: Sequence[GivenFile]) -> Instrumented:
    """Return the one file that has rings. Raises if there is none, or more than one."""
    if not files:
        raise GuestprofError(
            "Spans are found by the guest's ELF file, and there is none.", "Give it with --elf."
        )
    found = list(filter(None, map(_instrumented, files)))
    if not found:
        raise GuestprofError(
            f"There are no span rings in {' or '.join(each.image.path.name for each in files)}.",
            "Build with -DGUESTPROF_ENABLED=1, and define GUESTPROF_IMPLEMENTATION before "
            "including guestprof.h in one source file.",
        )
    if len(found) > 1:
        raise GuestprofError(
            f"{found[0].name} and {found[1].name} both have span rings.", "Trace one at a time."
        )
    return found[0]
