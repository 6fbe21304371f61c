"""Reads counters and processes over one interval after another, for a live view."""

import time
from typing import NamedTuple

from guestprof.counters.changes import CounterDelta
from guestprof.counters.following import HasEnded, follow
from guestprof.counters.linux import LinuxProvider
from guestprof.counters.model import Counter
from guestprof.counters.opening import Counters
from guestprof.errors import GuestGoneError
from guestprof.guest_os.linux.processes import Process, census, cpu_shares
from guestprof.guest_os.linux.procfs import Proc
from guestprof.shell.shell import NoAnswerError


class Interval(NamedTuple):
    """What happened between two readings."""

    # The time from the start of the watch to the end of this interval.
    elapsed_s: float
    changes: list[CounterDelta]
    # The name of the system that the processes belong to. It is empty if none can be seen.
    place: str
    processes: list[Process]
    # How many CPUs each process kept busy, by its PID.
    cpu_shares: dict[int, float]


def _system_of(counters: Counters) -> Proc | None:
    """Return the /proc whose processes go with the counters: the guest's, or else the host's."""
    sources = counters.sources
    if not sources.shell and all(each.provider != "host" for each in counters.all):
        return None
    provider = sources.provider("guest" if sources.shell else "host")
    return provider.proc if isinstance(provider, LinuxProvider) else None


class Watch:
    """A series of intervals, each of which begins with the reading that ended the last.

    Making one takes the first reading. That raises if a counter cannot be read, unless the guest
    `is_booting`, when its variables may not be mapped yet.
    """

    def __init__(self, counters: Counters, *, is_booting: bool) -> None:
        self._counters, self._proc = counters, _system_of(counters)
        self._census = self._proc and census(self._proc)
        if is_booting:
            with counters.sources.without_waiting():
                self._reading = counters.read()
        else:
            self._reading = counters.read_all()
        self._start = time.monotonic()
        self._gauges: set[Counter] = set()

    def next(self, has_ended: HasEnded) -> Interval | None:
        """Wait until `has_ended` and return that interval, or None if the guest has gone."""
        with self._counters.sources.without_waiting():
            tracks, self._reading = follow(self._counters, self._reading, has_ended)
        elapsed_s = time.monotonic() - self._start
        if any(isinstance(value, GuestGoneError) for value in self._reading.values()):
            return None
        for value in self._reading.values():
            if isinstance(value, NoAnswerError):
                raise value
        # A variable that has once been seen to fall stays a gauge.
        self._gauges |= {counter for counter, track in tracks.by_counter.items() if track.is_gauge}
        changes = [
            each._replace(is_gauge=each.counter in self._gauges) for each in tracks.changes()
        ]
        if not (self._proc and self._census):
            return Interval(elapsed_s, changes, "", [], {})
        before, self._census = self._census, census(self._proc)
        shares = cpu_shares(before, self._census)
        return Interval(elapsed_s, changes, self._proc.name, self._census.processes, shares)
