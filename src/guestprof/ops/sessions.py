"""The options and the result that every operation shares which records a guest."""

from dataclasses import dataclass, field, replace

from guestprof.analysis.quality import sampling_notes
from guestprof.capture.engines import AUTO, wants_library
from guestprof.capture.sampler import SamplingRequest
from guestprof.capture.sampler_process import SamplerProcess
from guestprof.capture.source import Qualities
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notice, Notify
from guestprof.ops.targets import TargetOptions, require_target
from guestprof.profile.model import Circumstances
from guestprof.profile.sink import Sink
from guestprof.record.counting import CountingPlan
from guestprof.record.observer import ENGINE_NOT_USED, Beginning, Controls, Observer, Progress
from guestprof.record.plan import SessionPlan
from guestprof.record.recorder import NamingFiles
from guestprof.record.sampling import sample_guest

__all__ = [
    "ENGINE_NOT_USED",
    "Beginning",
    "Controls",
    "NamingFiles",
    "Observer",
    "Progress",
    "Recorded",
    "SamplingOptions",
    "SessionOptions",
    "sample_into",
]


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """Which guest to record, and when to start and end. `SessionPlan` describes the fields.

    Making one raises UsageError if the options contradict one another.
    """

    target: TargetOptions = field(default_factory=TargetOptions)
    # Seconds from the start of the recording.
    duration: float | None = None
    while_command: str | None = None
    start_on: str | None = None
    stop_on: str | None = None
    start_at: str | None = None
    start_timeout: float | None = None
    send: str | None = None
    keep_running: bool = False
    check: bool = False
    is_quiet: bool = False

    def __post_init__(self) -> None:
        texts = {
            "--start-on": self.start_on,
            "--stop-on": self.stop_on,
            "--start-at": self.start_at,
            "--while": self.while_command,
        }
        if empty := [flag for flag, text in texts.items() if text == ""]:
            raise UsageError(f"{empty[0]} needs some text.")
        if self.send is not None and not self.start_on:
            raise UsageError(
                "--send needs --start-on: a guest mangles what is typed before it is ready."
            )
        if not self.target.command and (self.start_on or self.stop_on or self.keep_running):
            raise UsageError(
                "--start-on, --stop-on, --send and --keep-running need a command after `--`."
            )
        if not self.target.command and (self.start_at or self.check):
            raise UsageError("--start-at and --check need a command after `--`.")
        if self.start_at and self.start_on:
            raise UsageError("Give --start-at or --start-on, and not both.")

    def plan(self, verb: str, notify: Notify) -> SessionPlan:
        """Return the plan. If no guest is named, list those that `verb` could take, and raise."""
        require_target(self.target, verb, notify)
        return SessionPlan(
            target=self.target.running(),
            command=self.target.command,
            while_command=self.while_command,
            start_on=self.start_on,
            stop_on=self.stop_on,
            start_at=self.start_at,
            start_timeout=self.start_timeout,
            check=self.check,
            send=self.send,
            keep_running=self.keep_running,
            is_quiet=self.is_quiet,
        )


@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """How to take samples."""

    engine: str = AUTO
    # Samples a second for each vCPU. None leaves it to the engine.
    rate: float | None = None
    stacks: bool = True
    # Whether each sample says what the host was doing for the guest.
    host: bool = False
    # How often a second the threads that are not running are sampled, or 0 for never.
    waiting_rate: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Recorded:
    """How a recording went that took at least one sample."""

    circumstances: Circumstances
    samples: int
    qualities: Qualities
    # What a user should know before trusting the samples. These are not given to the observer,
    # so that a caller can show them after its own account of the recording.
    notices: list[Notice]
    # What went wrong after sampling had begun. The samples until then are kept all the same.
    failure: GuestprofError | None


def sample_into(
    sink: Sink,
    plan: SessionPlan,
    sampling: SamplingOptions,
    files: NamingFiles,
    observer: Observer,
    *,
    duration: float | None,
    counting: CountingPlan | None = None,
) -> Recorded:
    """Sample a live guest into a sink, and close the sink."""
    request = SamplingRequest(engine=sampling.engine, rate=sampling.rate, duration=duration)
    source = SamplerProcess(request)
    plan = replace(plan, with_library=wants_library(sampling.engine))
    sampled = sample_guest(
        plan,
        source,
        sink,
        files,
        observer,
        stacks=sampling.stacks,
        host=sampling.host,
        waiting_rate=sampling.waiting_rate,
        counting=counting,
    )
    circumstances = sampled.circumstances
    return Recorded(
        circumstances=circumstances,
        samples=sampled.samples,
        qualities=sampled.qualities,
        notices=[*sampling_notes(circumstances), *circumstances.notices],
        failure=sampled.failure,
    )
