"""Putting each glimpse of a vCPU together with the visit that it asked for."""

import math
from collections import deque

from guestprof.vmm.qemu.inside.records import Glimpse, Records, Visit

# A glimpse, and its visit unless the plan has none or the vCPU has not got to it.
Pair = tuple[Glimpse, Visit | None]


class Pairing:
    """Reads both rings, and gives out ticks in order once their visits have come.

    Several glimpses share a visit if the vCPU was in one block or asleep for all of them.
    """

    def __init__(self, records: Records) -> None:
        self._records = records
        # The glimpses of each tick that has not been given out.
        self._waiting = deque[list[Glimpse]]()
        # Each vCPU's visits that a glimpse may yet ask for, the oldest first.
        self._visits: dict[int, deque[Visit]] = {}
        # As given when the rings were last read, since only then was it known what had not come.
        self._overdue_ns = 0
        # Whether `take` has left ticks that it could have given out.
        self.is_behind = False

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def take(self, overdue_ns: int, most: float = math.inf) -> list[list[Pair]]:
        """Return the ticks that are complete, and those from before `overdue_ns` as they are.

        It stops once it has `most` glimpses. Until the rest has been taken, a call with such a
        limit leaves the rings alone, so that what we have no time for is dropped by the library.
        """
        if not self.is_behind or most == math.inf:
            self._read_rings()
            self._overdue_ns = overdue_ns
        waiting, ticks = self._waiting, []
        while waiting and most > 0:
            pairs = [(each, self._visit_for(each)) for each in waiting[0]]
            is_overdue = waiting[0][0].time_ns < self._overdue_ns
            if not is_overdue and any(self._is_to_come(*pair) for pair in pairs):
                break
            ticks.append(pairs)
            most -= len(waiting.popleft())
        self.is_behind = bool(waiting) and most <= 0
        return ticks

    def late_visit(self, glimpse: Glimpse) -> Visit | None:
        """Return the visit of a glimpse that was given out without it, if it has come since."""
        if self._is_to_come(glimpse, self._visit_for(glimpse)):
            self._read_visits()
        return self._visit_for(glimpse)

    def _read_rings(self) -> None:
        waiting = self._waiting
        for glimpse in self._records.take_glimpses():
            if waiting and waiting[-1][0].time_ns == glimpse.time_ns:
                waiting[-1].append(glimpse)
            else:
                waiting.append([glimpse])
        self._read_visits()

    def _read_visits(self) -> None:
        for visit in self._records.take_visits():
            self._visits.setdefault(visit.vcpu, deque()).append(visit)

    def _visit_for(self, glimpse: Glimpse) -> Visit | None:
        visits = self._visits.get(glimpse.vcpu)
        while visits and visits[0].number < glimpse.visit:
            visits.popleft()
        return visits[0] if visits and visits[0].number == glimpse.visit else None

    def _is_to_come(self, glimpse: Glimpse, visit: Visit | None) -> bool:
        """Return whether a visit may still come. If a later one has, it found the ring full."""
        return bool(glimpse.visit) and visit is None and not self._visits.get(glimpse.vcpu)
