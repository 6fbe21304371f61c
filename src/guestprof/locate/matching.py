"""Comparing the guest's code with a file's, allowing for kernels that patch and relocate it.

Throughout, `live` is bytes that were read from the guest.
"""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.binary.container import BUILD_ID_HEADER
from guestprof.binary.image import Image
from guestprof.locate.needles import NEEDLE, find_needle
from guestprof.machine import PAGE, Read

# The share of equal bytes from which two pieces of code count as the same. Unrelated code agrees in
# about a tenth of its bytes, and patched code in over nine tenths.
ALIKE = 0.6

# To find a bias, a few short needles from the guest's code are looked for in the file.
_MOST_NEEDLES = 6
# To check a bias, probes from all over the file are read from the guest.
_PROBE, _MOST_PROBES = 1024, 24
_SHARE_OF_PROBES = 0.9
_SHARE_OF_PAGE, _LEAST_OF_PAGE = 0.97, 16
_SHARE_OF_FUNCTION = 0.75
# So many zeros in a row are a place that is filled in later: a variable, or a relocated address.
_BLANK = 4
_MOST_DIFFERING_PAGES = 16


class Verdict(Enum):
    """How a whole file compares with the guest's memory, at one bias."""

    SAME_BUILD = auto()
    ALIKE = auto()
    OTHER_BUILD = auto()
    UNLIKE = auto()
    # Too little is mapped, or the guest has gone.
    UNSEEN = auto()


class FileComparison(NamedTuple):
    """A verdict on a whole file at one bias, with the evidence for it."""

    verdict: Verdict
    # A clause for the debug log.
    reason: str
    # The share of the probes that were alike, or 1 if the build IDs settled it.
    strength: float = 1.0
    # The share of the bytes in those probes that are equal.
    share_of_bytes: float = 1.0

    @property
    def fits(self) -> bool:
        return self.verdict in (Verdict.SAME_BUILD, Verdict.ALIKE)


def agreement(image: Image, link_address: int, live: bytes) -> tuple[int, int]:
    """Return how many bytes equal the file's at a link address, and how many were compared.

    Padding that both have counts as neither, and nor does what is filled in later: the file's runs
    of zeros, and a module's relocations.
    """
    equal = compared = 0
    for start, data in image.code_in(link_address, link_address + len(live)):
        ours = np.frombuffer(data, np.uint8)
        same = ours == np.frombuffer(live, np.uint8, len(data), start - link_address)
        counts = np.ones(len(data), np.bool_)
        counts[1:] = ~(same[1:] & same[:-1] & (ours[1:] == ours[:-1]))
        counts &= ~_blanks(ours)
        if mask := image.unpatched_mask(start, len(data)):
            counts &= np.frombuffer(mask, np.bool_)
        equal += int(np.count_nonzero(same & counts))
        compared += int(np.count_nonzero(counts))
    return equal, compared


def _blanks(data: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return which bytes lie in a run of at least `_BLANK` zeros."""
    blanks = np.zeros(len(data), np.bool_)
    if len(data) >= _BLANK:
        starts = np.ndarray((len(data) - _BLANK + 1,), "<u4", data, strides=(1,)) == 0
        for offset in range(_BLANK):
            blanks[offset : offset + len(starts)] |= starts
    return blanks


def is_blank_at(image: Image, link_address: int) -> bool:
    """Return whether the file has only zeros at a link address, where no instruction can start."""
    pieces = image.code_in(link_address, link_address + 2 * _BLANK)
    return bool(pieces) and pieces[0] == (link_address, bytes(2 * _BLANK))


def is_label_intact(image: Image, link_address: int, window_start: int, window: bytes) -> bool:
    """Return whether a window has the file's code from a bare label up to a link address.

    A label has no size, so what follows that code may be data, which the guest has changed.
    """
    label = image.symbols.at(link_address)
    if label is None or label.is_function:
        return False
    start = max(label.start, window_start)
    live = window[start - window_start : max(link_address + 2, start + 8) - window_start]
    equal, compared = agreement(image, start, live)
    return equal == compared >= _BLANK


def differing_pages(one: Image, one_bias: int, other: Image, other_bias: int) -> list[int]:
    """Return the run addresses of the first few pages in which two placed files' code differs."""

    def content(image: Image, bias: int, page: int) -> list[bytes]:
        return [each.data for each in image.code_in(page - bias, page - bias + PAGE)]

    pages = (
        page
        for piece in one.code
        for page in range((piece.start + one_bias) & -PAGE, piece.end + one_bias, PAGE)
        if content(one, one_bias, page) != content(other, other_bias, page)
    )
    return list(islice(pages, _MOST_DIFFERING_PAGES))


def likeness(image: Image, link_address: int, live: bytes) -> float:
    """Return the share of the compared bytes that are equal, or 0 if none could be compared."""
    equal, compared = agreement(image, link_address, live)
    return equal / compared if compared else 0.0


def candidate_biases(image: Image, address: int, live: bytes) -> Iterator[int]:
    """Yield the biases at which the file has code like `live`, which runs at `address`.

    Zero is tried first. Each further bias may cost a search of the whole file.
    """
    tried = set()
    for bias in chain([0], _biases_of_needles(image, address, live)):
        if bias not in tried and likeness(image, address - bias, live) >= ALIKE:
            yield bias
        tried.add(bias)


def _biases_of_needles(image: Image, address: int, live: bytes) -> Iterator[int]:
    """Yield the bias for each place where the file has one of a few short pieces of `live`."""
    starts = range(0, len(live) - NEEDLE + 1, NEEDLE)
    offsets = [at for at in starts if _is_varied(live[at : at + NEEDLE])]
    for at in offsets[:: len(offsets) // _MOST_NEEDLES + 1]:
        for start, data in image.code:
            for hit in find_needle(data, live[at : at + NEEDLE]):
                yield address + at - start - hit


def _is_varied(needle: bytes) -> bool:
    return len(set(needle)) > NEEDLE // 2


def compare_build_ids(image: Image, bias: int, read: Read) -> FileComparison | None:
    """Compare the file's build ID with the guest's, or return None if the guest shows none.

    The guest's has to be in memory at the place that the file gives for its own.
    """
    if not (note := image.loaded_note):
        return None
    live = read(note.start + bias, len(note.data))
    if len(live) != len(note.data) or live[:BUILD_ID_HEADER] != note.data[:BUILD_ID_HEADER]:
        return None
    if live == note.data:
        return FileComparison(Verdict.SAME_BUILD, f"the guest has its build ID, {image.build_id}")
    return FileComparison(
        Verdict.OTHER_BUILD,
        f"the build ID differs (the file has {image.build_id}, "
        f"and the guest has {live[BUILD_ID_HEADER:].hex()})",
    )


def compare_file(image: Image, bias: int, read: Read) -> FileComparison:
    """Compare a whole file with the guest: by build ID if possible, or else by probes of code."""
    if by_build_id := compare_build_ids(image, bias, read):
        return by_build_id
    probes = [
        (at, min(_PROBE, piece.end - at))
        for piece in image.code
        for at in range(piece.start, piece.end, _PROBE)
        # A stack or a page table may have been put among the code.
        if not piece.data.startswith(bytes(min(_PROBE, piece.end - at)), at - piece.start)
    ]
    probes = probes[:: len(probes) // _MOST_PROBES + 1]
    # The sizes of the probes that could be read, and of those among them that are like the file.
    seen, alike = [], []
    all_equal = all_compared = 0
    for at, size in probes:
        live = read(at + bias, size)
        # Start-up code may have been unmapped or wiped.
        if len(set(live)) > 1:
            seen.append(size)
            equal, compared = agreement(image, at, live)
            if compared and equal >= ALIKE * compared:
                alike.append(size)
                all_equal, all_compared = all_equal + equal, all_compared + compared
    strength = len(alike) / max(len(probes), 1)
    tally = f"{len(alike)} of {len(seen)} pieces from all over its code match the guest's"
    if sum(alike) < _SHARE_OF_PROBES * sum(seen):
        reason = f"only {tally}, and {_SHARE_OF_PROBES:.0%} must"
        return FileComparison(Verdict.UNLIKE, reason, strength)
    if not seen or 2 * sum(seen) < sum(size for _, size in probes):
        reason = f"the guest has code for only {len(seen)} of {len(probes)} pieces of the file"
        return FileComparison(Verdict.UNSEEN, reason, strength)
    return FileComparison(Verdict.ALIKE, tally, strength, all_equal / all_compared)


def page_matches(image: Image, bias: int, page: int, live: bytes) -> bool:
    """Return whether a page is the file's. Alone, it has to be all but identical."""
    equal, compared = agreement(image, page - bias, live)
    return bias % PAGE == 0 and compared >= _LEAST_OF_PAGE and equal >= _SHARE_OF_PAGE * compared


def function_matches(image: Image, link_address: int, live: bytes) -> bool:
    """Return whether `live` is the file's code at that address, patched at most.

    It is not if it is more like code elsewhere in the file.
    """
    equal, compared = agreement(image, link_address, live)
    if equal == compared:
        return True
    if equal < _SHARE_OF_FUNCTION * compared:
        return False
    elsewhere = (bias for bias in candidate_biases(image, link_address, live) if bias)
    rivals = (agreement(image, link_address - bias, live) for bias in elsewhere)
    return all(total - same >= compared - equal for same, total in rivals if 2 * total > compared)
