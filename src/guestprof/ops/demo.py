"""The operations of `demo`: recording the demo kernel, and handing out a copy of it."""

from dataclasses import dataclass, replace
from pathlib import Path

from guestprof.analysis.quality import profile_notices
from guestprof.demo.build import (
    DONE,
    QEMU,
    READY,
    SOURCE,
    WAITING_SOURCE,
    demo_kernel,
    qemu_command,
)
from guestprof.errors import GuestprofError
from guestprof.importers.load import load_profile
from guestprof.ops.ab import AbOptions
from guestprof.ops.record import RecordOptions, record
from guestprof.ops.sessions import NamingFiles, Observer, Recorded, SamplingOptions, SessionOptions
from guestprof.ops.targets import TargetOptions
from guestprof.profile.model import Profile

__all__ = [
    "QEMU",
    "SOURCE",
    "WAITING_SOURCE",
    "DemoRun",
    "demo",
    "demo_session",
    "fix_options",
    "kernel_for",
    "rounds_for",
]

# About what the slow kernel does under TCG. With fewer, the fixed one ends before it is sampled.
_ROUNDS_A_SECOND, _FEWEST_ROUNDS = 60_000, 50_000
_WAITING_RATE = 100
_RUNS_OF_FIX = 4


@dataclass(frozen=True)
class DemoRun:
    """One recording of the demo kernel, and its profile."""

    recorded: Recorded
    profile: Profile


def rounds_for(seconds: float) -> int:
    """Return how many rounds of work the kernel with the fault does in about this time."""
    return max(round(seconds * _ROUNDS_A_SECOND), _FEWEST_ROUNDS)


def demo_session(
    *, tree: bool, duration: float | None = None, rounds: int | None = None, source: Path = SOURCE
) -> SessionOptions:
    """Return the options that boot the demo kernel, and record it for a time or a number of rounds.

    The kernel is compiled if it is not in the cache. `tree` boots it without its fault.
    """
    return SessionOptions(
        target=TargetOptions(command=tuple(qemu_command(demo_kernel(source), tree, rounds))),
        duration=duration,
        start_on=READY,
        stop_on=DONE if rounds else None,
        is_quiet=True,
    )


def demo(
    session: SessionOptions, output: Path, observer: Observer, *, waiting: bool = False
) -> DemoRun:
    """Record a session from `demo_session`. Its notices are all that a reader of it would get.

    `waiting` is for the kernel in WAITING_SOURCE, whose sleeping threads are sampled too.
    """
    options = RecordOptions(session=session, output=output)
    if waiting:
        files = NamingFiles(description=WAITING_SOURCE / "guestprof.toml")
        options = replace(
            options, files=files, sampling=SamplingOptions(waiting_rate=_WAITING_RATE)
        )
    recorded = record(options, observer)
    if recorded.failure:
        raise recorded.failure
    profile = load_profile(output)
    return DemoRun(replace(recorded, notices=profile_notices(profile)), profile)


def fix_options(rounds: int) -> AbOptions:
    """Return the options that compare the kernel with and without its fault.

    The runs together do about as much work as `rounds`, since a few short ones tell more than one.
    """
    slow, fixed = (
        demo_session(tree=tree, rounds=max(rounds // _RUNS_OF_FIX, _FEWEST_ROUNDS))
        for tree in (False, True)
    )
    return AbOptions(session=fixed, before=slow.target.command, runs=_RUNS_OF_FIX)


def kernel_for(destination: Path) -> bytes:
    """Return the demo kernel's file, or raise if saving it there would replace another file."""
    content = demo_kernel().read_bytes()
    if destination.is_file() and destination.read_bytes() != content:
        raise GuestprofError(f"{destination} exists, and is another file.", "Choose another name.")
    return content
