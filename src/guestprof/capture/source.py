"""What a recorder asks of a source of samples, and the events that the source gives back.

A source gives one `Attached`, then any number of `Batch`es, and at last one `Ended`. If it cannot
attach, it gives only the `Ended`.
"""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from guestprof.capture.policy import CapturePolicy
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.protocol import GuestInfo, GuestView
from guestprof.guest.target import Target
from guestprof.machine import Snapshot
from guestprof.notices import Notice
from guestprof.recipes.threads import Sleeper

# Why a recording ended. Recordings store these words.
Reason = Literal[
    "duration", "command", "marker", "interrupt", "guest exit", "guest paused", "error"
]


class Qualities(NamedTuple):
    """What a source declares about its samples, so that nothing has to be inferred from a name."""

    # Whether samples gather in some places of the guest, whatever the time that is spent there.
    is_biased: bool
    # Whether all registers are those of one instruction. If not, the PC is only the start of the
    # translated block that the others are somewhere in.
    is_exact: bool
    # Whether the guest waits for the source at times even though it is never held.
    delays_guest: bool = False


class Obstacle(NamedTuple):
    """Why an engine could not be used."""

    engine: str
    cause: str
    remedy: str


class Attached(NamedTuple):
    """The source has reached its guest, and is ready to sample."""

    guest: GuestInfo
    engine: str
    # How it samples, as a clause that begins with "it".
    summary: str
    qualities: Qualities
    # Samples a second for each vCPU, as asked for.
    rate: float
    # Whether it takes stacks, which not every engine can.
    stacks: bool
    # What stood in the way of each better engine.
    obstacles: Sequence[Obstacle] = ()
    # What a reader of the recording should know about the engine's samples.
    notices: Sequence[Notice] = ()


@dataclass
class SamplingTotals:
    """How sampling has gone since its start. A tick is a moment at which every vCPU is sampled."""

    ticks: int = 0
    # Ticks that came late, and ticks that never came.
    late: int = 0
    missed: int = 0
    # Samples of single vCPUs that could not be taken.
    failed: int = 0
    sampling_ns: int = 0
    # The time for which someone else had the guest paused.
    paused_ns: int = 0
    # The time for which we held a vCPU, summed over vCPUs.
    held_ns: int = 0
    # The time for which a vCPU waited for one of the host's cores, likewise, up to the last pause.
    queued_ns: int = 0
    # The zero of the samples' times on the host's monotonic clock. It is 0 until sampling starts.
    origin_ns: int = 0
    # The number of each vCPU that the guest has had at some time. Empty if the source does not say.
    vcpus: frozenset[int] = frozenset()


class Batch(NamedTuple):
    """The snapshots that were taken since the last batch, which may be none."""

    snapshots: list[Snapshot]
    totals: SamplingTotals
    guest_is_paused: bool = False
    # The host's cores on which the recorder would not slow the guest. Empty means any.
    spare_cores: AbstractSet[int] = frozenset()
    # Why the source takes no samples for now. That time counts as if the guest were paused.
    standing_aside: Notice | None = None
    # The samples of threads that were not running.
    sleepers: Sequence[Sleeper] = ()
    # In the last batch of a source that counts instructions: each counter, as a 64-bit word.
    counters: bytes | None = None


class Ended(NamedTuple):
    """No more samples will come. The guest can still be read until the source is closed."""

    reason: Reason
    error: GuestprofError | None = None

    @classmethod
    def by(cls, error: GuestprofError) -> "Ended":
        """Return the ending that an error causes. A guest that exits is no failure."""
        return cls("guest exit" if isinstance(error, GuestGoneError) else "error", error)


Event = Attached | Batch | Ended


class SampleSource(Protocol):
    """Samples one guest at its own pace, and pushes the snapshots to the recorder in batches."""

    def attach(self, target: Target, policy: CapturePolicy) -> None:
        """Begin to reach the guest. `receive` tells how that went."""

    def set_sampling(self, is_on: bool) -> None:
        """Start or suspend sampling. Times count from the first start."""

    def set_policy(self, policy: CapturePolicy) -> None:
        """Follow this policy as soon as possible. Batches that are on their way predate it."""

    def finish(self, reason: Reason) -> None:
        """Stop for good. The last batch and the `Ended` are still to be received."""

    def receive(self, timeout: float) -> Event | None:
        """Return the next event, or None if there was none within `timeout` seconds."""

    @property
    def guest(self) -> GuestView:
        """The guest, for reading what no snapshot has. It is there once `Attached` has come."""

    def notices(self) -> list[Notice]:
        """Return what went wrong in the source without ending it."""
        return []

    def close(self) -> None:
        """Let go of the guest, and return once it is as it was found. It may be called again."""
