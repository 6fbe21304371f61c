"""All the files that the guest's code may come from: those given, and those in a sysroot."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

import numpy as np

from guestprof.binary.image import Image
from guestprof.decisions import DecisionLog
from guestprof.errors import GuestprofError
from guestprof.locate import piece_index
from guestprof.locate.sysroot import IndexedFile, SysrootIndex
from guestprof.machine import PAGE

_MOST_REMEMBERED = 2048


class Catalog:
    """Says which files have some bytes, and opens a sysroot's files when they are needed.

    Only files for one of `machines`, as ELF spells them, are suggested.
    """

    def __init__(
        self, given: Sequence[Image], sysroot: SysrootIndex | None, machines: Collection[str]
    ) -> None:
        self.has_sysroot = sysroot is not None
        self._sysroot, self._machines = sysroot, machines
        self._given = {IndexedFile.of(each.main): each for each in given if each.code}
        # None stands for a file that could not be opened.
        self._opened: dict[IndexedFile, Image | None] = {}
        self._differences: dict[tuple[IndexedFile, IndexedFile], list[int]] = {}
        self._log = DecisionLog(__name__)
        # Every process brings the same pages of the same libraries.
        self.sources_of = lru_cache(_MOST_REMEMBERED)(self._sources_of)
        self.has_at = lru_cache(_MOST_REMEMBERED)(self._has_at)
        if sysroot and self._log.is_on:
            foreign = [f for f in sysroot.files if f and f.machine not in machines]
            if foreign:
                self._log.debug(
                    "%d files of the sysroot are for another CPU and go unused, such as %s (%s).",
                    len(foreign),
                    foreign[0].name,
                    foreign[0].machine.removeprefix("EM_"),
                )

    @cached_property
    def _indexes(self) -> list[SysrootIndex]:
        """The given files, indexed as a sysroot is, and then the sysroot."""
        parts = []
        for number, image in enumerate(self._given.values()):
            with suppress(OSError, ValueError):  # It is being rebuilt.
                parts.append(piece_index.pieces_of(image.main, number))
        given = SysrootIndex(list(self._given), piece_index.index_of(parts))
        return [given, self._sysroot] if self._sysroot else [given]

    def suggest(self, data: bytes) -> list[tuple[IndexedFile, int]]:
        """Return the files that have a piece of `data`, each with the link address of `data`."""
        found: dict[tuple[IndexedFile, int], None] = {}
        for files, pieces in self._indexes:
            for number, in_file, in_data in piece_index.look_up(pieces, data):
                file = files[number] if number < len(files) else None
                if file and file.machine in self._machines:
                    for extent in file.extents:
                        if 0 <= in_file - extent.offset < extent.size:
                            found[file, extent.address + in_file - extent.offset - in_data] = None
        return list(found)

    def _sources_of(self, data: bytes, within_page: int) -> list[tuple[IndexedFile, int]]:
        """Return the suggestions that hold exactly, as they do for programs, which nothing patches.

        `within_page` is the offset of `data` in its page, which loading does not change.
        """
        return [
            (file, address)
            for file, address in self.suggest(data)
            if file.is_linked and address % PAGE == within_page
            if self.has_at(file, address, data)
        ]

    def _has_at(self, file: IndexedFile, address: int, data: bytes) -> bool:
        """Return whether the file has `data` at a link address, wherever it has anything."""
        return all(
            content and data.startswith(content, start - address)
            for start, content in self._content(file, address, address + len(data))
        )

    def equal_bytes(self, file: IndexedFile, address: int, data: bytes) -> int:
        """Return how many bytes of `data` the file has at a link address, without opening it."""
        live = np.frombuffer(data, np.uint8)
        return sum(
            int(np.sum(np.frombuffer(content, np.uint8) == live[start - address :][: len(content)]))
            for start, content in self._content(file, address, address + len(data))
        )

    def _content(self, file: IndexedFile, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        """Yield (link address, bytes) for each part of a file in a range, empty if unreadable."""
        image = self._given.get(file) or self._opened.get(file)
        for extent in file.extents:
            first, last = max(start, extent.address), min(end, extent.address + extent.size)
            if first < last:
                offset, size, content = extent.offset + first - extent.address, last - first, b""
                with suppress(OSError, ValueError):
                    content = image.main.read(offset, size) if image else _read(file, offset, size)
                yield first, content

    def differences(self, one: IndexedFile, other: IndexedFile) -> list[int]:
        """Return the link addresses of the pages in which two files' code and constants differ."""
        if (one, other) not in self._differences:
            pages = {
                page
                for extent in one.extents + other.extents
                for page in range(extent.address & -PAGE, extent.address + extent.size, PAGE)
            }
            self._differences[one, other] = [
                page
                for page in sorted(pages)
                if list(self._content(one, page, page + PAGE))
                != list(self._content(other, page, page + PAGE))
            ]
        return self._differences[one, other]

    def is_given(self, file: IndexedFile) -> bool:
        return file in self._given

    def image(self, file: IndexedFile) -> Image | None:
        """Return the file opened, with or without symbols, or None if it cannot be opened."""
        if file not in self._given and file not in self._opened:
            try:
                self._opened[file] = Image(file.path, needs_symbols=False)
            except GuestprofError as error:
                self._opened[file] = None
                self._log.debug("A file of the sysroot is not used: %s", error.cause)
        return self._given.get(file) or self._opened[file]

    def close(self) -> None:
        """Close the files that were opened from the sysroot. The given ones stay open."""
        for image in filter(None, self._opened.values()):
            image.close()


def _read(file: IndexedFile, offset: int, size: int) -> bytes:
    """Read from a file that is not open. Return nothing if it is too short."""
    with open(file.name, "rb", buffering=0) as stream:
        stream.seek(offset)
        content = stream.read(size)
    return content if len(content) == size else b""
