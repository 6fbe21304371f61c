"""The operation `qprofiler`: counting a running guest's samples by source line."""

from dataclasses import dataclass, replace

from guestprof.analysis.places import hottest_lines
from guestprof.errors import UsageError
from guestprof.files import GivenPath
from guestprof.notices import note
from guestprof.ops.sessions import (
    NamingFiles,
    Observer,
    Recorded,
    SamplingOptions,
    SessionOptions,
    sample_into,
)
from guestprof.ops.targets import TargetOptions
from guestprof.output.text import percent
from guestprof.profile.memory_sink import MemoryRecording
from guestprof.profile.model import Frame


@dataclass(frozen=True, kw_only=True)
class QprofilerOptions:
    """Which guest to sample, for how many seconds, and with how many between samples."""

    qmp: str
    duration: float
    interval: float
    elf: GivenPath | None = None


@dataclass(frozen=True)
class QprofilerResult:
    """How sampling went, and each source line with its samples, the hottest first."""

    recorded: Recorded
    lines: list[tuple[Frame, int]]


def qprofiler(options: QprofilerOptions, observer: Observer) -> QprofilerResult:
    """Sample PCs alone. Samples of halted vCPUs are counted too, as qprofiler counts them."""
    if not options.qmp:
        raise UsageError("--path needs QEMU's QMP socket.")
    if options.interval >= options.duration:
        raise UsageError(
            "--frequency is the seconds between samples, so it has to be below --duration. "
            f"For {options.interval:g} Hz, give --frequency={1 / options.interval:g}."
        )
    recording = MemoryRecording()
    recorded = sample_into(
        recording,
        SessionOptions(target=TargetOptions(qmp=options.qmp)).plan("qprofiler", observer.notify),
        SamplingOptions(rate=1 / options.interval, stacks=False),
        NamingFiles(elves=[options.elf] if options.elf else []),
        observer,
        duration=options.duration,
    )
    profile = recording.profile()
    if profile.idle:
        share = percent(profile.idle, profile.total)
        text = f"{share} of the samples are of halted vCPUs, and are in the rows."
        recorded = replace(recorded, notices=[*recorded.notices, note("idle-in-rows", text)])
    return QprofilerResult(recorded, list(hottest_lines(profile, with_idle=True)))
