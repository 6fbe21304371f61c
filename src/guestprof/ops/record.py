"""The operation `record`: sampling a guest into a file."""

from dataclasses import dataclass, field
from pathlib import Path

from guestprof.capture.engines import WITH_LIBRARY, wants_library
from guestprof.errors import UsageError
from guestprof.files import DEFAULT_RECORDING
from guestprof.ops.counter_sources import parse_specs
from guestprof.ops.sessions import (
    NamingFiles,
    Observer,
    Recorded,
    SamplingOptions,
    SessionOptions,
    sample_into,
)
from guestprof.ops.shells import ShellOptions, guest_shell
from guestprof.profile.destination import check_destination
from guestprof.profile.writer import RecordingWriter
from guestprof.record.counting import CountingPlan


@dataclass(frozen=True, kw_only=True)
class RecordOptions:
    """What to record and how, and where to write it."""

    session: SessionOptions
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    files: NamingFiles = field(default_factory=NamingFiles)
    output: Path = DEFAULT_RECORDING
    # The counters to store along the recording, each as PROVIDER[:METRIC[:SCOPE]].
    counters: tuple[str, ...] = ()
    # The guest's shell, for the counters of the provider `guest`.
    shell: ShellOptions = field(default_factory=ShellOptions)

    def __post_init__(self) -> None:
        if self.sampling.period and not self.session.target.command:
            raise UsageError("--event instructions needs a command after `--` that starts QEMU.")
        if self.session.stop_at and not wants_library(self.sampling.engine):
            raise UsageError(f"--stop-at needs engine {WITH_LIBRARY}.", "Leave --engine out.")


def record(options: RecordOptions, observer: Observer) -> Recorded:
    """Record a guest. If no sample is taken, this raises and leaves the output as it was."""
    specs = parse_specs(options.counters)
    if any(spec.provider == "guest" for spec in specs) != bool(options.shell.where):
        raise UsageError("--guest and a --counter of the provider guest go together.")
    plan = options.session.plan("record", observer.notify)
    check_destination(options.output)
    with guest_shell(options.shell) as shell:
        counting = CountingPlan(
            specs=specs,
            shell=shell,
            is_launched=bool(plan.command),
            starts_at_boot=bool(plan.command and not (plan.start_on or plan.start_at)),
        )
        return sample_into(
            RecordingWriter(
                options.output, "instructions" if options.sampling.period else "samples"
            ),
            plan,
            options.sampling,
            options.files,
            observer,
            duration=options.session.duration,
            counting=counting if specs else None,
        )
