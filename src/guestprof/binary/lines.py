"""Source lines and inlined frames, from an index of the file's DWARF that is kept between runs."""

import hashlib
import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from symbolic._lowlevel import ffi
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError
from symbolic.symcache import SYMCACHE_LATEST_VERSION, SymCache

from guestprof.binary.dwarf import as_elf
from guestprof.binary.elf import Elf
from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.files import cache_directory, replace_file, trim_cache

# An index holds 32-bit offsets from one base.
_REACH = 0xFFFF_FFFF
_SLOW_TO_INDEX = 64 << 20

_RELOCATABLE, _LOADED, _WIDE = 1, 1, 2


class SourceLine(NamedTuple):
    """`function` may still be mangled."""

    function: str
    file: str
    line: int


class LineTable:
    def __init__(self, image: Image) -> None:
        self._image = image
        self._on_wait: Callable[[], None] = lambda: None
        self._indexes: dict[int, SymCache | None] = {}
        # A higher-half kernel with low boot code needs more than one index.
        self._bases: list[int] = []
        for span in image.code_ranges:
            if not self._bases or span.stop - self._bases[-1] > _REACH:
                self._bases.append(span.start)

    def at(self, address: int) -> list[SourceLine]:
        """Innermost first. Empty where the file has no line."""
        base = max((base for base in self._bases if base <= address), default=None)
        if base is None or not self._image.has_lines:
            return []
        index = self._index(base)
        found = index.lookup(address - base) if index else []  # type: ignore[no-untyped-call]
        if not any(each.full_path for each in found):
            return []
        return [SourceLine(each.symbol, each.full_path or "", each.line) for each in found]

    def prepare(self, on_wait: Callable[[], None]) -> None:
        """`on_wait` is called before any index is built that will take a noticeable time."""
        self._on_wait = on_wait
        for base in self._bases if self._image.has_lines else ():
            self._index(base)

    def _index(self, base: int) -> SymCache | None:
        if base not in self._indexes:
            self._indexes[base] = self._open_index(base)
        return self._indexes[base]

    def _open_index(self, base: int) -> SymCache | None:
        if self._image.was_overwritten():
            return None
        path = cache_directory("lines") / f"{self._identity()}-{base:x}-{SYMCACHE_LATEST_VERSION}"
        if index := _load(path):
            return index
        if self._image.debug.size > _SLOW_TO_INDEX:
            self._on_wait()
        try:
            index = self._build_index(base)
        except SymbolicError:
            return None
        with suppress(OSError, GuestprofError):  # Without a cache we are only slower.
            _store(path, index)
        return index

    def _identity(self) -> str:
        source = self._image.debug
        if source.build_id:
            # A copy with less debug information keeps its build ID.
            return f"{source.build_id[:64]}-{source.size}"
        source.file.seek(0)
        digest = hashlib.sha256()
        while block := source.file.read(1 << 20):
            digest.update(block)
        return digest.hexdigest()

    def _build_index(self, base: int) -> SymCache:
        """symbolic takes its base from the first segment, and it drops code at address zero unless
        the file is relocatable. So it gets a private view of the file that says what we need.
        """
        source = self._image.debug
        view = (
            mmap.mmap(source.file.fileno(), 0, access=mmap.ACCESS_COPY)
            if isinstance(source, Elf) and source.is_linked
            else as_elf(source)
        )
        word, table_at, address_at = ("<Q", 32, 16) if view[4] == _WIDE else ("<I", 28, 8)
        (segment,) = struct.unpack_from(word, view, table_at)
        if 0 < segment < len(view) - 64:
            struct.pack_into("<I", view, segment, _LOADED)
            struct.pack_into(word, view, segment + address_at, base)
        if base == 0:
            struct.pack_into("<H", view, 16, _RELOCATABLE)
        archive = Archive.from_bytes(ffi.from_buffer("uint8_t[]", view))
        index: SymCache = next(archive.iter_objects()).make_symcache()
        return index


def _load(path: Path) -> SymCache | None:
    """A damaged index could give wrong lines, so each begins with its digest."""
    with suppress(OSError, SymbolicError):
        with path.open("rb") as file:
            digest, content = file.read(32), file.read()
        if digest == hashlib.sha256(content).digest():
            with suppress(OSError):
                path.touch()
            index: SymCache = SymCache.from_bytes(content)  # type: ignore[no-untyped-call]
            return index
    return None


def _store(path: Path, index: SymCache) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    content = index.open_stream().read()  # type: ignore[no-untyped-call]
    replace_file(path, hashlib.sha256(content).digest() + content)
    trim_cache(path.parent)
