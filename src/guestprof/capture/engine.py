"""What an engine must provide. An engine is one way to take samples of one kind of guest."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import ClassVar, Generic, TypeVar

from guestprof.capture.clock import Clock
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Qualities, Reason
from guestprof.capture.stack_copier import StackCopier
from guestprof.capture.surveyor import Surveyor
from guestprof.capture.threads.labeller import Labeller
from guestprof.guest.memory import GuestMemory
from guestprof.guest.protocol import Guest
from guestprof.machine import CpuState, Paging, Snapshot, ThreadLabel
from guestprof.notices import Notice

AnyGuest = TypeVar("AnyGuest", bound=Guest)

# The snapshots of one moment, one for each vCPU that could be read.
Tick = list[Snapshot]


class Engine(ABC, Generic[AnyGuest]):
    """Takes samples of a guest for a `Sampler`, which collects them whenever `due_ns` has come.

    An engine whose samples arise by themselves, as in a buffer that something else fills, derives
    from this class and hands over all that have come. One that has to be told when to take each
    sample derives from `PolledEngine`. Making an engine raises UnavailableError if it cannot serve
    the guest.
    """

    # The class of the guests that it is for, or several.
    guest_type: ClassVar[type[Guest] | tuple[type[Guest], ...]]
    # How it samples, as a clause that begins with "it".
    summary: str
    default_rate: ClassVar[float]
    takes_stacks: ClassVar[bool] = True
    # Whether it pauses the whole guest even where no stacks are wanted.
    always_stops_guest: ClassVar[bool] = False
    # Whether it fills in `Snapshot.host` where the policy asks for that.
    tells_host_activity: ClassVar[bool] = False
    # Whether it samples one vCPU at a time, by its instructions, and also counts those.
    counts_instructions: ClassVar[bool] = False

    # Why it takes no samples for now, although the guest may be running. `tend` clears it.
    standing_aside: Notice | None = None

    # `_open` sets these two.
    qualities: Qualities
    memory: GuestMemory

    def __init__(self, guest: AnyGuest, policy: CapturePolicy, rate: float | None = None) -> None:
        self.guest = guest
        self.rate = rate or self.default_rate
        self.wants_host_activity = policy.host
        self.period, self.starts_with_guest = policy.instruction_period, policy.starts_with_guest
        # What `_open` has found that a reader of the recording should know.
        self.notices: list[Notice] = []
        self.copier = StackCopier(policy) if policy.stacks and self.takes_stacks else None
        self.surveyor = Surveyor(guest.cpu, policy)
        self.threads = policy.threads
        self._labeller = policy.threads and Labeller(policy.threads)
        # When `collect` is next to be called, on the host's monotonic clock.
        self.due_ns = 0
        # These have the meanings that they have in `SamplingTotals`.
        self.late = self.missed = self.held_ns = 0
        with ExitStack() as resources:
            self._open(resources)
            self._resources = resources.pop_all()

    @classmethod
    def why_not_meant_for(cls, guest: AnyGuest) -> str | None:
        """Return why the engine is not for a guest that is run in this way, or None if it is.

        `auto` passes over such an engine without a word, since nothing is wrong. `doctor` says why.
        """
        return None

    @abstractmethod
    def _open(self, resources: ExitStack) -> None:
        """Get ready to sample. What is put in `resources` is undone when the engine is closed."""

    @abstractmethod
    def collect(self, now_ns: int, origin_ns: int) -> list[Tick]:
        """Return the ticks that are due, timed from `origin_ns`, and move `due_ns` on."""

    @abstractmethod
    def look(self) -> Tick:
        """Return the vCPUs as they are now, without counting that as a sample."""

    def skip(self, now_ns: int) -> int:
        """Drop the ticks that are due, since nobody has room for them, and return their number."""
        return len(self.collect(now_ns, now_ns))

    def restart(self, now_ns: int) -> None:
        """Note that sampling starts, or goes on after a pause."""
        self.due_ns = now_ns

    def suspend(self, origin_ns: int) -> list[Tick]:
        """Note that sampling stops for now, and return the ticks that `collect` has not had."""
        return []

    def ending(self) -> Reason | None:
        """Return why the recording is over, if an event in the guest has decided that."""
        return None

    def finish(self, origin_ns: int) -> tuple[list[Tick], bytes | None]:
        """Note that sampling has ended. Return any ticks that are left, and `Batch.counters`."""
        return [], None

    def follow_vcpus(self) -> None:
        """Sample the vCPUs that the guest has now, after one was plugged in or taken out."""

    def set_policy(self, policy: CapturePolicy) -> None:
        self.surveyor.set_policy(policy)
        if self.copier:
            self.copier.policy = policy
        if policy.threads != self.threads:
            self.threads, self._labeller = (
                policy.threads,
                policy.threads and Labeller(policy.threads),
            )

    def thread_of(self, cpu: int, state: CpuState) -> ThreadLabel | None:
        """Return the thread that a vCPU is running, if the policy says how to tell."""
        return self._labeller.label(self.memory, cpu, state) if self._labeller else None

    def code_window(self, state: CpuState) -> bytes:
        """Return the code for a snapshot. While programs are told apart, theirs is read afresh."""
        return self.memory.code_window(state, self.surveyor.is_on)

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """Return memory that does not change, such as code, while the guest runs."""
        return self.memory.read(space, address, size)

    def spare_cores(self) -> set[int]:
        """Return the host's cores on which work would not slow the guest, if any are known."""
        return set()

    def tend(self) -> None:
        """Do any chores. This is called many times a second, whatever the rate."""

    def close(self) -> None:
        self._resources.close()


class PolledEngine(Engine[AnyGuest]):
    """An engine that takes one sample of each vCPU whenever a clock with random gaps says so."""

    def __init__(self, guest: AnyGuest, policy: CapturePolicy, rate: float | None = None) -> None:
        super().__init__(guest, policy, rate)
        self._clock = Clock(self.rate)

    @abstractmethod
    def sample(self, time_ns: int) -> Tick:
        """Sample every vCPU now. The result is empty if the guest turns out to be paused."""

    def collect(self, now_ns: int, origin_ns: int) -> list[Tick]:
        self._advance_clock(now_ns)
        return [self.sample(now_ns - origin_ns)]

    def look(self) -> Tick:
        # A survey's pages are handed over once, so they must not go with a sample that is dropped.
        was_on, self.surveyor.is_on = self.surveyor.is_on, False
        try:
            return self.sample(0)
        finally:
            self.surveyor.is_on = was_on

    def skip(self, now_ns: int) -> int:
        self._advance_clock(now_ns)
        return 1

    def restart(self, now_ns: int) -> None:
        self._clock.restart(now_ns)
        self.due_ns = self._clock.due

    def _advance_clock(self, now_ns: int) -> None:
        clock = self._clock
        clock.tick(now_ns)
        self.due_ns, self.late, self.missed = clock.due, clock.late, clock.missed
