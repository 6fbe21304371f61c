"""The programs, libraries and modules in a copy of the guest's files, indexed once."""

import hashlib
import json
import mmap
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from guestprof.binary.container import Container, Extent
from guestprof.binary.opening import open_container, reporting_damage
from guestprof.decisions import DecisionLog
from guestprof.errors import GuestprofError
from guestprof.files import cache_directory, replace_file, trim_cache
from guestprof.locate.piece_index import FILE_ROW, PieceIndex, index_of, pieces_of

# Raise it when the choice of pieces or the fields of IndexedFile change.
_VERSION = 1
# A cache file has the size and the checksum of a JSON text, that text, and the index of pieces.
_HEAD = struct.Struct("<QQ")

# Hears how many files have been read, and how many have to be read in all.
Progress = Callable[[int, int], None]

# A file's path, size, mtime and ctime, which show whether it has changed.
_Stamp = tuple[str, int, int, int]


@dataclass(eq=False)
class IndexedFile:
    """What is known of a file without opening it. Most fields are those of its `Container`."""

    # Its absolute path.
    name: str
    machine: str
    is_linked: bool
    is_movable: bool
    is_library: bool
    # One point for lines and one for a full symbol table, to choose between copies of a program.
    detail: int
    # Its extents as the cache stores them. Few files ever need them as `Extent`s.
    extent_rows: list[list[int]]

    @classmethod
    def of(cls, file: Container) -> "IndexedFile":
        return cls(
            name=str(file.path),
            machine=file.machine,
            is_linked=file.is_linked,
            is_movable=file.is_movable,
            is_library=file.is_library,
            detail=int(file.has_lines) + int(file.has_section(".symtab")),
            extent_rows=list(map(list, file.extents())),
        )

    @cached_property
    def path(self) -> Path:
        return Path(self.name)

    @cached_property
    def extents(self) -> list[Extent]:
        return [
            Extent(address, size, offset, bool(is_code))
            for address, size, offset, is_code in self.extent_rows
        ]

    def has_code_in(self, start: int, size: int = 1) -> bool:
        """Return whether any of `size` bytes from a link address is code."""
        return any(
            each.is_code and each.address < start + size and start < each.address + each.size
            for each in self.extents
        )


class SysrootIndex(NamedTuple):
    """The files of a sysroot, and an index of pieces of their content."""

    # `pieces` numbers files by their place here. None stands for a file of no use.
    files: list[IndexedFile | None]
    pieces: PieceIndex


def open_sysroot(folder: Path, progress: Progress) -> SysrootIndex:
    """Return the index of a folder. Only files that have changed since the last time are read."""
    folder, log = folder.resolve(), DecisionLog(__name__, most=12)
    key = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    cache = cache_directory("sysroots") / f"{key}-{_VERSION}"
    stamps = sorted(_stamps(str(folder)))
    old_stamps, index = _load(cache)
    if stamps == old_stamps:
        log.debug("Nothing in %s has changed since it was indexed in %s.", folder, cache)
    else:
        index = _updated(index, old_stamps, stamps, progress, log)
        with suppress(OSError, GuestprofError):  # Without a cache we are only slower.
            _store(cache, stamps, index)
    usable = len(index.files) - index.files.count(None)
    log.debug(
        "The sysroot %s has %d programs, libraries and modules among %d files. Symbolic links "
        "are not followed.",
        folder,
        usable,
        len(stamps),
    )
    if not usable:
        raise GuestprofError(
            f"{folder} holds no program, library or module that can be read.",
            "Give --sysroot the folder that the guest's image is made from.",
        )
    return index


def _stamps(folder: str) -> Iterator[_Stamp]:
    """Yield the stamp of each regular file below a folder.

    Links are not followed: they lead to a file that is listed anyway, or out of the sysroot.
    """
    folders = [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    elif entry.is_file(follow_symlinks=False):
                        # Reproducible builds give every file one mtime, so the ctime counts too.
                        about = entry.stat()
                        yield entry.path, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def _updated(
    old: SysrootIndex,
    old_stamps: list[_Stamp],
    stamps: list[_Stamp],
    progress: Progress,
    log: DecisionLog,
) -> SysrootIndex:
    """Return an index of the files in `stamps`, reading only those that `old` does not have."""
    old_numbers = {stamp: number for number, stamp in enumerate(old_stamps)}
    files: list[IndexedFile | None] = [None] * len(stamps)
    # Each old file's new number, or -1. The extra entry is for the numbers of a damaged cache.
    new_numbers = np.full(len(old_stamps) + 1, -1)
    changed = []
    for number, stamp in enumerate(stamps):
        if (was := old_numbers.get(stamp)) is None:
            changed.append(number)
        else:
            files[number], new_numbers[was] = old.files[was], number
    renumbered = new_numbers[np.minimum(old.pieces[FILE_ROW], len(old_stamps))]
    kept = old.pieces[:, renumbered >= 0]
    kept[FILE_ROW] = renumbered[renumbered >= 0]
    parts = [kept]
    log.debug("%d files of the sysroot are new or have changed, and are read.", len(changed))
    for done, number in enumerate(changed):
        progress(done, len(changed))
        name, *_ = stamps[number]
        try:
            with closing(open_container(Path(name))) as container, reporting_damage(Path(name)):
                if container.has_code:
                    file = IndexedFile.of(container)
                    parts.append(pieces_of(container, number))
                    files[number] = file
        except GuestprofError as error:
            # Most files of a sysroot are plainly not programs, which is not worth a line.
            if error.__cause__:
                log.debug("A file of the sysroot is left out: %s", error.cause)
    index = SysrootIndex(files, index_of(parts))
    if changed:
        progress(len(changed), len(changed))
    return index


def _load(cache: Path) -> tuple[list[_Stamp], SysrootIndex]:
    """Return the stamps and the index in a cache file, or empty ones if it cannot be used.

    The pieces have no checksum. They only make suggestions, so damage cannot lead to a wrong name.
    """
    with suppress(OSError, ValueError, TypeError, struct.error), cache.open("rb") as file:
        view = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        size, checksum = _HEAD.unpack_from(view)
        if zlib.crc32(text := view[_HEAD.size : _HEAD.size + size]) == checksum:
            stamps, rows, count = json.loads(text)
            pieces = np.frombuffer(view, np.uint32, offset=_HEAD.size + size).reshape(3, count)
            with suppress(OSError):
                cache.touch()
            files = [row and IndexedFile(*row) for row in rows]
            return list(map(tuple, stamps)), SysrootIndex(files, pieces)
    return [], SysrootIndex([], index_of([]))


def _store(cache: Path, stamps: list[_Stamp], index: SysrootIndex) -> None:
    names = [field.name for field in fields(IndexedFile)]
    rows = [file and [getattr(file, name) for name in names] for file in index.files]
    text = json.dumps([stamps, rows, index.pieces.shape[1]], separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)  # The pieces are mapped, so they have to be aligned.
    cache.parent.mkdir(parents=True, exist_ok=True)
    replace_file(cache, _HEAD.pack(len(text), zlib.crc32(text)) + text + index.pieces.tobytes())
    trim_cache(cache.parent)
