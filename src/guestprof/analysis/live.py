"""Counts of samples for a live view. They grow with the guest's functions, and not with time."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.machine import Privilege
from guestprof.profile.model import (
    TRUNCATED,
    Circumstances,
    Ending,
    Frame,
    Location,
)
from guestprof.profile.sink import Sink

RECENT_S = 10

# What a vCPU was doing.
_USER, _KERNEL, _IDLE = range(3)
_TRUNCATED_FRAME = Frame(TRUNCATED)


class VcpuShares(NamedTuple):
    """How many of one vCPU's samples were in user mode, in the kernel, and idle."""

    user: int
    kernel: int
    idle: int


class LiveView(NamedTuple):
    """What one table of `top` shows."""

    seconds: float
    vcpus: list[VcpuShares]
    # The functions of the busy samples, in no order.
    functions: list[FunctionWeight]


@dataclass
class _Counts:
    """The counts of one second, or of many."""

    first_ns: int
    last_ns: int
    # By vCPU and what it was doing, and by function.
    vcpus: Counter[tuple[int, int]] = field(default_factory=Counter)
    own: Counter[int] = field(default_factory=Counter)
    total: Counter[int] = field(default_factory=Counter)

    def absorb(self, later: "_Counts") -> None:
        self.last_ns = later.last_ns
        self.vcpus.update(later.vcpus)
        self.own.update(later.own)
        self.total.update(later.total)


class LiveCounts(Sink):
    """The sink that only counts samples by function and by vCPU, a second at a time."""

    wants_lines = False

    def __init__(self) -> None:
        self.samples = 0
        self.circumstances = Circumstances()
        # Each function's number, which also serves as the number of all of its locations.
        self._functions = {_TRUNCATED_FRAME: 0}
        self._stack: list[int] = []
        self._recent: deque[_Counts] = deque()
        self._older: _Counts | None = None

    def add_location(self, location: Location, is_user: bool = False) -> int:
        return self._functions.setdefault(location.frames[-1], len(self._functions))

    def add_stack(self, locations: Sequence[int], ending: Ending) -> int:
        self._stack = [*locations]
        if ending is Ending.TRUNCATED:
            self._stack.append(self._functions[_TRUNCATED_FRAME])
        return 0

    def add_sample(
        self,
        time_ns: int,
        cpu: int,
        privilege: int,
        idle: bool,
        space: int,
        stack: int,
        context: int = 0,
        weight: int = 1,
    ) -> None:
        self.samples += 1
        counts = self._counts_at(time_ns)
        counts.vcpus[cpu, _IDLE if idle else _USER if privilege == Privilege.USER else _KERNEL] += 1
        if not idle:
            counts.own[self._stack[0]] += 1
            counts.total.update(set(self._stack))

    def _counts_at(self, time_ns: int) -> _Counts:
        """Return the counts of the present second, and merge those that are no longer recent."""
        recent = self._recent
        if not recent or time_ns - recent[-1].first_ns >= 1e9:
            recent.append(_Counts(time_ns, time_ns))
        while time_ns - recent[0].first_ns > RECENT_S * 1e9:
            if self._older:
                self._older.absorb(recent.popleft())
            else:
                self._older = recent.popleft()
        recent[-1].last_ns = time_ns
        return recent[-1]

    def flush(self, circumstances: Circumstances) -> None:
        self.circumstances = circumstances

    def reset(self) -> None:
        self._recent, self._older = deque(), None

    def view(self, everything: bool) -> LiveView:
        """Return the counts of the last seconds that have samples, or all since the last reset."""
        parts = [self._older, *self._recent] if everything and self._older else list(self._recent)
        if not parts:
            return LiveView(0, [], [])
        counts = _Counts(parts[0].first_ns, 0)
        for part in parts:
            counts.absorb(part)
        frames = list(self._functions)
        return LiveView(
            (counts.last_ns - counts.first_ns) / 1e9,
            [
                VcpuShares(*(counts.vcpus[cpu, doing] for doing in (_USER, _KERNEL, _IDLE)))
                for cpu in range(max(counts.vcpus)[0] + 1)
            ],
            [
                FunctionWeight(frames[each].function, counts.own[each], total, frames[each].home)
                for each, total in counts.total.items()
            ],
        )
