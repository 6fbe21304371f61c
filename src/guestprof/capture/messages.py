"""The messages between a recorder and its sampler process.

One channel takes orders and questions to the sampler, and brings answers back. Another brings
events, so that an answer never waits behind a backlog of samples.
"""

from typing import NamedTuple

from guestprof.capture.columns import Column, flattened, restored
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.source import Attached, Batch, Ended, Reason
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Table, VmmFamily
from guestprof.guest.target import Target
from guestprof.machine import CpuState, Paging


class Attach(NamedTuple):
    """The first order. `wants_log` asks for the sampler's debug log."""

    target: Target
    request: SamplingRequest
    policy: CapturePolicy
    wants_log: bool


class SetSampling(NamedTuple):
    is_on: bool


class Finish(NamedTuple):
    reason: Reason


class ReadMemory(NamedTuple):
    """Answered with bytes."""

    space: Paging | None
    address: int
    size: int


class ReadStates(NamedTuple):
    """Answered with each vCPU's state. No sample is counted."""


class ReadMetrics(NamedTuple):
    """Answered with a table of what the virtual machine monitor has counted."""

    family: VmmFamily


Question = ReadMemory | ReadStates | ReadMetrics
Answer = bytes | list[CpuState] | Table | GuestprofError
Order = Attach | SetSampling | CapturePolicy | Finish | Question


class Connected(NamedTuple):
    """`Attached`, with what else the recorder's view of the guest has to know."""

    attached: Attached
    memory_is_slow: bool


class LogLine(NamedTuple):
    """A line of the sampler's debug log, for the recorder to log as its own."""

    logger: str
    text: str


class FlatBatch(NamedTuple):
    """A batch whose snapshots are taken apart into columns of plain values.

    The channel carries those many times faster than named tuples, and the sampler must not stall.
    Every field travels, so a new one needs no change here.
    """

    snapshots: Column
    sleepers: Column
    # The batch without those.
    rest: Batch

    @classmethod
    def of(cls, batch: Batch) -> "FlatBatch":
        rest = batch._replace(snapshots=[], sleepers=())
        return cls(flattened(batch.snapshots), flattened(batch.sleepers), rest)

    def restored(self) -> Batch:
        """Return the batch that this was made of."""
        return self.rest._replace(
            snapshots=list(restored(self.snapshots)), sleepers=restored(self.sleepers)
        )


Report = Connected | FlatBatch | Ended | LogLine
