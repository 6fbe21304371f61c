"""The operation `dump`: every vCPU's stack now, or at a few moments."""

from dataclasses import dataclass, field

from guestprof.analysis.dump import Dump, dump_of
from guestprof.capture.dump_source import DumpSource
from guestprof.errors import GuestprofError, UsageError
from guestprof.ops.common import DUMP_INTERVAL_S, DUMP_WAIT_AFTER_LAUNCH_S
from guestprof.ops.sessions import NamingFiles, Observer, SessionOptions
from guestprof.ops.targets import TargetOptions
from guestprof.profile.memory_sink import MemoryRecording
from guestprof.record.sampling import sample_guest


@dataclass(frozen=True, kw_only=True)
class DumpOptions:
    """Which guest to dump, when, and how many times."""

    target: TargetOptions
    files: NamingFiles = field(default_factory=NamingFiles)
    repeat: int = 1
    # The mean gap between dumps, in seconds.
    interval: float = DUMP_INTERVAL_S
    # The seconds to wait first. With None, a guest gets time to boot or to act on `send`.
    after: float | None = None
    # A text on a launched guest's console to wait for, before `after` begins.
    start_on: str | None = None
    # The most seconds to wait for that.
    start_timeout: float | None = None
    # A line to type into the console once it has shown that.
    send: str | None = None


@dataclass(frozen=True)
class DumpResult:
    """The dumps that were taken, and what went wrong if they are fewer than were asked for."""

    dump: Dump
    failure: GuestprofError | None


def dump(options: DumpOptions, observer: Observer) -> DumpResult:
    """Dump a guest, and leave it running or stopped as it was found."""
    is_launched = bool(options.target.command)
    if options.start_on is not None and not (options.start_on and is_launched):
        raise UsageError("--start-on needs some text, and a command after `--`.")
    session = SessionOptions(
        target=options.target,
        start_on=options.start_on,
        start_timeout=options.start_timeout,
        send=options.send,
        is_quiet=True,
    )
    plan = session.plan("dump", observer.notify)
    after = options.after
    if after is None:
        is_ready = not is_launched or (options.start_on and options.send is None)
        after = 0 if is_ready else DUMP_WAIT_AFTER_LAUNCH_S
    source, recording = DumpSource(options.repeat, options.interval, after), MemoryRecording()
    sampled = sample_guest(plan, source, recording, options.files, observer)
    for notice in sampled.circumstances.notices:
        observer.notify(notice)
    if not source.moments:
        raise sampled.failure or GuestprofError("The guest ended before it had been read.")
    return DumpResult(dump_of(recording.profile(), source.moments), sampled.failure)
