"""One interval after another, for a live view."""

import time
from collections.abc import Callable
from typing import NamedTuple

from guestprof.counters.changes import Change
from guestprof.counters.following import follow
from guestprof.counters.linux import LinuxProvider
from guestprof.counters.model import Counter
from guestprof.counters.opening import Counters
from guestprof.errors import GuestGoneError
from guestprof.guest_os.linux.processes import Process, census, cpu_shares
from guestprof.guest_os.linux.procfs import Proc
from guestprof.shell.shell import NoAnswerError


class Interval(NamedTuple):
    # From the start of the watch to this one's end.
    elapsed_s: float
    changes: list[Change]
    # Whose processes they are. Empty if there are none to be seen.
    place: str
    processes: list[Process]
    cpu_shares: dict[int, float]


def _system_of(counters: Counters) -> Proc | None:
    sources = counters.sources
    if not sources.shell and all(each.provider != "host" for each in counters.all):
        return None
    provider = sources.provider("guest" if sources.shell else "host")
    return provider.proc if isinstance(provider, LinuxProvider) else None


class Watch:
    def __init__(self, counters: Counters, is_booting: bool) -> None:
        """The variables of a guest that `is_booting` may be out of sight at first."""
        self._counters, self._proc = counters, _system_of(counters)
        self._census = self._proc and census(self._proc)
        if is_booting:
            with counters.sources.without_waiting():
                self._reading = counters.read()
        else:
            self._reading = counters.read_all()
        self._start = time.monotonic()
        self._gauges: set[Counter] = set()
        self.has_lost_qemu = False

    def next(self, has_ended: Callable[[float], bool]) -> Interval | None:
        """`has_ended` waits for at most so many seconds. None once QEMU has exited."""
        with self._counters.sources.without_waiting():
            tracks, self._reading = follow(self._counters, self._reading, has_ended)
        elapsed_s = time.monotonic() - self._start
        self.has_lost_qemu = any(isinstance(v, GuestGoneError) for v in self._reading.values())
        if self.has_lost_qemu:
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
