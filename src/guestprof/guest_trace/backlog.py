"""Putting the rings' events in order of time, and keeping them until there is time for them."""

from collections import deque

import numpy as np

from guestprof.guest_trace.events import EVENT, Events

# Small enough that the rings are not left alone for long.
_SLICE = 2048
_MOST_EVENTS = 4 << 20


class Backlog:
    """Merges the events of all rings by time, and hands them out in slices."""

    def __init__(self) -> None:
        self._held: list[Events] = []
        self._ready: deque[Events] = deque()
        self._count = self._horizon = 0

    @property
    def is_full(self) -> bool:
        return self._count >= _MOST_EVENTS

    def add(self, events: Events) -> None:
        if len(events):
            self._held.append(events)
            self._count += len(events)

    def end_round(self, is_last: bool = False) -> None:
        """Note that every ring has been read once more, and release the events that are complete.

        Those are the ones no later than the round before. Newer events wait, since their thread may
        have come from a CPU whose ring was read too early.
        """
        if not self._held:
            return
        events = np.concatenate(self._held, dtype=EVENT)
        events = events.take(np.argsort(events["time"], kind="stable"))
        times = events["time"]
        cut = len(events) if is_last else int(times.searchsorted(np.uint64(self._horizon), "right"))
        self._ready += (events[at : min(at + _SLICE, cut)] for at in range(0, cut, _SLICE))
        self._held = [events[cut:]] if cut < len(events) else []
        self._horizon = int(times[-1])

    def take(self) -> Events | None:
        """Return the oldest slice that has been released, or None if there is none."""
        if not self._ready:
            return None
        self._count -= len(self._ready[0])
        return self._ready.popleft()
