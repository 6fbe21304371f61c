"""Keeping time. Each thread and each task is a lane, whose time goes to its innermost open span."""

from __future__ import annotations

from _thread import RLock
from contextvars import ContextVar, Token
from time import perf_counter_ns

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from types import FrameType

# A span's name, file and line.
Site = tuple[str, str, int]

# The timesheet of the recorder that is running.
active: Timesheet | None = None


class Node:
    """One stack of spans, and its self time on each thread."""

    __slots__ = ("children", "times")

    def __init__(self) -> None:
        self.children: dict[Site, Node] = {}
        self.times: dict[str, int] = {}


class Entry:
    """An open span."""

    __slots__ = ("generator", "lane", "node", "site")
    node: Node

    def __init__(self, site: Site, generator: FrameType | None = None) -> None:
        """`generator` is the frame of one that may yield inside the span without telling us."""
        self.site, self.generator = site, generator
        self.lane: Lane | None = None


class Lane:
    __slots__ = ("base", "parked", "sheet", "since", "stack", "thread", "token", "watched")
    token: Token[tuple[Lane, Node]]

    def __init__(self, sheet: Timesheet, base: Node) -> None:
        self.sheet, self.base, self.thread = sheet, base, ""
        self.stack: list[Entry] = []
        # Spans of generators that were suspended when last seen.
        self.parked: list[Entry] = []
        self.watched = self.since = 0

    @property
    def node(self) -> Node:
        return self.stack[-1].node if self.stack else self.base

    def charge(self) -> None:
        now = perf_counter_ns()
        elapsed, self.since = now - self.since, now
        if self.stack:
            times = self.stack[-1].node.times
            times[self.thread] = times.get(self.thread, 0) + elapsed

    def push(self, entries: Sequence[Entry]) -> None:
        node = self.node
        for entry in entries:
            node = node.children.get(entry.site) or node.children.setdefault(entry.site, Node())
            entry.node, entry.lane = node, self
            self.stack.append(entry)

    def cut(self, entry: Entry) -> list[Entry]:
        """Take off a span and those inside it."""
        at = len(self.stack) - 1 if self.stack[-1] is entry else self.stack.index(entry)
        taken, self.stack[at:] = self.stack[at:], []
        return taken

    def follow_generators(self) -> None:
        """A suspended generator's frame has no caller, and its spans enclose nothing."""
        entries = self.stack + self.parked
        self.stack, self.parked = [], []
        for entry in entries:
            if entry.generator and entry.generator.f_back is None:
                self.parked.append(entry)
            else:
                self.push([entry])


# A task starts with a copy of its creator's context, which tells it the span that it belongs to.
_place: ContextVar[tuple[Lane, Node]] = ContextVar("guestprof.spans")


class Timesheet:
    def __init__(self, thread_label: Callable[[], str]) -> None:
        self.root = Node()
        self._thread_label = thread_label
        # Re-entrant, since a signal handler or a finalizer may open a span at any moment.
        self._lock = RLock()
        self._busy: set[Lane] = set()
        self._is_closed = False

    def enter(self, entries: Sequence[Entry]) -> None:
        with self._lock:
            if self._is_closed:
                return
            lane = self._lane_here()
            lane.charge()
            lane.thread = self._thread_label()
            if lane.watched:
                lane.follow_generators()
            lane.push(entries)
            for entry in entries:
                lane.watched += entry.generator is not None
            self._busy.add(lane)
            lane.token = _place.set((lane, lane.node))

    def leave(self, entry: Entry, with_inner: bool = False) -> list[Entry]:
        """Returns what was taken off. A generator may be closed from any thread or task."""
        with self._lock:
            lane = entry.lane
            if lane is None or self._is_closed:
                return []
            lane.charge()
            if lane.watched and entry in lane.parked:
                lane.parked.remove(entry)
                taken = [entry]
            else:
                taken = lane.cut(entry)
                if len(taken) > 1 and not with_inner:
                    lane.push(taken[1:])
                    del taken[1:]
            for each in taken:
                each.lane = None
                lane.watched -= each.generator is not None
            if lane.watched:
                lane.follow_generators()
            if not lane.stack:
                self._busy.discard(lane)
            if _reclaim(lane):
                lane.token = _place.set((lane, lane.node))
            return taken

    def _lane_here(self) -> Lane:
        place = _place.get(None)
        if place is None or place[0].sheet is not self:
            return Lane(self, self.root)
        return place[0] if _reclaim(place[0]) else Lane(self, place[1])

    def close(self) -> None:
        """Spans that are still open count until now."""
        with self._lock:
            self._is_closed = True
            for lane in list(self._busy):
                lane.charge()

    def abandon(self) -> None:
        """After a fork, when the lock may belong to a thread that is no more."""
        self._lock, self._is_closed = RLock(), True


def _reclaim(lane: Lane) -> bool:
    """Whether we are in the lane's own context and not a copy: a token works in no other.

    This tells tasks apart without asking their event loop.
    """
    try:
        _place.reset(lane.token)
    except (ValueError, RuntimeError):
        return False
    return True
