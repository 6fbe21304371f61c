"""Comparing the guest's code with a file's, allowing for kernels that patch and relocate it."""

from collections.abc import Iterator
from enum import Enum, auto
from itertools import chain

import numpy as np

from guestprof.binary.image import Image
from guestprof.machine import PAGE, Read

# Unrelated code agrees in about a tenth of its bytes, and patched code in over nine tenths.
ALIKE = 0.6

_PIECE = 12
_MOST_PIECES = 6
_MOST_HITS = 4
_MOST_PROBES = 24
_PROBE = 1024


class Verdict(Enum):
    """How a whole file compares with the guest's memory, at one bias."""

    SAME_BUILD = auto()
    ALIKE = auto()
    OTHER_BUILD = auto()
    UNLIKE = auto()
    # Too little is mapped, or the guest has gone.
    UNSEEN = auto()


def agreement(image: Image, link_address: int, live: bytes) -> tuple[int, int]:
    """How many bytes are equal, and how many were compared. Shared padding counts as neither,
    and nor does what a module's loader fills in.
    """
    equal = compared = 0
    for start, data in image.code_in(link_address, link_address + len(live)):
        ours = np.frombuffer(data, np.uint8)
        same = ours == np.frombuffer(live, np.uint8, len(data), start - link_address)
        counts = np.ones(len(data), np.bool_)
        counts[1:] = ~(same[1:] & same[:-1] & (ours[1:] == ours[:-1]))
        if settled := image.settled_in(start, len(data)):
            counts &= np.frombuffer(settled, np.bool_)
        equal += int(np.count_nonzero(same & counts))
        compared += int(np.count_nonzero(counts))
    return equal, compared


def likeness(image: Image, link_address: int, live: bytes) -> float:
    equal, compared = agreement(image, link_address, live)
    return equal / compared if compared else 0.0


def candidate_biases(image: Image, address: int, live: bytes) -> Iterator[int]:
    """Biases at which the file has code like `live`. Each further one may cost a search."""
    tried = set()
    for bias in chain([0], _biases_of_pieces(image, address, live)):
        if bias not in tried and likeness(image, address - bias, live) >= ALIKE:
            yield bias
        tried.add(bias)


def _biases_of_pieces(image: Image, address: int, live: bytes) -> Iterator[int]:
    offsets = [at for at in range(0, len(live) - _PIECE + 1, _PIECE) if _is_telling(live, at)]
    for at in offsets[:: len(offsets) // _MOST_PIECES + 1]:
        for start, data in image.code:
            yield from (
                address + at - start - hit for hit in _find_all(data, live[at : at + _PIECE])
            )


def _is_telling(live: bytes, at: int) -> bool:
    return len(set(live[at : at + _PIECE])) > _PIECE // 2


def _find_all(data: bytes, piece: bytes) -> list[int]:
    """Nothing for a piece so common that it tells nothing."""
    hits: list[int] = []
    while (hit := data.find(piece, hits[-1] + 1 if hits else 0)) >= 0:
        if len(hits) == _MOST_HITS:
            return []
        hits.append(hit)
    return hits


def compare_build_ids(image: Image, bias: int, read: Read) -> Verdict | None:
    """None unless the guest has one in memory, where the file says."""
    if note := image.loaded_note:
        live = read(note.start + bias, len(note.data))
        if len(live) == len(note.data) and live[:16] == note.data[:16]:
            return Verdict.SAME_BUILD if live == note.data else Verdict.OTHER_BUILD
    return None


def compare_whole(image: Image, bias: int, read: Read) -> Verdict:
    """By build ID if the guest has it in memory, and otherwise by pieces from all over the code."""
    if verdict := compare_build_ids(image, bias, read):
        return verdict
    probes = [
        (at, min(_PROBE, piece.end - at))
        for piece in image.code
        for at in range(piece.start, piece.end, _PROBE)
    ]
    probes = probes[:: len(probes) // _MOST_PROBES + 1]
    alike = seen = 0
    for at, size in probes:
        live = read(at + bias, size)
        # Start-up code may have been unmapped or wiped.
        if len(set(live)) > 1:
            seen += size
            alike += size * (likeness(image, at, live) >= ALIKE)
    if seen and alike < 0.9 * seen:
        return Verdict.UNLIKE
    return Verdict.ALIKE if 2 * seen >= sum(size for _, size in probes) else Verdict.UNSEEN


def page_matches(image: Image, bias: int, page: int, live: bytes) -> bool:
    """For a page mapped by itself, which has to be all but identical."""
    equal, compared = agreement(image, page - bias, live)
    return bias % PAGE == 0 and compared >= 16 and equal >= 0.97 * compared


def function_matches(image: Image, link_address: int, live: bytes) -> bool:
    """Whether `live` is the file's code at that address, patched at most, and not a look-alike."""
    equal, compared = agreement(image, link_address, live)
    if equal == compared:
        return True
    if equal < 0.75 * compared:
        return False
    elsewhere = (bias for bias in candidate_biases(image, link_address, live) if bias)
    rivals = (agreement(image, link_address - bias, live) for bias in elsewhere)
    return all(total - same >= compared - equal for same, total in rivals if 2 * total > compared)
