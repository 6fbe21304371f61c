"""Reading one ring while the guest writes it. Nothing is ever written back.

An event is believed only if its check fits its number. One that does not was overwritten, is still
being written, or is damaged.
"""

import struct
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.errors import GuestprofError
from guestprof.guest_trace.events import (
    BEFORE_THE_TRACE,
    BEING_WRITTEN,
    EVENT,
    GAP_CLOSES,
    GAP_OPENS,
    STORED,
    Events,
    gap_mark,
    numbers_in,
)
from guestprof.guest_trace.instrumented import RING_HEADER
from guestprof.machine import Read

# A read can meet a write, so nonsense is damage only once it has stayed the same for this long.
DOUBT_S = 0.1

_HEADER = struct.Struct("<QQQ")
_PIECE = 4096
# Each takes a thread or a handler that was cut off within a few instructions.
_MOST_UNFINISHED = 256


class DamagedError(GuestprofError):
    """A ring holds something that guestprof.h cannot have written."""

    def __init__(self, cpu: int, sign: str) -> None:
        super().__init__(
            f"The span ring of CPU {cpu} is damaged: {sign}.",
            "Check that .bss is zeroed, that nothing else uses the memory of guestprof_rings, and "
            "that every source file has the same GUESTPROF_ settings.",
        )


class RestartedError(GuestprofError):
    """A ring has begun again, so its events no longer follow on from those that were read."""

    def __init__(self) -> None:
        super().__init__("The guest, or its program, started again.")


class _Header(NamedTuple):
    first_time: int
    stated_hz: int
    head: int


class Ring:
    """One CPU's ring of `size` events, and how far it has been read.

    `read` takes offsets in the ring. If it raises, the ring is left as it was. With `has_past`,
    events that the first `drain` finds overwritten count as lost before the trace.
    """

    def __init__(self, cpu: int, size: int, word: int, read: Read, has_past: bool) -> None:
        self._cpu, self._size, self._read = cpu, size, read
        self._modulus, self._has_past = 1 << 8 * word, has_past
        self.kept = self.lost = self.lost_earlier = self.stated_hz = 0
        # The times of the events that were begun since the `drain` before the last.
        self.fresh_times: tuple[int, int] | None = None
        self._next = self._first_time = 0
        self._last_time = BEFORE_THE_TRACE + 1
        # Not yet counted as lost: a damaged head would look the same until an event bears it out.
        self._missing = self._missing_earlier = 0
        self._is_in_gap = False
        self._unfinished: list[int] = []
        self._doubts: dict[object, float] = {}

    @property
    def is_in_doubt(self) -> bool:
        return bool(self._doubts)

    def _header(self) -> _Header:
        """Read the ring's header, with its head carried on past the wrap of a 32-bit word."""
        first_time, stated_hz, head = _HEADER.unpack(self._read(0, _HEADER.size))
        if self._first_time and first_time != self._first_time:
            raise RestartedError
        ahead = (head - self._next) % self._modulus
        if self._next and ahead >= self._modulus // 2:
            ahead -= self._modulus
        return _Header(first_time, stated_hz, self._next + ahead)

    def skip(self) -> None:
        """Pass over all that has been written."""
        self._next = self._first_time = 0
        self._first_time, self.stated_hz, self._next = self._header()
        self._has_past = False

    def drain(self) -> Events:
        """Return the new events, with marks round any gap."""
        header, self.fresh_times = self._header(), None
        if header.head < self._next:
            self._doubt({"head": "its count of events went down"})
            return np.empty(0, EVENT)
        if header.head == self._next and not self._unfinished:
            self._doubts, self._has_past = {}, False
            return np.empty(0, EVENT)
        old = np.frombuffer(b"".join(self._bytes(n, n + 1) for n in self._unfinished), STORED)
        start, new = self._newest(header.head)
        oldest = self._header().head - self._size

        # Whatever comes before an overwritten event goes too, so that there is one gap at most.
        is_new_right = _are_right(new, start)
        if len(overwritten := np.flatnonzero(~is_new_right[: max(oldest - start, 0)])):
            cut = int(overwritten[-1]) + 1
            start, new, is_new_right = start + cut, new[cut:], is_new_right[cut:]
        is_old_right = numbers_in(old) == np.array([n % 2**32 for n in self._unfinished], np.uint32)
        wrong = [(self._unfinished[at], old[at]) for at in np.flatnonzero(~is_old_right).tolist()]
        places = np.flatnonzero(~is_new_right)[: _MOST_UNFINISHED + 1].tolist()
        wrong += [(start + at, new[at]) for at in places]
        unfinished = {number: event for number, event in wrong if number >= oldest}
        self._judge(unfinished)

        missing = start - self._next
        if self._has_past:
            self._missing_earlier = missing
        missing += len(wrong) - len(unfinished)
        self._first_time, self.stated_hz, self._next = header
        self._unfinished = list(unfinished)
        return self._hand_over(old[is_old_right], missing, new[is_new_right])

    def _bytes(self, start: int, end: int) -> bytes:
        offset = RING_HEADER + start % self._size * STORED.itemsize
        return self._read(offset, (end - start) * STORED.itemsize)

    def _newest(self, head: int) -> tuple[int, Events]:
        """Return the number of the oldest event that could be read, and the events from there on.

        It reads backwards, since a guest that is faster would otherwise overtake it everywhere.
        """
        oldest, piece = max(self._next, head - self._size), min(_PIECE, self._size)
        start, pieces = head, []
        while start > oldest:
            start, end = max((start - 1) // piece * piece, oldest), start
            pieces.append(self._bytes(start, end))
            is_right = _are_right(np.frombuffer(pieces[-1], STORED, 1), start)[0]
            if not is_right and start < self._header().head - self._size:
                break
        return start, np.frombuffer(b"".join(reversed(pieces)), STORED)

    def _judge(self, unfinished: dict[int, np.void]) -> None:
        """Note each event that fails its check for no good reason, and raise if there are many."""
        if len(unfinished) > _MOST_UNFINISHED:
            raise DamagedError(self._cpu, "its events fail their checks")
        self._doubt(
            {
                (number, event.tobytes()): f"event {number:,} fails its check"
                for number, event in unfinished.items()
                if not self._may_be_unfinished(number, event.tobytes())
            }
        )

    def _may_be_unfinished(self, number: int, data: bytes) -> bool:
        """Return whether a place is marked as being written, is blank, or has an earlier lap's."""
        event = np.frombuffer(data, STORED)
        if event["check"][0] == BEING_WRITTEN or (number < self._size and not any(data)):
            return True
        behind = (number - int(numbers_in(event)[0])) % 2**32
        return behind == self._size <= number

    def _doubt(self, signs: dict[object, str]) -> None:
        """Keep these signs of damage, and raise once one of them has lasted for DOUBT_S."""
        now = time.monotonic()
        self._doubts = {key: self._doubts.get(key, now) for key in signs}
        for key, since in self._doubts.items():
            if now - since >= DOUBT_S:
                raise DamagedError(self._cpu, signs[key])

    def _hand_over(self, late: Events, missing: int, fresh: Events) -> Events:
        """Join events that were finished late to the fresh ones, and mark any gap between."""
        late, fresh = late.view(EVENT), fresh.view(EVENT)
        late["cpu"] = fresh["cpu"] = self._cpu
        parts = [late]
        if missing and not self._is_in_gap:
            since = BEFORE_THE_TRACE if self._has_past else self._last_time
            parts.append(gap_mark(GAP_OPENS, self._cpu, since))
            self._is_in_gap = True
        self._missing += missing
        if len(fresh):
            first, last = self.fresh_times = int(fresh["time"].min()), int(fresh["time"].max())
            if self._is_in_gap:
                parts.append(gap_mark(GAP_CLOSES, self._cpu, max(first, self._last_time)))
            self._last_time, self._is_in_gap = max(last, self._last_time), False
            self.count_missing()
        self.kept += len(late) + len(fresh)
        self._has_past = False
        return np.concatenate([*parts, fresh])

    def count_missing(self) -> None:
        """Count as lost the events that have gone missing."""
        self.lost += self._missing
        self.lost_earlier += self._missing_earlier
        self._missing = self._missing_earlier = 0


def _are_right(events: Events, first: int) -> NDArray[np.bool_]:
    expected = np.arange(len(events), dtype=np.uint32) + np.uint32(first % 2**32)
    are_right: NDArray[np.bool_] = numbers_in(events) == expected
    return are_right
