"""Events as guestprof.h writes them, and as they go on from the rings."""

import numpy as np
from numpy.typing import NDArray

Events = NDArray[np.void]

_FIELDS = [("time", "<u8"), ("began", "<u8"), ("thread", "<u8"), ("site", "<u4")]
STORED = np.dtype([*_FIELDS, ("check", "<u4")])
EVENT = np.dtype([*_FIELDS, ("cpu", "<u4")])

# A site is aligned, so its low bits are free for the kind of event. The guest writes the first two.
KIND = 3
ENTRY, EXIT, GAP_OPENS, GAP_CLOSES = range(4)
THREAD_ENDS = 0
# The time of a gap that was there before the trace.
BEFORE_THE_TRACE = 0
BEING_WRITTEN = 0xFFFF_FFFF

_ALL_ONES, _MOST_CPUS = (1 << 64) - 1, 1 << 16


def numbers_in(stored: Events) -> NDArray[np.uint32]:
    """Return the low bits of the number that each event would need for its check to be right."""
    mixed = stored["time"] + stored["began"] * np.uint64(3)
    mixed += stored["thread"] * np.uint64(0x2545F491)
    folded = (mixed ^ mixed >> np.uint64(32)).astype(np.uint32)
    numbers: NDArray[np.uint32] = (
        stored["check"] - folded - stored["site"] * np.uint32(0x61C88647) - np.uint32(1)
    )
    return numbers


def gap_mark(kind: int, cpu: int, time: int) -> Events:
    return np.array([(time, 0, 0, kind, cpu)], EVENT)


def cpu_of(thread: int) -> int | None:
    """Return the CPU that stands in for a thread where there is none, or None for a real thread."""
    return _ALL_ONES - thread if _ALL_ONES - thread < _MOST_CPUS else None
