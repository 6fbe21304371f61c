"""All the files that the guest's code may come from: those given, and those in a sysroot."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.locate import piece_index
from guestprof.locate.sysroot import IndexedFile, SysrootIndex
from guestprof.machine import PAGE

_MOST_REMEMBERED = 2048


class Catalog:
    def __init__(
        self, given: Sequence[Image], sysroot: SysrootIndex | None, machines: Collection[str]
    ) -> None:
        self.has_sysroot = sysroot is not None
        self._sysroot, self._machines = sysroot, machines
        self._given = {IndexedFile.of(each.main): each for each in given if each.code}
        self._opened: dict[IndexedFile, Image | None] = {}
        self._differences: dict[tuple[IndexedFile, IndexedFile], list[int]] = {}
        # Every process brings the same pages of the same libraries.
        self.sources_of = lru_cache(_MOST_REMEMBERED)(self._sources_of)
        self.has_at = lru_cache(_MOST_REMEMBERED)(self._has_at)

    @cached_property
    def _shelves(self) -> list[SysrootIndex]:
        parts = []
        for number, image in enumerate(self._given.values()):
            with suppress(OSError, ValueError):  # It is being rebuilt.
                parts.append(piece_index.pieces_of(image.main, number))
        given = SysrootIndex(list(self._given), piece_index.index_of(parts))
        return [given, self._sysroot] if self._sysroot else [given]

    def suggest(self, data: bytes) -> list[tuple[IndexedFile, int]]:
        """Files that have a piece of `data`, each with the link address that `data` would have."""
        found: dict[tuple[IndexedFile, int], None] = {}
        for listings, index in self._shelves:
            for number, offset, within in piece_index.look_up(index, data):
                listing = listings[number] if number < len(listings) else None
                if listing and listing.machine in self._machines:
                    for extent in listing.extents:
                        if 0 <= offset - extent.offset < extent.size:
                            found[listing, extent.address + offset - extent.offset - within] = None
        return list(found)

    def _sources_of(self, data: bytes, within_page: int) -> list[tuple[IndexedFile, int]]:
        """Those suggestions that hold exactly, as they do for programs, which nothing patches."""
        return [
            (listing, address)
            for listing, address in self.suggest(data)
            if listing.is_linked and address % PAGE == within_page
            if self.has_at(listing, address, data)
        ]

    def _has_at(self, listing: IndexedFile, address: int, data: bytes) -> bool:
        """Whether `data` is what the file has at a link address, wherever it has anything."""
        return all(
            content and data.startswith(content, start - address)
            for start, content in self._content(listing, address, address + len(data))
        )

    def _content(self, listing: IndexedFile, start: int, end: int) -> Iterator[tuple[int, bytes]]:
        image = self._given.get(listing) or self._opened.get(listing)
        for address, size, offset, _ in listing.extents:
            first, last = max(start, address), min(end, address + size)
            if first < last:
                place, content = (offset + first - address, last - first), b""
                with suppress(OSError, ValueError):
                    content = image.main.read(*place) if image else _read(listing, *place)
                yield first, content

    def differences(self, one: IndexedFile, other: IndexedFile) -> list[int]:
        """The pages in which two files' code and constants differ."""
        if (one, other) not in self._differences:
            extents = one.extents + other.extents
            pages = {at for a, size, *_ in extents for at in range(a & -PAGE, a + size, PAGE)}
            self._differences[one, other] = [
                page
                for page in sorted(pages)
                if list(self._content(one, page, page + PAGE))
                != list(self._content(other, page, page + PAGE))
            ]
        return self._differences[one, other]

    def is_given(self, listing: IndexedFile) -> bool:
        return listing in self._given

    def image(self, listing: IndexedFile) -> Image | None:
        if listing not in self._given and listing not in self._opened:
            self._opened[listing] = None
            with suppress(GuestprofError):
                self._opened[listing] = Image(listing.path, needs_symbols=False)
        return self._given.get(listing) or self._opened[listing]

    def close(self) -> None:
        for image in filter(None, self._opened.values()):
            image.close()


def _read(listing: IndexedFile, offset: int, size: int) -> bytes:
    with open(listing.name, "rb", buffering=0) as file:
        file.seek(offset)
        content = file.read(size)
    return content if len(content) == size else b""
