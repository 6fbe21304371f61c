"""The operation of `stats watch`, which reads counters over one interval after another."""

import math
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from guestprof.counters.intervals import Interval, Watch
from guestprof.notices import Notify
from guestprof.ops.stats.sources import CounterOptions, open_counters

__all__ = ["Interval", "WatchObserver", "WatchOptions", "Watched", "watch"]

_POLL_EVERY_S = 0.05


@dataclass(frozen=True, kw_only=True)
class WatchOptions(CounterOptions):
    """The counters, the length of an interval in seconds, and when to stop."""

    interval: float = 1.0
    # A number of seconds and a number of intervals. The watch ends at whichever comes first.
    duration: float | None = None
    count: int | None = None


class WatchObserver(Protocol):
    """Shows a watch while it runs. Any method but `begin` may end it by KeyboardInterrupt."""

    def begin(self) -> None:
        """Called once the first reading has been taken."""

    def poll(self) -> None:
        """Called many times a second, so that keys can be read."""

    def show(self, interval: Interval) -> None:
        """Called at the end of each interval."""


class Watched(NamedTuple):
    """How a watch ended."""

    intervals: int
    guest_has_ended: bool


def watch(options: WatchOptions, notify: Notify, observer: WatchObserver) -> Watched:
    """Give the observer each interval, until a limit, KeyboardInterrupt or the guest's end."""
    gap, shown = options.interval, 0
    with open_counters(options, "watch", notify) as counters:
        intervals = Watch(counters, is_booting=bool(options.sources.target.command))
        observer.begin()
        due = time.monotonic()
        end = due + (options.duration or math.inf)
        with suppress(KeyboardInterrupt):
            while due < end and shown != options.count:
                # A slow reading is not made up for by a very short interval after it.
                due = max(due + gap, time.monotonic() + gap / 2)
                # A sliver at the end of the duration joins the interval before it.
                if due > end - gap / 2:
                    due = end
                interval = intervals.next(partial(_wait_until, due, observer))
                if interval is None:
                    return Watched(shown, guest_has_ended=True)
                observer.show(interval)
                shown += 1
    return Watched(shown, guest_has_ended=False)


def _wait_until(due: float, observer: WatchObserver, timeout: float) -> bool:
    """Poll the observer for at most `timeout` seconds, and return whether `due` has come."""
    until = min(due, time.monotonic() + timeout)
    while True:
        observer.poll()
        if (left := until - time.monotonic()) <= 0:
            return time.monotonic() >= due
        time.sleep(min(left, _POLL_EVERY_S))
