"""Counts of samples for a live view. They grow with the guest's functions, and not with time."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.host import frame_name
from guestprof.analysis.patterns import compile_pattern
from guestprof.machine import Privilege
from guestprof.profile.model import (
    TRUNCATED,
    Circumstances,
    Context,
    Ending,
    Frame,
    Location,
)
from guestprof.profile.sink import Sink

RECENT_S = 10
# Threads come and go for ever, so only this many of the busiest, and of the latest, are kept.
_MOST_THREADS = 1 << 16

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
    # The busy samples of each thread that a description has named, most first.
    threads: Sequence[tuple[str, int]] = ()


@dataclass
class _Counts:
    """The counts of one second, or of many."""

    first_ns: int
    last_ns: int
    # By vCPU and what it was doing, and by function.
    vcpus: Counter[tuple[int, int]] = field(default_factory=Counter)
    own: Counter[int] = field(default_factory=Counter)
    total: Counter[int] = field(default_factory=Counter)
    threads: Counter[str] = field(default_factory=Counter)

    def absorb(self, later: "_Counts") -> None:
        self.last_ns = later.last_ns
        self.vcpus.update(later.vcpus)
        self.own.update(later.own)
        self.total.update(later.total)
        self.threads.update(later.threads)
        if len(self.threads) > 2 * _MOST_THREADS:
            self.threads = Counter(dict(self.threads.most_common(_MOST_THREADS)))


class _Place(NamedTuple):
    """All that the counts need of a location."""

    function: int
    is_return: bool
    is_idle_loop: bool


class LiveCounts(Sink):
    """The sink that only counts samples by function and by vCPU, a second at a time.

    Samples in `idle_functions` count as idle, as they do under the filter of that name.
    """

    def __init__(self, idle_functions: Sequence[str] = ()) -> None:
        self.samples = 0
        self.circumstances = Circumstances()
        # An idle loop may have been inlined.
        self.wants_lines = bool(idle_functions)
        self._idle_patterns = [(text, compile_pattern(text, names=())) for text in idle_functions]
        self._functions = {_TRUNCATED_FRAME: 0}
        # Locations that are alike share a number, so that these grow only with the functions.
        self._places: list[_Place] = []
        self._place_numbers: dict[_Place, int] = {}
        self._stack: list[int] = []
        self._host_function: int | None = None
        self._is_in_idle_loop = False
        self._recent: deque[_Counts] = deque()
        self._older: _Counts | None = None
        self._threads: dict[int, str | None] = {}
        self._context_count = 0

    def add_context(self, context: Context) -> int:
        self._context_count += 1
        self._threads[self._context_count] = context.thread
        self._threads.pop(self._context_count - 2 * _MOST_THREADS, None)
        return self._context_count

    def add_location(self, location: Location, is_user: bool = False) -> int:
        outermost = location.frames[-1]
        function = Frame(outermost.function, home=outermost.home)
        place = _Place(
            self._functions.setdefault(function, len(self._functions)),
            location.is_return,
            is_idle_loop=any(
                frame.function == text or pattern.fullmatch(frame.function)
                for text, pattern in self._idle_patterns
                for frame in location.frames
            ),
        )
        if place not in self._place_numbers:
            self._place_numbers[place] = len(self._places)
            self._places.append(place)
        return self._place_numbers[place]

    def add_stack(self, locations: Sequence[int], ending: Ending, reason: str = "") -> int:
        places = [self._places[each] for each in locations]
        self._stack = [place.function for place in places]
        if ending is Ending.TRUNCATED:
            self._stack.append(self._functions[_TRUNCATED_FRAME])
        # A handler that interrupted the idle loop is real work.
        called = takewhile(lambda place: place.is_return, places[1:])
        self._is_in_idle_loop = any(place.is_idle_loop for place in (places[0], *called))
        return 0

    def note_host(self, activity: str) -> None:
        self._host_function = None
        if activity:
            frame = Frame(frame_name(activity))
            self._host_function = self._functions.setdefault(frame, len(self._functions))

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
        idle = idle or self._is_in_idle_loop
        counts = self._counts_at(time_ns)
        counts.vcpus[cpu, _IDLE if idle else _USER if privilege == Privilege.USER else _KERNEL] += 1
        if not idle:
            host = self._host_function
            functions = self._stack if host is None else [host, *self._stack]
            counts.own[functions[0]] += 1
            counts.total.update(set(functions))
            if thread := self._threads.get(context):
                counts.threads[thread] += 1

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
            counts.threads.most_common(),
        )
