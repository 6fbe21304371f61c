"""From entries and exits to each thread's time by stack, and by slot along the trace."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from guestprof.guest_trace.events import (
    BEFORE_THE_TRACE,
    ENTRY,
    EXIT,
    GAP_OPENS,
    KIND,
    THREAD_ENDS,
    Events,
    cpu_of,
)

# Slots grow wider to stay this few, which bounds both memory and the file.
_MOST_SLOTS = 512


class _Node:
    """One stack's self time."""

    __slots__ = ("children", "stretches", "times")

    def __init__(self) -> None:
        self.children: defaultdict[int, _Node] = defaultdict(_Node)
        # By slot and CPU.
        self.times: defaultdict[tuple[int, int], int] = defaultdict(int)
        # The start, end and CPU of time that lies in several slots.
        self.stretches: list[tuple[int, int, int]] = []

    def charge(self, start: int, end: int, cpu: int, shift: int) -> None:
        if start >> shift == end >> shift:
            self.times[end >> shift, cpu] += end - start
        else:
            self.stretches.append((start, end, cpu))

    def widen(self, by: int, shift: int) -> None:
        """Merge each 2**by slots into one, so that a slot has 2**shift ticks."""
        times, stretches = self.times, self.stretches
        self.times, self.stretches = defaultdict(int), []
        for (slot, cpu), ticks in times.items():
            self.times[slot >> by, cpu] += ticks
        for stretch in stretches:
            self.charge(*stretch, shift)

    def by_slot(self, shift: int) -> Counter[tuple[int, int]]:
        times = Counter(self.times)
        for start, end, cpu in self.stretches:
            for slot in range(start >> shift, (end - 1 >> shift) + 1):
                times[slot, cpu] += min(end, slot + 1 << shift) - max(start, slot << shift)
        return times

    def descendants(self) -> Iterator[tuple[tuple[int, ...], "_Node"]]:
        """Yield each node below this one, with the sites of its stack, innermost first."""
        waiting: list[tuple[tuple[int, ...], _Node]] = [((), self)]
        while waiting:
            path, node = waiting.pop()
            inner = [((site, *path), child) for site, child in node.children.items()]
            yield from inner
            waiting += inner

    def absorb_descendants(self, other: "_Node") -> None:
        waiting = [(self, other)]
        while waiting:
            ours, theirs = waiting.pop()
            for site, child in theirs.children.items():
                same = ours.children[site]
                same.stretches += child.stretches
                for key, ticks in child.times.items():
                    same.times[key] += ticks
                waiting.append((same, child))


class _Lane:
    """One thread, over a stretch in which none of its events can have been lost."""

    __slots__ = ("cpu", "is_cut", "node", "open", "root", "since", "start")

    def __init__(self, start: int, cpu: int, is_cut: bool) -> None:
        self.start = self.since = start
        self.cpu, self.is_cut = cpu, is_cut
        # The root's time is outside any span, unless an exit shows that one was open all along.
        self.root = self.node = _Node()
        # Each open span's site, its entry's time, and the node outside it.
        self.open: list[tuple[int, int, _Node]] = []


class StackTimes(NamedTuple):
    """The self time of one stack of spans in one thread."""

    thread: int
    # Events were lost before it, so its outer spans may be missing.
    is_cut: bool
    # Innermost first.
    sites: tuple[int, ...]
    # Ticks since the trace's start, CPU, and ticks of self time.
    times: list[tuple[int, int, int]]


class Stacks:
    """Follows each thread's open spans, and adds up its self time by stack and slot.

    A slot is a stretch of 2**shift ticks, and gives the trace its timeline.
    """

    def __init__(self, cpus: int) -> None:
        self.start = self.end = self._shift = 0
        self._has_begun = False
        self._lanes: dict[int, _Lane] = {}
        self._settled: defaultdict[tuple[int, bool], _Node] = defaultdict(_Node)
        # For each CPU, since when nothing has been lost.
        self._whole_since = [0] * cpus
        self._in_gap: set[int] = set()
        self._cut: set[int] = set()
        # Spans that did not end as the innermost of their thread.
        self.misnested = 0

    def add(self, events: Events) -> None:
        """Take in more events.

        They are in order of time, but for any that was interrupted while it was written.
        """
        self._extend(events)
        lanes, shift = self._lanes, self._shift
        for time, began, thread, site, cpu in events.tolist():
            if (kind := site & KIND) > EXIT:
                self._mark_gap(kind, cpu, time)
                continue
            if not (lane := lanes.get(thread) or self._new_lane(thread, cpu)):
                continue
            node = lane.node
            if time >= lane.since:
                node.charge(lane.since, time, lane.cpu, shift)
                lane.since, lane.cpu = time, cpu
            if site == THREAD_ENDS:
                self._settle(thread, time)
                lanes[thread] = _Lane(time, cpu, False)
            elif kind == ENTRY:
                lane.open.append((site, time, node))
                lane.node = node.children[site]
            elif lane.open and (top := lane.open[-1])[1] == began and top[0] == site - EXIT:
                lane.node = lane.open.pop()[2]
            else:
                self._leave_outer(lane, site - EXIT, began, time)

    def _extend(self, events: Events) -> None:
        """Move the trace's end on to the last of these events, and widen the slots to fit."""
        if not len(times := events["time"][events["site"] & KIND <= EXIT]):
            return
        if not self._has_begun:
            self.start, self._has_begun = int(times[0]), True
        self.end = max(self.end, int(times[-1]))
        shift = ((self.end - self.start) // _MOST_SLOTS).bit_length()
        if shift > self._shift:
            by, self._shift = shift - self._shift, shift
            for _, root in self._roots():
                for node in [root, *(node for _, node in root.descendants())]:
                    node.widen(by, shift)

    def _new_lane(self, thread: int, cpu: int) -> _Lane | None:
        """Begin to follow a thread, or return None while events that it may have are being lost.

        A thread may have run on any CPU, so every CPU's gaps count for it.
        """
        cpus = range(len(self._whole_since)) if cpu_of(thread) is None else [cpu]
        if not self._in_gap.isdisjoint(cpus):
            return None
        start = max(self.start, *(self._whole_since[each] for each in cpus))
        lane = self._lanes[thread] = _Lane(start, cpu, not self._cut.isdisjoint(cpus))
        return lane

    def _mark_gap(self, kind: int, cpu: int, time: int) -> None:
        if kind != GAP_OPENS:
            self._in_gap.discard(cpu)
            self._whole_since[cpu] = time
            return
        self._in_gap.add(cpu)
        if time != BEFORE_THE_TRACE:
            self._cut.add(cpu)
        for thread in [each for each in self._lanes if cpu_of(each) in (None, cpu)]:
            self._settle(thread, time)

    def _leave_outer(self, lane: _Lane, site: int, began: int, time: int) -> None:
        """Handle the exit of a span that is not its thread's innermost."""
        depth = next((n for n, each in enumerate(lane.open) if each[:2] == (site, began)), None)
        if depth is None and began > lane.start:
            self.misnested += 1
            return
        inner = lane.open if depth is None else lane.open[depth + 1 :]
        if depth is None:
            # It was entered before the lane began, so it holds all that the lane has.
            held, lane.root = lane.root, _Node()
            lane.root.children[site], lane.node, lane.open = held, lane.root, []
        else:
            lane.node, lane.open = lane.open[depth][2], lane.open[:depth]
        for inner_site, inner_began, _ in inner:
            if inner_began >= time:  # An interrupt's, which came before this exit was written.
                lane.open.append((inner_site, inner_began, lane.node))
                lane.node = lane.node.children[inner_site]
            else:
                self.misnested += 1

    def _settle(self, thread: int, time: int) -> None:
        """End a thread's lane at this time, and add its stacks to the totals."""
        lane = self._lanes.pop(thread)
        if time > lane.since:
            lane.node.charge(lane.since, time, lane.cpu, self._shift)
        self._settled[thread, lane.is_cut].absorb_descendants(lane.root)

    def close(self) -> list[int]:
        """End all lanes at the last event, and return the sites of the spans that were open."""
        sites = [site for lane in self._lanes.values() for site, _, _ in lane.open]
        for thread in list(self._lanes):
            self._settle(thread, self.end)
        return sites

    def _roots(self) -> Iterator[tuple[tuple[int, bool], _Node]]:
        yield from self._settled.items()
        yield from (((thread, lane.is_cut), lane.root) for thread, lane in self._lanes.items())

    def __iter__(self) -> Iterator[StackTimes]:
        for (thread, is_cut), root in self._roots():
            for sites, node in root.descendants():
                times = [
                    (max((slot << self._shift) - self.start, 0), cpu, ticks)
                    for (slot, cpu), ticks in node.by_slot(self._shift).items()
                ]
                yield StackTimes(thread, is_cut, sites, times)
