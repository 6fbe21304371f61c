"""Source lines and inlined frames, from an index of the file's DWARF that is kept between runs."""

import hashlib
import logging
import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import cast

from symbolic._lowlevel import ffi
from symbolic.debuginfo import Archive
from symbolic.exceptions import SymbolicError
from symbolic.symcache import SYMCACHE_LATEST_VERSION, SymCache

from guestprof.binary.dwarf import as_elf
from guestprof.binary.elf import Elf
from guestprof.binary.image import Image
from guestprof.binary.source_line import SourceLine
from guestprof.errors import GuestprofError
from guestprof.files import cache_directory, replace_file, trim_cache

# An index holds 32-bit offsets from one base.
_REACH = 0xFFFF_FFFF
_SLOW_TO_INDEX = 64 << 20
_DIGEST_SIZE = hashlib.sha256().digest_size

# The parts of an ELF file that `_build_index` rewrites.
_EI_CLASS, _ELFCLASS64 = 4, 2
_E_TYPE_AT, _ET_REL = 16, 1
_PT_LOAD = 1
# By whether the file has 64 bits: a word's format, and the offsets of e_phoff and of p_vaddr.
_SEGMENT_LAYOUT = {True: ("<Q", 32, 16), False: ("<I", 28, 8)}

_logger = logging.getLogger(__name__)


class LineTable:
    """The lines of one file. Its indexes are loaded or built on first use, or by `prepare`."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._on_wait: Callable[[], None] = lambda: None
        self._indexes: dict[int, SymCache | None] = {}
        self.has_failed = False
        # A higher-half kernel with low boot code needs more than one index.
        self._bases: list[int] = []
        for code in image.code_ranges:
            if not self._bases or code.stop - self._bases[-1] > _REACH:
                self._bases.append(code.start)

    def at(self, address: int) -> list[SourceLine]:
        """Return the frames at a link address, innermost first, or none if it has no line."""
        base = max((base for base in self._bases if base <= address), default=None)
        if base is None or not self._image.has_lines:
            return []
        index = self._index(base)
        found = index.lookup(address - base) if index else []  # type: ignore[no-untyped-call]
        if not any(each.full_path for each in found):
            return []
        return [SourceLine(each.symbol, each.full_path or "", each.line) for each in found]

    def prepare(self, on_wait: Callable[[], None]) -> None:
        """Load or build every index. `on_wait` is called before a build that will take a while."""
        self._on_wait = on_wait
        for base in self._bases if self._image.has_lines else ():
            self._index(base)

    def _index(self, base: int) -> SymCache | None:
        if base not in self._indexes:
            self._indexes[base] = self._open_index(base)
        return self._indexes[base]

    def _open_index(self, base: int) -> SymCache | None:
        """Load the index for a base from the cache, or else build it and store it there."""
        name = self._image.debug.path.name
        if self._image.was_overwritten():
            _logger.debug("The lines of %s are not read, as it has been overwritten.", name)
            return None
        path = cache_directory("lines") / f"{self._identity()}-{base:x}-{SYMCACHE_LATEST_VERSION}"
        if index := _load(path):
            _logger.debug("The lines of %s come from the index %s.", name, path)
            return index
        if self._image.debug.size > _SLOW_TO_INDEX:
            self._on_wait()
        try:
            index = self._build_index(base)
        except SymbolicError as error:
            _logger.debug("The lines of %s cannot be indexed: %s", name, error)
            self.has_failed = True
            return None
        _logger.debug("Indexed the lines of %s, for %s.", name, path)
        with suppress(OSError, GuestprofError):  # Without a cache we are only slower.
            _store(path, index)
        return index

    def _identity(self) -> str:
        """Return a name for the cache that changes whenever the debug information does."""
        source = self._image.debug
        if source.build_id:
            # A copy with less debug information keeps its build ID.
            return f"{source.build_id[:64]}-{source.size}"
        source.file.seek(0)
        return hashlib.file_digest(cast(BufferedReader, source.file), "sha256").hexdigest()

    def _build_index(self, base: int) -> SymCache:
        """Index the lines from `base` on.

        symbolic takes its base from the first segment, and it drops code at address zero unless
        the file is relocatable. So it gets a private view of the file that says what we need.
        """
        source = self._image.debug
        view = (
            mmap.mmap(source.file.fileno(), 0, access=mmap.ACCESS_COPY)
            if isinstance(source, Elf) and source.is_linked
            else as_elf(source)
        )
        word, table_at, address_at = _SEGMENT_LAYOUT[view[_EI_CLASS] == _ELFCLASS64]
        (segment,) = struct.unpack_from(word, view, table_at)
        if 0 < segment < len(view) - 64:
            struct.pack_into("<I", view, segment, _PT_LOAD)
            struct.pack_into(word, view, segment + address_at, base)
        if base == 0:
            struct.pack_into("<H", view, _E_TYPE_AT, _ET_REL)
        archive = Archive.from_bytes(ffi.from_buffer("uint8_t[]", view))
        index: SymCache = next(archive.iter_objects()).make_symcache()
        return index


def _load(path: Path) -> SymCache | None:
    """Return a cached index if it is whole. Damage could give wrong lines, so it has a digest."""
    with suppress(OSError, SymbolicError):
        with path.open("rb") as file:
            digest, content = file.read(_DIGEST_SIZE), file.read()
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
