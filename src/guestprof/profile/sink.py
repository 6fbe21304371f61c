"""Where a recorder puts what it collects: a file, memory, or the counts of a live view."""

from collections.abc import Sequence
from typing import Protocol

from guestprof.profile.model import (
    Circumstances,
    CodeSample,
    Context,
    CounterSeries,
    Ending,
    Location,
    Lock,
    Mapping,
    Phase,
)


class Sink(Protocol):
    """Takes a profile piece by piece.

    Each method that defines something returns the number by which later pieces refer to it. A sink
    that has no use for a kind of piece need not implement its method.
    """

    # How many samples have been added.
    samples: int
    # Whether locations should have source lines and inlined frames, which cost time to find.
    wants_lines: bool = True
    # Whether a program's addresses should be those of each process that runs it. If not, they are
    # those of the first, so that equal stacks are stored once.
    wants_exact_addresses: bool = False
    # Whether it is worth finding out which samples spin on a lock.
    wants_locks: bool = False

    def add_mapping(self, mapping: Mapping) -> int:
        return 0

    def add_code(self, code: CodeSample) -> int:
        return 0

    def add_context(self, context: Context) -> int:
        """Define a program and thread. Number 0 is there from the start, and names neither."""
        return 0

    def add_location(self, location: Location, is_user: bool = False) -> int:
        """Define an address with its frames."""

    def note_16_bit(self, address: int) -> None:
        """Record that the code at a run address ran in a 16-bit mode, which no file says."""
        return

    def add_stack(self, locations: Sequence[int], ending: Ending, reason: str = "") -> int:
        """Define a stack, innermost first. Its number is good at least for the next sample."""

    def note_host(self, activity: str) -> None:
        """Say what the host was doing at the next sample. Call it for every sample or none."""
        return

    def note_stack_base(self, base: int) -> None:
        """Give the next sample's `Samples.stack_base`. Call it for every sample or none."""
        return

    def note_indirect_call(self, location: int) -> None:
        """Record that a location follows a call through a pointer."""
        return

    def add_lock(self, lock: Lock) -> int:
        """Define a lock. Numbers start at 1, and a sink that has no use for locks returns 0."""
        return 0

    def note_lock(self, lock: int) -> None:
        """Say that the next sample was spinning on a lock."""
        return

    def add_wait(
        self, time_ns: int, stack: int, context: int, is_ready: bool, weight_ns: int
    ) -> None:
        """Add one sample of a thread that was not running, as the columns of `Waits` have it."""
        return

    def add_count(self, location: int, time_ns: int, cpu: int, privilege: int, count: int) -> None:
        """Say how often an instruction ran, as `Counts` has it. All come before the next flush."""
        return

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
        """Add one sample. The arguments have the meanings of the columns of `Samples`."""

    def add_phases(self, phases: Sequence[Phase]) -> None:
        return

    def add_counters(self, readings: Sequence[CounterSeries]) -> None:
        """Add readings, which go on from any earlier ones of the same name."""
        return

    def flush(self, circumstances: Circumstances) -> None:
        """Make all that has been added so far visible to readers, with these circumstances."""

    def close(self) -> None:
        return
