"""Opening a program's file, whichever format it has."""

import gzip
import lzma
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import zstandard
from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError

from guestprof.binary.container import Container
from guestprof.binary.elf import Elf
from guestprof.binary.module import Module
from guestprof.binary.pe import Pe, is_pe
from guestprof.binary.symbol_list import SymbolList
from guestprof.errors import GuestprofError

# What a file is, by the bytes at an offset, for an error that helps.
_OTHER_KINDS = (
    (0x202, b"HdrS", "a compressed Linux image; its symbols are in vmlinux"),
    (0x38, b"ARM\x64", "a Linux image; its symbols are in vmlinux"),
    (0x38, b"RSC\x05", "a Linux image; its symbols are in vmlinux"),
    (0x8001, b"CD001", "an ISO image"),
    (0, b"\x1f\x8b", "a gzip file"),
    (0, b"QFI\xfb", "a disk image"),
    (510, b"\x55\xaa", "a disk image"),
)
# What the libraries raise for a file that is damaged.
_DAMAGE = (
    *(ELFError, ConstructError, struct.error, ValueError, OverflowError, OSError, MemoryError),
    *(EOFError, lzma.LZMAError, zlib.error, zstandard.ZstdError),
)
_UNPACKERS: dict[str, Callable[[BinaryIO], Any]] = {
    ".xz": lzma.open,
    ".gz": gzip.open,
    ".zst": zstandard.open,
}
_LARGEST_MODULE = 1 << 30
# Enough of a file to hold each of the marks above.
_HEAD_SIZE = max(at + len(magic) for at, magic, _ in _OTHER_KINDS)
# The offset of e_type in an ELF file, and its value in a little-endian relocatable one.
_E_TYPE_AT, _ET_REL = 16, b"\1\0"


def is_module(path: Path) -> bool:
    """Return whether a file is named as a Linux module is, packed or not."""
    return (path.with_suffix("") if path.suffix in _UNPACKERS else path).suffix == ".ko"


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn the errors of reading a damaged file into a GuestprofError that names it."""
    try:
        yield
    except _DAMAGE as error:
        raise GuestprofError(f"{path} is damaged ({error}).", "Build or copy it again.") from error


def open_container(path: Path, *, is_list: bool = False) -> Container:
    """Open an ELF file, a module or a PE image, or with `is_list` a list of symbols."""
    with ExitStack() as on_failure:
        try:
            file: BinaryIO = on_failure.enter_context(path.open("rb"))
        except OSError as error:
            raise GuestprofError(
                f"Cannot read {path}: {error.strerror}.",
                "Give a list of symbols with --symbols."
                if is_list
                else "Give the kernel's ELF file with --elf.",
            ) from error
        with reporting_damage(path):
            if is_module(path) and path.suffix in _UNPACKERS:
                with file as packed:
                    file = on_failure.enter_context(tempfile.TemporaryFile())
                    file.write(_UNPACKERS[path.suffix](packed).read(_LARGEST_MODULE))
                    file.seek(0)
            reader = SymbolList if is_list else _format_of(path, file.read(_HEAD_SIZE))
            container = reader(path, file)
        on_failure.pop_all()
    return container


def _format_of(path: Path, head: bytes) -> type[Elf | Pe]:
    """Return the class that reads a file which starts with `head`, or raise what the file is."""
    if head.startswith(b"\x7fELF"):
        # A module's debug half is named after its build ID.
        is_loadable = is_module(path) or path.suffix == ".debug"
        return Module if is_loadable and head.startswith(_ET_REL, _E_TYPE_AT) else Elf
    kinds = (kind for at, magic, kind in _OTHER_KINDS if head.startswith(magic, at))
    kind = next(kinds, None if head else "empty")
    if not kind and is_pe(head):
        return Pe
    remedy = "Give the file that the linker wrote, before any objcopy or packing."
    if head and head.isascii() and b"\0" not in head:
        remedy += " A list of symbols goes with --symbols."
    if kind:
        raise GuestprofError(f"{path} is not an ELF file: it is {kind}.", remedy)
    raise GuestprofError(f"{path} is not an ELF file or a PE image.", remedy)
