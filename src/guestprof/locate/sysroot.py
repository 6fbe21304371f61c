"""The programs, libraries and modules in a copy of the guest's files, indexed once."""

import hashlib
import json
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from guestprof.binary.container import Container, Extent
from guestprof.binary.opening import open_container, reporting_damage
from guestprof.errors import GuestprofError
from guestprof.files import cache_directory, replace_file, trim_cache
from guestprof.locate.piece_index import Index, index_of, pieces_of

# Raise it when the pieces or the listings change.
_VERSION = 1
# The size and the checksum of the listings, which the index follows.
_HEAD = struct.Struct("<QQ")

# Files done, and files to do.
Progress = Callable[[int, int], None]


@dataclass(eq=False)
class IndexedFile:
    """What is known of a file without opening it."""

    name: str
    machine: str
    is_linked: bool
    is_movable: bool
    is_library: bool
    # Of two copies of one program, the one with more tells more.
    detail: int
    rows: list[list[int]]

    @classmethod
    def of(cls, file: Container) -> "IndexedFile":
        detail = file.has_lines + file.has_section(".symtab")
        kind = file.is_linked, file.is_movable, file.is_library
        return cls(str(file.path), file.machine, *kind, detail, list(map(list, file.extents())))

    @cached_property
    def path(self) -> Path:
        return Path(self.name)

    @cached_property
    def extents(self) -> list[Extent]:
        return [Extent(at, size, offset, bool(is_code)) for at, size, offset, is_code in self.rows]

    def has_code_in(self, start: int, size: int = 1) -> bool:
        return any(
            each.is_code and each.address < start + size and start < each.address + each.size
            for each in self.extents
        )


class SysrootIndex(NamedTuple):
    """The index numbers files by their place in `listings`. None is a file of no use."""

    listings: list[IndexedFile | None]
    pieces: Index


def open_sysroot(folder: Path, progress: Progress) -> SysrootIndex:
    """Only files that have changed since the last time are read."""
    folder = folder.resolve()
    key = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    cache = cache_directory("sysroots") / f"{key}-{_VERSION}"
    stamps, (old_stamps, shelf) = sorted(_stamps(str(folder))), _load(cache)
    if stamps != old_stamps:
        shelf = _updated(shelf, old_stamps, stamps, progress)
        with suppress(OSError, GuestprofError):  # Without a cache we are only slower.
            _store(cache, stamps, shelf)
    if not any(shelf.listings):
        raise GuestprofError(
            f"{folder} holds no program, library or module that can be read.",
            "Give --sysroot the folder that the guest's image is made from.",
        )
    return shelf


def _stamps(folder: str) -> Iterator[list[Any]]:
    """Links are not followed: they lead to a file that is listed anyway, or out of the sysroot."""
    folders = [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        # Reproducible builds give every file one mtime.
                        about = entry.stat()
                        yield [entry.path, about.st_size, about.st_mtime_ns, about.st_ctime_ns]


def _updated(
    old: SysrootIndex, old_stamps: list[list[Any]], stamps: list[list[Any]], progress: Progress
) -> SysrootIndex:
    old_numbers = {tuple(stamp): number for number, stamp in enumerate(old_stamps)}
    listings: list[IndexedFile | None] = [None] * len(stamps)
    new_numbers, changed = np.full(len(old_stamps) + 1, -1), []
    for number, stamp in enumerate(stamps):
        if (was := old_numbers.get(tuple(stamp))) is None:
            changed.append(number)
        else:
            listings[number], new_numbers[was] = old.listings[was], number
    renumbered = new_numbers[np.minimum(old.pieces[1], len(old_stamps))]
    kept = old.pieces[:, renumbered >= 0]
    kept[1] = renumbered[renumbered >= 0]
    parts = [kept]
    for done, number in enumerate(changed):
        progress(done, len(changed))
        path = Path(stamps[number][0])
        with (
            suppress(GuestprofError),
            closing(open_container(path)) as file,
            reporting_damage(path),
        ):
            if file.has_code:
                listing = IndexedFile.of(file)
                parts.append(pieces_of(file, number))
                listings[number] = listing
    shelf = SysrootIndex(listings, index_of(parts))
    if changed:
        progress(len(changed), len(changed))
    return shelf


def _load(cache: Path) -> tuple[list[list[Any]], SysrootIndex]:
    """The index only makes suggestions, so damage to it cannot lead to a wrong name."""
    with suppress(OSError, ValueError, TypeError, struct.error), cache.open("rb") as file:
        view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        size, checksum = _HEAD.unpack_from(view)
        if zlib.crc32(text := view[_HEAD.size : _HEAD.size + size]) == checksum:
            stamps, rows, pieces = json.loads(text)
            index = np.frombuffer(view, np.uint32, offset=_HEAD.size + size).reshape(3, pieces)
            with suppress(OSError):
                cache.touch()
            return stamps, SysrootIndex([row and IndexedFile(*row) for row in rows], index)
    return [], SysrootIndex([], index_of([]))


def _store(cache: Path, stamps: list[list[Any]], shelf: SysrootIndex) -> None:
    rows = [each and list(vars(each).values()) for each in shelf.listings]
    text = json.dumps([stamps, rows, shelf.pieces.shape[1]], separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    cache.parent.mkdir(parents=True, exist_ok=True)
    replace_file(cache, _HEAD.pack(len(text), zlib.crc32(text)) + text + shelf.pieces.tobytes())
    trim_cache(cache.parent)
