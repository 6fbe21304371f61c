"""Finding a kernel's ELF file by its bytes, beside the guest's images or in its build folder."""

import os
import time
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path

from guestprof.binary.image import Image
from guestprof.binary.opening import open_container, reporting_damage
from guestprof.decisions import DecisionLog
from guestprof.errors import GuestprofError
from guestprof.locate import matching, piece_index
from guestprof.locate.boot import is_same_file, takes_place_of
from guestprof.locate.catalog import Catalog
from guestprof.locate.matching import Verdict
from guestprof.locate.placement import Placement
from guestprof.locate.sysroot import IndexedFile, SysrootIndex
from guestprof.machine import CODE_WINDOW, PAGE, Read

# The time for listing folders, and for reading the files that were found, in seconds of this
# thread's CPU time. A slow disk or a busy host may stretch each by the factor.
_LISTING_S, _READING_S, _STRETCH = 0.5, 1.0, 5
_MOST_CODE = 256 << 20
# Opening a file with its symbols is slow, so only the most promising are.
_MOST_PER_SEARCH, _MOST_OPENED = 4, 24
# Nobody has vouched for such a file, so more of its bytes have to match than of a given one's.
_SHARE_OF_BYTES = 0.85
# The start of a little-endian ELF file, and the values of e_type for one that has been linked.
_MAGICS, _E_TYPE_AT, _LINKED = (b"\x7fELF\1\1", b"\x7fELF\2\1"), 16, (b"\2\0", b"\3\0")


class _Allowance:
    """A limit on the time that some work may take, from now on."""

    def __init__(self, seconds: float) -> None:
        self._cpu_end = time.thread_time() + seconds
        self._end = time.monotonic() + _STRETCH * seconds

    @property
    def is_spent(self) -> bool:
        return time.thread_time() > self._cpu_end or time.monotonic() > self._end


class NearbyFiles:
    """The ELF files in some folders and below them. Nothing is read before it is needed.

    `known` are the files in use, which are passed over. So is any other build of one in `given`.
    """

    def __init__(
        self,
        folders: Sequence[Path],
        machines: Collection[str],
        known: Sequence[Image],
        given: Sequence[Image],
    ) -> None:
        self._folders, self._machines = folders, machines
        self._known, self._given = known, given
        self._opened: set[IndexedFile] = set()
        self._log = DecisionLog(__name__)

    def prepare(self) -> int:
        """Read the folders ahead of the first search, and return how many files may be of use."""
        return len(self._index.files)

    @cached_property
    def _index(self) -> SysrootIndex:
        paths = list(self._list(_Allowance(_LISTING_S)))
        allowance, files, parts = _Allowance(_READING_S), list[IndexedFile | None](), []
        for done, path in enumerate(paths):
            if allowance.is_spent:
                self._log.debug("Time is up, with %d ELF files not read.", len(paths) - done)
                break
            if any(is_same_file(path, each.path) for each in self._known):
                continue
            with (
                suppress(GuestprofError),
                closing(open_container(path)) as file,
                reporting_damage(path),
            ):
                is_usable = file.machine in self._machines and file.has_code and file.is_linked
                if is_usable and sum(map(len, file.code_ranges)) <= _MOST_CODE:
                    indexed, pieces = IndexedFile.of(file), piece_index.pieces_of(file, len(files))
                    files.append(indexed)
                    parts.append(pieces)
        places = ", ".join(map(str, self._folders)) or "no folder"
        self._log.debug("Found %d other ELF file(s) for this CPU in %s.", len(files), places)
        return SysrootIndex(files, piece_index.index_of(parts))

    @cached_property
    def _catalog(self) -> Catalog:
        return Catalog([], self._index, self._machines)

    def _list(self, allowance: _Allowance) -> Iterator[Path]:
        """Yield the linked ELF files, the nearest first, but none in a hidden or linked folder."""
        waiting = deque(dict.fromkeys(os.path.realpath(each) for each in self._folders))
        seen = set(waiting)
        while waiting:
            folder = waiting.popleft()
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if allowance.is_spent:
                        self._log.debug("Time is up, with %d folders not listed.", len(waiting) + 1)
                        return
                    with suppress(OSError):
                        if entry.is_file() and _is_linked_elf(entry.path):
                            yield Path(entry.path)
                        elif entry.path not in seen and _is_worth_entering(folder, entry):
                            seen.add(entry.path)
                            waiting.append(entry.path)

    def search(self, address: int, window: bytes, read: Read) -> Placement | None:
        """Return a placement of the file that has the code at `address`, and matches all over."""
        best = None
        for file, bias in self._likeliest(address, window, read):
            if file not in self._opened and len(self._opened) >= _MOST_OPENED:
                continue
            self._opened.add(file)
            image = self._catalog.image(file)
            placement = self._try(image, bias, read) if image else None
            if placement and (best is None or _is_better(placement, best, read)):
                best = placement
        return best

    def _likeliest(self, address: int, window: bytes, read: Read) -> list[tuple[IndexedFile, int]]:
        """Return the few files, each with a bias, that have most of the page of `address`."""
        if not self._index.files:
            return []
        start = address & -PAGE
        if not (live := read(start, PAGE)):
            start, live = address & -CODE_WINDOW, window
        scores = {
            (file, start - at): self._catalog.equal_bytes(file, at, live)
            for file, at in self._catalog.suggest(live)
            if file.has_code_in(at + address - start)
        }
        ranked = sorted(scores, key=lambda each: (-scores[each], -each[0].detail, each[0].name))
        return ranked[:_MOST_PER_SEARCH]

    def _try(self, image: Image, bias: int, read: Read) -> Placement | None:
        comparison = matching.compare_file(image, bias, read)
        reason = comparison.reason
        if not image.symbols:
            reason = "it has no symbols"
        elif other := next((each for each in self._given if takes_place_of(each, image)), None):
            reason = f"{other.path.name} was given in its place"
        elif comparison.fits and comparison.share_of_bytes < _SHARE_OF_BYTES:
            reason = f"only {comparison.share_of_bytes:.0%} of the compared bytes are the guest's"
        elif comparison.fits:
            self._log.debug("Bias %#x fits the nearby file %s: %s.", bias, image.path, reason)
            return Placement(image, bias, is_certain=comparison.verdict is Verdict.SAME_BUILD)
        self._log.debug("Refused bias %#x for the nearby file %s: %s.", bias, image.path, reason)
        return None

    def close(self) -> None:
        if "_catalog" in vars(self):
            self._catalog.close()


def _is_worth_entering(parent: str, entry: os.DirEntry[str]) -> bool:
    # The root is where a service starts, and is nobody's build folder.
    return parent != "/" and not entry.name.startswith(".") and entry.is_dir(follow_symlinks=False)


def _is_linked_elf(path: str) -> bool:
    with open(path, "rb", buffering=0) as file:
        head = file.read(_E_TYPE_AT + 2)
    return head.startswith(_MAGICS) and head[_E_TYPE_AT:] in _LINKED


def _is_better(one: Placement, other: Placement, read: Read) -> bool:
    """Return whether a placement is to be preferred to another that also fits.

    A folder often holds several builds of a kernel, so the guest is read where the two differ.
    """
    if one.is_certain != other.is_certain:
        return one.is_certain
    pages = matching.differing_pages(one.image, one.bias, other.image, other.bias)
    lives = [(page, read(page, PAGE)) for page in pages]

    def merit(placement: Placement) -> tuple[int, bool, float]:
        image = placement.image
        counts = [matching.agreement(image, page - placement.bias, live) for page, live in lives]
        differing = sum(compared - equal for equal, compared in counts)
        return -differing, image.has_lines, os.fstat(image.main.file.fileno()).st_mtime

    return merit(one) > merit(other)
