"""Naming each instruction that a guest has run, once it is known how often it has."""

from array import array
from collections.abc import Callable
from typing import NamedTuple

from guestprof.locate.programs import ProcessMap
from guestprof.machine import CodeAddress, CpuState, NewBlock, Snapshot
from guestprof.notices import Notice
from guestprof.profile.model import UNKNOWN, Frame, Location
from guestprof.profile.sink import Sink
from guestprof.record.leaves import Leaf, Leaves

_COUNTS_LOST = Notice(
    "counts-lost",
    "QEMU ended before its counts could be read, so these are estimates from the samples.",
    "End the guest with a shutdown, --stop-at or Ctrl-C, and do not kill QEMU.",
)
_NO_ROOM = Notice(
    "counters-used-up",
    "The guest ran more than 4 million different instructions. The rest count as [unknown].",
    "Record a shorter stretch.",
)


class _Announced(NamedTuple):
    """A block, and what was known of its code when it first ran."""

    block: NewBlock
    time_ns: int
    cpu: int
    state: CpuState
    leaf: Leaf


class InstructionCounts:
    """Keeps the blocks that have run. `locate` returns the sink's number for a leaf's location."""

    def __init__(self, leaves: Leaves, locate: Callable[[Leaf, CpuState], int], sink: Sink) -> None:
        self._leaves, self._locate, self._sink = leaves, locate, sink
        self._blocks: dict[int, _Announced] = {}
        self.notices = [_COUNTS_LOST]

    def announce(self, snapshot: Snapshot, block: NewBlock, process: ProcessMap) -> None:
        """Identify a block's code now, since the guest may replace it."""
        leaf = self._leaves.identify(snapshot.state, snapshot.code, process)
        state = snapshot.state._replace(registers=())
        announced = _Announced(block, snapshot.time_ns, snapshot.cpu, state, leaf)
        self._blocks.setdefault(block.first_counter, announced)

    def add(self, counters: bytes) -> None:
        """Give the sink a count for each instruction that has run, from the source's counters."""
        counts = array("Q", counters)
        self.notices, unnamed = [_NO_ROOM] if counts[0] else [], sum(counts)
        for block, time_ns, cpu, state, leaf in self._blocks.values():
            if not (leaf.found or leaf.is_in_program):
                # Its file may have been placed since.
                leaf = self._leaves.identify(state, leaf.window, leaf.process)
            address, first = leaf.at.address, block.first_counter
            for size, count in zip(
                block.sizes, counts[first : first + len(block.sizes)], strict=False
            ):
                if count:
                    location = self._locate(leaf.moved_to(CodeAddress(address, False)), state)
                    self._sink.add_count(location, time_ns, cpu, state.privilege, count)
                    unnamed -= count
                address += size
        if unnamed:
            location = self._sink.add_location(Location(0, False, None, None, (Frame(UNKNOWN),)))
            self._sink.add_count(location, 0, 0, 0, unnamed)
