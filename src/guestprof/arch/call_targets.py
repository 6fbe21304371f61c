"""Every address that a direct call anywhere in some code may lead to.

Each position at which an instruction could start is tried, so the result has some addresses too
many. That is harmless where it serves to show that nothing calls a function. numpy does the work,
since a kernel has megabytes of code.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


def _words(code: bytes, step: int) -> tuple[Numbers, Numbers]:
    """Return every offset that is a multiple of `step`, and the 32-bit word at each."""
    count = (len(code) + step - 1) // step
    words = np.ndarray((count,), "<u4", code + bytes(4), strides=(step,))
    return np.arange(count, dtype=np.int64) * step, words.astype(np.int64)


def _signed(values: Numbers, bits: int) -> Numbers:
    return (values & (1 << bits) - 1) - ((values >> bits - 1 & 1) << bits)


def _gathered(words: Numbers, top: int, places: tuple[int, ...]) -> Numbers:
    """Return scattered constants: the bits of each word from `top` downwards go to `places`."""
    return np.sum([(words >> top - n & 1) << place for n, place in enumerate(places)], axis=0)  # type: ignore[no-any-return]


# Each of these yields the targets as distances from the start of `code`.


def x86(code: bytes) -> Iterator[Numbers]:
    if len(code) > 4:
        at = np.flatnonzero(np.frombuffer(code, np.uint8)[:-4] == 0xE8)
        yield at + 5 + np.ndarray((len(code) - 3,), "<i4", code, strides=(1,))[at + 1]


def aarch64(code: bytes) -> Iterator[Numbers]:
    at, words = _words(code, 4)
    yield (at + 4 * _signed(words, 26))[words >> 26 == 0b100101]


def arm(code: bytes) -> Iterator[Numbers]:
    """Both Arm's and Thumb's BL and BLX, since a file may mix them."""
    at, words = _words(code, 4)
    targets, kind = at + 8 + 4 * _signed(words, 24), words >> 24
    yield targets[(kind & 15 == 0b1011) & (kind >> 4 != 15)]
    yield (targets + 2 * (kind & 1))[kind >> 1 == 0b1111101]
    at, words = _words(code, 2)
    is_call = words & 0xC000_F800 == 0xC000_F000
    at, words = at[is_call], words[is_call]
    sign = words >> 10 & 1
    upper = sign << 2 | (1 ^ sign ^ words >> 29 & 1) << 1 | (1 ^ sign ^ words >> 27 & 1)
    distance = _signed(upper << 22 | (words & 0x3FF) << 12 | (words >> 16 & 0x7FF) << 1, 25)
    yield np.where(words >> 28 & 1, at + 4, at + 4 & -4) + distance


def riscv(code: bytes, bits: int) -> Iterator[Numbers]:
    at, words = _words(code, 2)
    is_jal = words & 0xFFF == 0x0EF
    places = (20, *range(10, 0, -1), 11, *range(19, 11, -1))
    yield at[is_jal] + _signed(_gathered(words[is_jal], 31, places), 21)
    # A far call is auipc and then jalr.
    first, second = words[:-2], words[2:]
    is_pair = (first & 0x7F == 0x17) & (second & 0xFFF == 0x0E7)
    yield (at[:-2] + _signed(first & -0x1000, 32) + _signed(second >> 20, 12))[is_pair]
    if bits == 32:
        is_short = words & 0xE003 == 0x2001
        places = (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)
        yield at[is_short] + _signed(_gathered(words[is_short], 12, places), 12)
