"""A profile: samples, the stacks that they point to, and the code that those are made of."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.notices import Notice

FIRMWARE, USER, UNKNOWN, TRUNCATED = "[firmware]", "[user]", "[unknown]", "[truncated]"
KERNEL, EXCEPTION_RETURN = "[kernel]", "[exception return]"
# The program of the kernel's work for one that could not be told.
UNKNOWN_PROGRAM = "[unknown program]"
# What filters leave in place of frames.
HIDDEN, OTHER = "[hidden]", "[other]"

# At most this many of a stack's outermost frames only lead to its thread's own function.
MOST_LAUNCHERS = 3

# The last frame of a thread that waits for an event, and of one that waits for a CPU.
BLOCKED, READY = "[blocked]", "[ready]"
# In place of a waiting thread's stack.
NOT_READ, WOKEN = "[stack not read]", "[woken while read]"

Column = NDArray[np.int64]
Unit = Literal["samples", "nanoseconds", "instructions", "events"]
Origin = Literal["recording", "folded", "tracing-flame", "perf script", "perfcore"]


class Frame(NamedTuple):
    """A function, and the place in its source that an address stands for. Line 0 is unknown."""

    function: str
    file: str | None = None
    line: int = 0
    # The file that defines the function, which tells static functions of one name apart.
    home: str | None = None


class Mapping(NamedTuple):
    """A file, as the guest ran it. The bias is run address minus link address."""

    path: str
    build_id: str | None
    bias: int


class CodeSample(NamedTuple):
    """A piece of the guest's code, by which a file can be matched later."""

    address: int
    data: bytes


class Location(NamedTuple):
    """An address that turns up in stacks, as the guest ran it, with its names."""

    address: int
    # If so, the frames are those of the byte before the address, which is in the call.
    is_return: bool
    # Indexes into the profile's lists.
    mapping: int | None
    code: int | None
    # Innermost first: all but the last were inlined.
    frames: tuple[Frame, ...]


class Ending(IntEnum):
    """How the walk of a stack ended."""

    # It reached the outermost frame.
    WHOLE = 0
    # It stopped short, so outer frames are missing.
    TRUNCATED = 1
    # Only the PC was taken.
    NOT_WALKED = 2


class Stack(NamedTuple):
    """One distinct call stack, which any number of samples may have."""

    # Indexes of locations, innermost first.
    locations: tuple[int, ...]
    ending: Ending
    # Why it ends there, as a code of `unwind.reasons`. It is empty where that is not known.
    reason: str = ""


class Context(NamedTuple):
    """Whose work a sample is, as far as that is known."""

    program: str | None = None
    thread: str | None = None


class Samples(NamedTuple):
    """All samples of a profile, as columns of equal length."""

    time_ns: Column
    cpu: Column
    # 0 for the kernel, 1 for user mode.
    privilege: Column
    idle: Column
    # The page-table root, or -1 with paging off.
    space: Column
    # Indexes into the profile's lists.
    stack: Column
    context: Column
    # In the profile's unit. A folded file with fractions makes this column, and its sums, floats.
    weight: Column
    # An index into the profile's `host_activities`. It is 0 where the profile has none.
    host: Column
    # The stack pointer of the outermost frame, without its top bit, if the stack is known to be a
    # thread's. Otherwise it is 0.
    stack_base: Column
    # One more than an index into the profile's `locks`, or 0 if the sample was spinning on none.
    lock: Column

    @classmethod
    def of(cls, table: Column) -> "Samples":
        """Return the samples in an array that has one row for each column."""
        return cls(*table.reshape(len(cls._fields), -1))

    def where(self, keep: NDArray[np.bool_]) -> "Samples":
        """Return the samples for which `keep` is true."""
        return Samples(*(column[keep] for column in self))


class Lock(NamedTuple):
    """A word of the guest's memory that a vCPU has spun on."""

    address: int
    # Of the variable that holds it, or of a part of that. It is None on the heap.
    name: str | None


class Waits(NamedTuple):
    """The samples of threads that were not running, as columns. No view of CPU time sees them."""

    stacks: list[Stack]
    time_ns: Column
    # Indexes into `stacks`, and into the profile's `contexts`.
    stack: Column
    context: Column
    # 1 if the thread was waiting for a CPU, and 0 if it was blocked.
    is_ready: Column
    weight_ns: Column


class Phase(NamedTuple):
    """A named stretch of a recording, on its samples' clock."""

    name: str
    start_ns: int
    end_ns: int


class CounterSeries(NamedTuple):
    """Readings taken along a recording, on its samples' clock."""

    name: str
    # A gauge is a level. Any other only rises, with wrap-around already taken out.
    is_gauge: bool
    unit: str
    times_ns: list[int]
    values: list[float]


class SpanStatistics(NamedTuple):
    """The calls of one span, each timed from its entry to its exit."""

    name: str
    calls: int
    total_ns: int
    p50_ns: int
    p99_ns: int
    max_ns: int


@dataclass
class Circumstances:
    """How a recording was taken. The names are keys of its file and of `report --json`."""

    engine: str = ""
    rate: float = 0.0
    stacks: bool = True
    # Whether the engine's samples gather in some places, whatever the time spent there.
    biased: bool = False
    # Whether samples were checked for spinning on a lock.
    locks: bool = False
    cpu: str = ""
    vcpus: int = 0
    accelerator: str = ""
    qemu_version: str = ""
    started: str = ""
    # Seconds spent sampling, seconds for which the guest was paused by others, and seconds for
    # which we held a vCPU, summed over vCPUs.
    duration: float = 0.0
    paused: float = 0.0
    held: float = 0.0
    # Seconds for which a vCPU was ready to run and the host had no core for it, summed over vCPUs.
    queued: float = 0.0
    # The mean number of instructions between samples, or 0 if they were taken by time.
    period: int = 0
    # Moments at which all vCPUs were sampled, and those that came late or never.
    ticks: int = 0
    late: int = 0
    missed: int = 0
    # Samples of single vCPUs that could not be taken.
    failed: int = 0
    # Of a trace: the entries and exits that were read, and those that were overwritten first.
    events_kept: int = 0
    events_lost: int = 0
    # None if the recorder never finished.
    ended_by: str | None = None
    # What a reader should know before trusting the profile.
    notices: list[Notice] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """Each notice as one piece of text."""
        return [str(notice) for notice in self.notices]

    def as_json(self) -> dict[str, Any]:
        """Return the keys and values that the file and `report --json` give."""
        return {**asdict(self), "warnings": self.warnings}

    @property
    def start_time(self) -> float | None:
        """When the recording started, in whole seconds since 1970, if that is known."""
        try:
            return datetime.fromisoformat(self.started).timestamp()
        except (ValueError, OverflowError):
            return None

    @property
    def achieved_rate(self) -> float:
        """The ticks a second that were really taken."""
        return self.ticks / self.duration if self.duration else 0.0


@dataclass
class Profile:
    """A recording or an imported file: weighted samples, and the tables that they refer to."""

    samples: Samples
    stacks: Sequence[Stack]
    locations: list[Location]
    mappings: list[Mapping] = field(default_factory=list)
    code: list[CodeSample] = field(default_factory=list)
    recording: Circumstances = field(default_factory=Circumstances)
    unit: Unit = "samples"
    contexts: list[Context] = field(default_factory=lambda: [Context()])
    phases: list[Phase] = field(default_factory=list)
    counters: list[CounterSeries] = field(default_factory=list)
    spans: list[SpanStatistics] = field(default_factory=list)
    origin: Origin = "recording"
    # The columns of `samples` that the file said nothing of. They are all zeros.
    lacks: frozenset[str] = frozenset()
    # Given where one stack has both kernel and user frames, so its privilege cannot tell.
    kernel_locations: frozenset[int] | None = None
    # The weight that filters took away.
    filtered_out: int = 0
    # How many outermost locations of every stack are labels, such as `cpu0`, and not code.
    root_labels: int = 0
    # The run addresses in named code that x86 ran in a 16-bit mode.
    in_16_bits: frozenset[int] = frozenset()
    # What the host may have been doing for the guest, such as "device hpet". The first is "", for
    # the guest's own code. The list is empty unless that was recorded.
    host_activities: list[str] = field(default_factory=list)
    # Whether those have been put on the stacks, as innermost frames.
    shows_host: bool = False
    # The locations among the outermost of stacks that follow a call through a pointer.
    indirect_calls: frozenset[int] = frozenset()
    locks: list[Lock] = field(default_factory=list)
    # None unless they were recorded, and also once they have been made the samples.
    waits: Waits | None = None
    # What the samples measure, after `analysis.waiting` has had its say.
    time_kind: Literal["cpu", "waiting", "wall"] = "cpu"
    # Whether each function's own weight is a count, as `exact_counts.py` describes.
    has_exact_counts: bool = False

    @property
    def total(self) -> int:
        """The weight of all samples, idle ones included."""
        total: int = self.samples.weight.sum().item()
        return total

    @property
    def idle(self) -> int:
        """The weight of the idle samples."""
        idle: int = self.samples.weight[self.samples.idle != 0].sum().item()
        return idle

    @property
    def counts_samples(self) -> bool:
        """Whether the statistics of sampling apply to the weights."""
        return self.unit == "samples" and self.samples.weight.dtype.kind == "i"

    @property
    def seconds_per_weight(self) -> float | None:
        """The time that one unit of weight stands for, or None if the weights are bare counts."""
        if self.unit == "nanoseconds":
            return 1e-9
        rate = self.recording.achieved_rate
        return 1 / rate if rate > 0 and self.unit == "samples" else None

    def weights(self, with_idle: bool = False) -> list[int]:
        """Return, for each stack, the weight of the samples that have it."""
        weight = (
            self.samples.weight if with_idle else self.samples.weight * (self.samples.idle == 0)
        )
        sums = np.zeros(len(self.stacks), weight.dtype)
        np.add.at(sums, self.samples.stack, weight)
        by_stack: list[int] = sums.tolist()
        return by_stack

    def walked_weight(self) -> int:
        """Return the weight of the busy samples whose stacks were walked."""
        pairs = zip(self.stacks, self.weights(), strict=True)
        return sum(weight for stack, weight in pairs if stack.ending is not Ending.NOT_WALKED)

    def whole_share(self) -> float:
        """Return the share of whole stacks among the busy samples whose stacks were walked."""
        by_ending = dict.fromkeys(Ending, 0)
        for stack, weight in zip(self.stacks, self.weights(), strict=True):
            by_ending[stack.ending] += weight
        walked = by_ending[Ending.WHOLE] + by_ending[Ending.TRUNCATED]
        return by_ending[Ending.WHOLE] / walked if walked else 0.0
