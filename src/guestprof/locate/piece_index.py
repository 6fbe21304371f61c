"""An index of short pieces of many files, which says whose code some bytes may be."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from guestprof.binary.container import Container, Extent
from guestprof.machine import PAGE

# A column for each piece, sorted by hash: its hash, its file's number, and its offset in that file.
PieceIndex = NDArray[np.uint32]
HASH_ROW, FILE_ROW, OFFSET_ROW = 0, 1, 2

Offsets = NDArray[np.int64]

_PIECE = 16
# The distance between indexed pieces, such that a sample's window holds two. Modules and small
# programs have little code that is their own, so they are indexed more densely.
_GAP, _GAP_IN_MODULES = 128, 32
# A piece in more places than this is passed over if there are rarer ones, since start-up code is in
# every program.
_COMMON, _MOST_HITS = 32, 1 << 16


def _hashes(data: bytes, offsets: Offsets) -> tuple[NDArray[np.uint32], Offsets]:
    """Return the hashes and the offsets of those pieces at `offsets` that are not padding."""
    # The 64-bit word at each byte. A piece is two words.
    words = np.ndarray((max(len(data) - 7, 0),), "<u8", data, strides=(1,))
    offsets = offsets[words[offsets] != words[offsets + 8]]
    mixed = words[offsets] * np.uint64(0x9E37_79B9_7F4A_7C15)
    mixed = (mixed ^ mixed >> np.uint64(29) ^ words[offsets + 8]) * np.uint64(0xBF58_476D_1CE4_E5B9)
    return (mixed >> np.uint64(32)).astype(np.uint32), offsets


def _chosen(file: Container) -> Iterator[tuple[Extent, Offsets]]:
    """Yield each extent of a file that is indexed, with the offsets of its pieces."""
    extents, masks = file.extents(), dict(file.unpatched_masks())
    is_small = sum(each.size for each in extents if each.is_code) <= PAGE
    for extent in extents:
        if extent.address in masks:
            # In a module, take the first piece in each gap that loading leaves alone.
            patched = np.cumsum(np.frombuffer(b"\1" + masks[extent.address], np.uint8) == 0)
            offsets = np.flatnonzero(patched[_PIECE:] == patched[:-_PIECE])
            _, firsts = np.unique(offsets // _GAP_IN_MODULES, return_index=True)
            yield extent, offsets[firsts]
        elif extent.is_code:
            gap = _PIECE if is_small else _GAP
            yield extent, np.arange(-extent.address % gap, extent.size - _PIECE + 1, gap)
        elif file.is_linked:
            # While its libraries are being loaded, only a program's first page is in memory.
            size = min(extent.size, (extents[0].address | PAGE - 1) + 1 - extent.address)
            yield extent, np.arange(0, size - _PIECE + 1, 2 * _PIECE)


def pieces_of(file: Container, number: int) -> PieceIndex:
    """Return the unsorted pieces of a file, which the index will know by `number`."""
    parts = []
    for extent, offsets in _chosen(file):
        if len(offsets) and extent.offset + extent.size < 1 << 32:
            hashes, offsets = _hashes(file.read(extent.offset, extent.size), offsets)
            rows = hashes, np.full_like(hashes, number), (offsets + extent.offset).astype(np.uint32)
            parts.append(np.stack(rows))
    return _side_by_side(parts)


def _side_by_side(parts: list[PieceIndex]) -> PieceIndex:
    return np.concatenate([np.zeros((3, 0), np.uint32), *parts], axis=1)


def index_of(parts: list[PieceIndex]) -> PieceIndex:
    """Join the pieces of several files into one sorted index."""
    pieces = _side_by_side(parts)
    return pieces.take(np.argsort(pieces[HASH_ROW]), axis=1)


def look_up(index: PieceIndex, data: bytes) -> list[tuple[int, int, int]]:
    """Return (file, offset in it, offset in `data`) for each way that `data` may lie in a file."""
    hashes, offsets = _hashes(data, np.arange(max(len(data) - _PIECE + 1, 0)))
    starts = np.searchsorted(index[HASH_ROW], hashes, "left")
    counts = np.searchsorted(index[HASH_ROW], hashes, "right") - starts
    if not counts.any():
        return []
    counts[counts > max(_COMMON, counts[counts > 0].min())] = 0
    counts[np.cumsum(counts) > _MOST_HITS] = 0
    found = {}
    for at in np.flatnonzero(counts).tolist():
        start, within = int(starts[at]), int(offsets[at])
        for file, offset in index[FILE_ROW : OFFSET_ROW + 1, start : start + counts[at]].T.tolist():
            found[file, offset - within] = file, offset, within
    return list(found.values())
