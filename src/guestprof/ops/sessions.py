"""The options and the result that every operation shares which records a guest."""

from dataclasses import dataclass, field, replace

from guestprof.analysis.quality import sampling_notes
from guestprof.capture.engines import AUTO, COUNTING, WITH_LIBRARY, wants_library
from guestprof.capture.policy import CapturePolicy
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
from guestprof.vmm.additions import Additions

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
    stop_at: str | None = None
    # Whether the guest's clocks and random numbers are made the same in every run.
    repeatable: bool = False
    start_timeout: float | None = None
    time_limit: float | None = None
    send: str | None = None
    keep_running: bool = False
    check: bool = False
    is_quiet: bool = False

    def __post_init__(self) -> None:
        texts = {
            "--start-on": self.start_on,
            "--stop-on": self.stop_on,
            "--start-at": self.start_at,
            "--stop-at": self.stop_at,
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
        if not self.target.command and (self.stop_at or self.repeatable):
            raise UsageError("--stop-at and --repeatable need a command after `--`.")
        if self.stop_at and self.stop_on:
            raise UsageError("Give --stop-at or --stop-on, and not both.")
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
            stop_at=self.stop_at,
            additions=Additions(repeatable=self.repeatable),
            start_timeout=self.start_timeout,
            time_limit=self.time_limit,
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
    # The mean number of instructions between samples, or 0 to sample by time.
    period: int = 0

    def __post_init__(self) -> None:
        for_time = {
            "--engine": self.engine not in (AUTO, WITH_LIBRARY),
            "--rate": self.rate,
            "--host": self.host,
            "--waiting": self.waiting_rate,
        }
        if self.period and (flags := [flag for flag, is_given in for_time.items() if is_given]):
            raise UsageError(
                f"{flags[0]} is for samples of time, and not for --event instructions."
            )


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
    # As in `Outcome`.
    status: int
    last_lines: str


def _engine_and_additions(plan: SessionPlan, sampling: SamplingOptions) -> tuple[str, Additions]:
    """Return the engine to ask for, and what a launched VMM needs for that engine and the plan."""
    if sampling.period:
        return COUNTING, plan.additions._replace(library=True, plugin="count")
    if plan.stop_at:
        return WITH_LIBRARY, plan.additions._replace(library=True, plugin="stop")
    return sampling.engine, plan.additions._replace(library=wants_library(sampling.engine))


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
    engine, additions = _engine_and_additions(plan, sampling)
    source = SamplerProcess(SamplingRequest(engine=engine, rate=sampling.rate, duration=duration))
    policy = CapturePolicy(
        stacks=sampling.stacks,
        host=sampling.host,
        waiting_rate=sampling.waiting_rate,
        instruction_period=sampling.period,
    )
    plan = replace(plan, additions=additions)
    outcome, qualities = sample_guest(
        plan, source, sink, files, observer, policy=policy, counting=counting
    )
    circumstances = outcome.circumstances
    return Recorded(
        circumstances=circumstances,
        samples=outcome.collected,
        qualities=qualities,
        notices=[*sampling_notes(circumstances), *circumstances.notices],
        failure=outcome.failure,
        status=outcome.status,
        last_lines=outcome.last_lines,
    )
