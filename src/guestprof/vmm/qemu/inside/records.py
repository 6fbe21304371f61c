"""Reading what the library has written to shared memory. `library/records.h` has the layout."""

import mmap
import struct
import threading
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from guestprof.machine import StackCopy, ThreadLabel

_HEADER_SIZE, _TICK_RING_SIZE, _VISIT_RING_SIZE = 64 << 10, 4 << 20, 32 << 20
SHARED_SIZE = _HEADER_SIZE + _TICK_RING_SIZE + _VISIT_RING_SIZE

# The words of the header.
_TICKS_READ, _VISITS_READ, _TICKS_WRITTEN, _VISITS_WRITTEN, _FIRST_TOTAL = range(5)
_FIRST_SERVED = 8
_ENDING, _COUNTS_AT, _COUNT_COUNT, _VISITS_HANDLED = range(
    _FIRST_SERVED + 1024, _FIRST_SERVED + 1028
)

_TICK, _VISIT, _PIECE = (struct.Struct(f"={count}Q") for count in (5, 6, 3))
_CODE, _STACK, _TICK_CODE, _TICK_STACK, _HOST_REGISTERS, _HOST_STACK, _THREAD = range(7)
_COUNTED, _SIZES = 7, 8
_LAST_BLOCK, _RECENT_BLOCK, _VOID, _PC_ALONE = range(4)

Values = tuple[int, ...]
# Some memory, with its address.
Piece = tuple[int, bytes]


class Totals(NamedTuple):
    """What the library has counted since we connected."""

    # Ticks that came late, that never came, and that found a ring full.
    late: int
    missed: int
    dropped: int
    held_ns: int


class Ending(IntEnum):
    """Why the library has ended the recorded stretch."""

    NOT_ENDED = 0
    BY_ORDER = 1
    AT_STOP = 2
    AT_EXIT = 3


class Counted(NamedTuple):
    """What a visit has besides while instructions are counted. `struct counted` explains each."""

    time_ns: int
    is_sample: int
    is_waiting: int
    first_counter: int
    page_key: int
    offset: int


class Glimpse(NamedTuple):
    """One vCPU at a tick, as the library's own thread saw it while the vCPU ran on."""

    time_ns: int
    vcpu: int
    # The number of the visit that goes with it, or 0 if the plan has no visits.
    visit: int
    # None if the visit's have to serve, as under KVM and for a halted vCPU that has not moved.
    values: Values | None
    # Whether it is certain that the block that it was in is the last before the visit.
    is_in_last_block: bool
    # Whether all its values but the PC were read too late.
    has_only_pc: bool = False


class Visit(NamedTuple):
    """One vCPU at the end of a block soon after a tick, as its own thread has copied it."""

    vcpu: int
    number: int
    values: Values
    # The code at its PC and at the tick's, by address.
    code: dict[int, bytes]
    tick_code: dict[int, bytes]
    stack: StackCopy
    # Empty unless the vCPU was on another stack at the tick.
    tick_stack: StackCopy
    # Whether its stack lay in no region of the plan.
    has_missed: bool
    # The start of the block that was running at the tick, if the plan asked and it is known.
    block_pc: int | None
    # If the plan asked: the host's PC with its registers, and the host's stack.
    host: tuple[Piece, ...]
    # The thread that it was running, if the plan says how to tell.
    thread: ThreadLabel | None
    counted: Counted | None = None
    # If it announces a block: the size of each instruction.
    sizes: bytes = b""


class Records:
    """The memory that the library shares, for plans that have `value_count` values for a vCPU."""

    def __init__(self, memory: mmap.mmap, value_count: int) -> None:
        self._memory = memory
        self._words = memoryview(memory).cast("Q")
        self._values = struct.Struct(f"={value_count}Q")
        self._fence_lock = threading.Lock()

    def totals(self) -> Totals:
        return Totals(*self._words[_FIRST_TOTAL:_FIRST_SERVED])

    def last_served(self, vcpu: int) -> int:
        """Return the number of the latest visit of a vCPU's that has ended."""
        return self._words[_FIRST_SERVED + vcpu]

    def ending(self) -> Ending:
        return Ending(self._words[_ENDING])

    def place_of_counts(self) -> tuple[int, int]:
        """Return the address and size of the counts in QEMU's process, after the stretch."""
        self._fence()
        return self._words[_COUNTS_AT], 8 * self._words[_COUNT_COUNT]

    def note_handled(self) -> None:
        """Let go any vCPU that waits at one of the visits that have been taken."""
        self._words[_VISITS_HANDLED] = self._words[_VISITS_READ]

    def take_glimpses(self) -> list[Glimpse]:
        """Return the glimpses that have been written since the last call, in order."""
        memory, glimpses = self._memory, []
        for at in self._starts(_TICKS_READ, _TICKS_WRITTEN, _HEADER_SIZE, _TICK_RING_SIZE):
            _, time_ns, vcpu, visit, timing = _TICK.unpack_from(memory, at)
            values = None if timing == _VOID else self._values.unpack_from(memory, at + _TICK.size)
            is_last, has_only_pc = timing == _LAST_BLOCK, timing == _PC_ALONE
            glimpses.append(Glimpse(time_ns, vcpu, visit, values, is_last, has_only_pc))
        return glimpses

    def take_visits(self) -> list[Visit]:
        """Return the visits that have been written since the last call, in order."""
        ring = _HEADER_SIZE + _TICK_RING_SIZE
        starts = self._starts(_VISITS_READ, _VISITS_WRITTEN, ring, _VISIT_RING_SIZE)
        return [read_visit(self._memory, at, self._values) for at in starts]

    def _starts(self, read: int, written: int, ring: int, ring_size: int) -> Iterator[int]:
        """Yield where each new record of a ring is, and then give their room back."""
        words = self._words
        position, end = words[read], words[written]
        self._fence()
        while position < end:
            offset = position % ring_size
            if size := words[(ring + offset) >> 3]:
                yield ring + offset
            position += size or ring_size - offset
        self._fence()
        words[read] = position

    def _fence(self) -> None:
        """Keep an Arm host from reordering our reads and writes of the shared memory.

        Python has no barrier as such, but a release that an acquire follows is one there.
        """
        for _ in range(2):
            with self._fence_lock:
                pass

    def close(self) -> None:
        """Let go of the shared memory, so that its owner can close it."""
        self._words.release()


def read_visit(memory: bytes | mmap.mmap, start: int, values: struct.Struct) -> Visit:
    """Return the visit whose record is at `start`."""
    record_size, vcpu, number, has_missed, has_block, block_pc = _VISIT.unpack_from(memory, start)
    at, end = start + _VISIT.size + values.size, start + record_size
    by_role: list[list[Piece]] = [[], [], [], [], [], [], [], [], []]
    while at < end:
        role, address, size = _PIECE.unpack_from(memory, at)
        at += _PIECE.size
        by_role[role].append((address, memory[at : at + size]))
        at += size + 7 & -8
    thread = None
    for address, data in by_role[_THREAD]:
        its_id = int.from_bytes(data[:8], "little", signed=True)
        thread = ThreadLabel(address, its_id, data[8:].partition(b"\0")[0])
    return Visit(
        vcpu,
        number,
        values.unpack_from(memory, start + _VISIT.size),
        dict(by_role[_CODE]),
        dict(by_role[_TICK_CODE]),
        tuple(by_role[_STACK]),
        tuple(by_role[_TICK_STACK]),
        bool(has_missed),
        block_pc if has_block else None,
        (*by_role[_HOST_REGISTERS], *by_role[_HOST_STACK]),
        thread,
        Counted(*memoryview(by_role[_COUNTED][0][1]).cast("Q")) if by_role[_COUNTED] else None,
        by_role[_SIZES][0][1] if by_role[_SIZES] else b"",
    )
