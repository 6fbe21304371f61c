"""Finding short pieces of a guest's code, called needles, in a file's code."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

import numpy as np
from numpy.typing import NDArray

NEEDLE = 12
# A needle that occurs more often than this tells nothing.
MOST_HITS = 4
# The index has the word at every multiple of the stride, so any needle holds one that is in it.
_WORD, _STRIDE = 8, 4
# Making the index takes about as long as this many scans, and small code needs none.
_SCANS_BEFORE_INDEX, _LEAST_INDEXED = 40, 1 << 18
# The upper half of a word's product with this odd number is its hash.
_MIXER = 0x9E3779B97F4A7C15
_UPPER_HALF, _LOWER_HALF = 0xFFFFFFFF << 32, 0xFFFFFFFF


def find_needle(data: bytes, needle: bytes) -> list[int]:
    """Return the offsets of a needle in `data`, or none if it has more than `MOST_HITS`."""
    found = _haystack(data).find(needle) if len(data) >= _LEAST_INDEXED else _scan(data, needle)
    hits = sorted(islice(found, MOST_HITS + 1))
    return hits if len(hits) <= MOST_HITS else []


def _scan(data: bytes, needle: bytes) -> Iterator[int]:
    hit = -1
    while (hit := data.find(needle, hit + 1)) >= 0:
        yield hit


class _Haystack:
    """Large code, which gets an index once it has been searched often.

    That happens when every block of a boot is looked up, and many are of firmware.
    """

    def __init__(self, data: bytes) -> None:
        self._data, self._scans = data, 0
        # Each entry has a word's hash above its offset. They are sorted.
        self._entries: NDArray[np.uint64] | None = None

    def find(self, needle: bytes) -> Iterator[int]:
        self._scans += 1
        if self._scans <= _SCANS_BEFORE_INDEX:
            yield from _scan(self._data, needle)
            return
        if self._entries is None:
            self._entries = self._make_index()
        for shift in range(_STRIDE):
            key = int.from_bytes(needle[shift : shift + _WORD], "little") * _MIXER & _UPPER_HALF
            first, end = self._entries.searchsorted(np.array([key, key | _LOWER_HALF], np.uint64))
            for entry in self._entries[first:end].tolist():
                hit = (entry & _LOWER_HALF) - shift
                if hit >= 0 and self._data.startswith(needle, hit):
                    yield hit

    def _make_index(self) -> NDArray[np.uint64]:
        count = (len(self._data) - _WORD) // _STRIDE + 1
        words = np.ndarray((count,), "<u8", self._data, strides=(_STRIDE,))
        entries: NDArray[np.uint64] = words * np.uint64(_MIXER)
        entries &= np.uint64(_UPPER_HALF)
        entries |= np.arange(0, count * _STRIDE, _STRIDE, dtype=np.uint32)
        entries.sort()
        return entries


_haystack = lru_cache(8)(_Haystack)
