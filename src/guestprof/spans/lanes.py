"""Keeps the time of open spans.

Each thread and each asyncio task is a lane, whose time goes to its innermost open span.
"""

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

# The timesheet of the recorder that is running, or None if there is no such recorder.
active: Timesheet | None = None


class Node:
    """One stack of spans in the call tree, with its self time on each thread."""

    __slots__ = ("children", "times")

    def __init__(self) -> None:
        self.children: dict[Site, Node] = {}
        # Nanoseconds, by the label of the thread.
        self.times: dict[str, int] = {}


class Entry:
    """One open span."""

    __slots__ = ("generator", "lane", "node", "site")
    node: Node

    def __init__(self, site: Site, generator: FrameType | None = None) -> None:
        self.site = site
        # The frame of the generator that opened the span, if it may yield inside it unannounced.
        self.generator = generator
        # The lane that the span is open in, or None once it has been left.
        self.lane: Lane | None = None


class Lane:
    """The open spans of one thread or task."""

    __slots__ = (
        "base",
        "generator_spans",
        "sheet",
        "since",
        "stack",
        "suspended",
        "thread",
        "token",
    )
    token: Token[tuple[Lane, Node]]

    def __init__(self, sheet: Timesheet, base: Node) -> None:
        self.sheet = sheet
        # The span that this lane's own spans begin beneath: for a task, the one that created it.
        self.base = base
        # The label of the thread that last entered a span here.
        self.thread = ""
        self.stack: list[Entry] = []
        # Spans of generators that were suspended when last seen.
        self.suspended: list[Entry] = []
        # How many of the spans in `stack` and `suspended` have a `generator`.
        self.generator_spans = 0
        # When time was last charged, in nanoseconds.
        self.since = 0

    @property
    def node(self) -> Node:
        """The node of the innermost open span."""
        return self.stack[-1].node if self.stack else self.base

    def charge(self) -> None:
        """Add the time since the last charge to the innermost open span."""
        now = perf_counter_ns()
        elapsed, self.since = now - self.since, now
        if self.stack:
            times = self.stack[-1].node.times
            times[self.thread] = times.get(self.thread, 0) + elapsed

    def push(self, entries: Sequence[Entry]) -> None:
        """Open spans inside the innermost one, outermost first."""
        node = self.node
        for entry in entries:
            node = node.children.get(entry.site) or node.children.setdefault(entry.site, Node())
            entry.node, entry.lane = node, self
            self.stack.append(entry)

    def cut(self, entry: Entry) -> list[Entry]:
        """Remove a span and those inside it from the stack, and return them, outermost first."""
        at = len(self.stack) - 1 if self.stack[-1] is entry else self.stack.index(entry)
        taken, self.stack[at:] = self.stack[at:], []
        return taken

    def follow_generators(self) -> None:
        """Take the spans of suspended generators off the stack, and put resumed ones back.

        A suspended generator's spans enclose nothing. It is known by its frame having no caller.
        """
        entries = self.stack + self.suspended
        self.stack, self.suspended = [], []
        for entry in entries:
            if entry.generator and entry.generator.f_back is None:
                self.suspended.append(entry)
            else:
                self.push([entry])


# The lane and the innermost span of the running thread or task.
# A task starts with a copy of its creator's context, which tells it the span that it belongs to.
_current: ContextVar[tuple[Lane, Node]] = ContextVar("guestprof.spans")


class Timesheet:
    """The call tree of one recorder, and the lanes that add time to it."""

    def __init__(self, thread_label: Callable[[], str]) -> None:
        self.root = Node()
        self._thread_label = thread_label
        # Re-entrant, since a signal handler or a finalizer may open a span at any moment.
        self._lock = RLock()
        self._open_lanes: set[Lane] = set()
        self._is_closed = False

    def enter(self, entries: Sequence[Entry]) -> None:
        """Open spans in the lane of the running thread or task, outermost first."""
        with self._lock:
            if self._is_closed:
                return
            lane = self._current_lane()
            lane.charge()
            lane.thread = self._thread_label()
            if lane.generator_spans:
                lane.follow_generators()
            lane.push(entries)
            for entry in entries:
                lane.generator_spans += entry.generator is not None
            self._open_lanes.add(lane)
            lane.token = _current.set((lane, lane.node))

    def leave(self, entry: Entry, *, with_inner: bool = False) -> list[Entry]:
        """Close a span, and with `with_inner` those inside it too. Return the closed spans.

        The span's own lane is used, because a generator may be closed from any thread or task.
        """
        with self._lock:
            lane = entry.lane
            if lane is None or self._is_closed:
                return []
            lane.charge()
            if lane.generator_spans and entry in lane.suspended:
                lane.suspended.remove(entry)
                taken = [entry]
            else:
                taken = lane.cut(entry)
                if len(taken) > 1 and not with_inner:
                    lane.push(taken[1:])
                    del taken[1:]
            for each in taken:
                each.lane = None
                lane.generator_spans -= each.generator is not None
            if lane.generator_spans:
                lane.follow_generators()
            if not lane.stack:
                self._open_lanes.discard(lane)
            if _reset_if_own_context(lane):
                lane.token = _current.set((lane, lane.node))
            return taken

    def _current_lane(self) -> Lane:
        """Return the lane of the running thread or task, which is new if it had none."""
        current = _current.get(None)
        if current is None:
            return Lane(self, self.root)
        lane, node = current
        if lane.sheet is not self:
            return Lane(self, self.root)
        return lane if _reset_if_own_context(lane) else Lane(self, node)

    def close(self) -> None:
        """Stop keeping time. Spans that are still open count until now."""
        with self._lock:
            self._is_closed = True
            for lane in list(self._open_lanes):
                lane.charge()

    def abandon(self) -> None:
        """Stop keeping time in a forked child, where the lock's owner may no longer exist."""
        self._lock, self._is_closed = RLock(), True


def _reset_if_own_context(lane: Lane) -> bool:
    """Use up the lane's token, and return whether the running context is the lane's own.

    A token works only in the context that made it, and not in a copy. This tells tasks apart
    without asking their event loop. After True, the caller must give the lane a new token.
    """
    try:
        _current.reset(lane.token)
    except (ValueError, RuntimeError):
        return False
    return True
