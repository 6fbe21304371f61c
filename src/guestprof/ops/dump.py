"""The operation `dump`: every vCPU's stack now, or at a few moments."""

from dataclasses import dataclass, field, replace
from functools import partial

from guestprof.analysis.dump import Dump, dump_of, dumped_threads
from guestprof.capture.dump_source import DumpSource
from guestprof.capture.policy import CapturePolicy
from guestprof.errors import GuestprofError, UsageError
from guestprof.guest_os.loaded_image import PATIENCE_S
from guestprof.guest_os.threads.described import WRITE_ONE
from guestprof.guest_os.threads.description import NONE
from guestprof.notices import Notice
from guestprof.ops.common import DUMP_INTERVAL_S, DUMP_WAIT_AFTER_LAUNCH_S
from guestprof.ops.sessions import NamingFiles, Observer, SessionOptions
from guestprof.ops.targets import TargetOptions
from guestprof.profile.memory_sink import MemoryRecording
from guestprof.record.recorder import Recorder
from guestprof.record.sampling import sample_guest
from guestprof.record.thread_following import ThreadFollowing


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
    # Whether to list every thread of the kernel's too.
    threads: bool = False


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
    followings: list[ThreadFollowing] = []

    def on_opened(recorder: Recorder) -> None:
        followings.append(recorder.threads)
        source.before_first = partial(recorder.threads.place, PATIENCE_S)

    files = options.files if options.threads else replace(options.files, description=NONE)
    policy = CapturePolicy(lists_threads=options.threads)
    sampled = sample_guest(
        plan, source, recording, files, observer, policy=policy, on_opened=on_opened
    ).outcome
    for notice in sampled.circumstances.notices:
        observer.notify(notice)
    if not source.moments:
        raise sampled.failure or GuestprofError("The guest ended before it had been read.")
    profile = recording.profile()
    result = dump_of(profile, source.moments)
    if options.threads:
        compiled, found = followings[0].compiled, source.threads
        if not (compiled and found):
            cause = "No description of threads fits the kernel, or its file was not found."
            raise GuestprofError(cause, f"Give its file with --elf. {WRITE_ONE}")
        warnings = [
            Notice("threads-unread", f"Threads may be missing: {each}.") for each in found.faults
        ]
        for warning in warnings:
            observer.notify(warning)
        name_of = partial(compiled.waited_for, bias=compiled.scope.program.bias)
        threads = dumped_threads(profile, result, found.threads, name_of)
        result = result._replace(threads=threads, warnings=[*result.warnings, *map(str, warnings)])
    return DumpResult(result, sampled.failure)
