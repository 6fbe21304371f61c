"""Recording and tracing a guest from Python."""

from collections.abc import Sequence
from pathlib import Path

from guestprof.analysis.filters import checked_switch
from guestprof.api import checks
from guestprof.api.checks import AnyFiles, AnyPath
from guestprof.api.guests import naming_files, required_target
from guestprof.api.notifying import python_warnings
from guestprof.api.reading import open_with_notices
from guestprof.api.sessions import MOST_HZ, sampling_options, session_options
from guestprof.errors import GuestprofError
from guestprof.files import DEFAULT_RECORDING
from guestprof.notices import Notify
from guestprof.ops.common import (
    AUTO_ENGINE,
    PERIOD,
    TIME,
    WAITING_RATE,
)
from guestprof.ops.profiles import ProfileOptions
from guestprof.ops.trace_header import trace_header
from guestprof.profile.model import Profile

__all__ = ["record", "trace", "trace_header"]


def record(
    command: Sequence[AnyPath] = (),
    *,
    qmp: AnyPath | None = None,
    gdb: AnyPath | None = None,
    pid: int | None = None,
    elf: AnyFiles = (),
    symbols: AnyFiles = (),
    sysroot: AnyPath | None = None,
    root_functions: str | Sequence[str] = (),
    output: AnyPath = DEFAULT_RECORDING,
    engine: str = AUTO_ENGINE,
    rate: float | None = None,
    stacks: bool = True,
    host: bool = False,
    waiting: bool = False,
    waiting_rate: float = WAITING_RATE,
    description: AnyPath | None = None,
    duration: float | None = None,
    while_command: str | None = None,
    start_on: str | None = None,
    stop_on: str | None = None,
    send: str | None = None,
    start_at: str | None = None,
    start_timeout: float | None = None,
    keep_running: bool = False,
    check: bool = False,
    counters: str | Sequence[str] = (),
    guest: str | None = None,
    event: str = TIME,
    period: int = PERIOD,
    stop_at: str | None = None,
    repeatable: bool = False,
) -> Profile:
    """Sample a guest into the file `output`, as `guestprof record` does, and return the profile.

    A launched guest's console is watched, but not shown. After an error or KeyboardInterrupt, the
    guest is as it was found, and `output` is a finished recording of the samples so far. With
    `check`, a command that fails raises CommandFailedError, which has its `status`.
    """
    from guestprof.api.interrupts import InterruptibleObserver
    from guestprof.ops import record as operation
    from guestprof.ops.shells import ShellOptions, parse_where

    options = operation.RecordOptions(
        session=session_options(
            required_target(command, qmp, gdb, pid),
            duration=duration,
            while_command=while_command,
            start_on=start_on,
            stop_on=stop_on,
            send=send,
            start_at=start_at,
            stop_at=stop_at,
            repeatable=repeatable,
            start_timeout=start_timeout,
            keep_running=keep_running,
            check=check,
        ),
        sampling=sampling_options(
            engine=engine,
            rate=rate,
            stacks=stacks,
            host=host,
            event=event,
            period=period,
            waiting_rate=checks.number("waiting_rate", waiting_rate, 0.1, 1000)
            if checked_switch("waiting", waiting)
            else 0,
        ),
        files=naming_files(elf, symbols, sysroot, root_functions, description),
        output=checks.path("output", output),
        counters=checks.texts("counters", counters),
        shell=ShellOptions(
            where=parse_where(checks.instance("guest", guest, str)) if guest else None
        ),
    )
    with python_warnings() as notify:
        recorded = operation.record(options, InterruptibleObserver(notify))
        return _open_result(options.output, recorded.failure, notify)


def trace(
    command: Sequence[AnyPath] = (),
    *,
    qmp: AnyPath | None = None,
    gdb: AnyPath | None = None,
    pid: int | None = None,
    elf: AnyFiles = (),
    output: AnyPath = DEFAULT_RECORDING,
    clock_hz: float | None = None,
    duration: float | None = None,
    while_command: str | None = None,
    start_on: str | None = None,
    stop_on: str | None = None,
    send: str | None = None,
    start_timeout: float | None = None,
    keep_running: bool = False,
    check: bool = False,
) -> Profile:
    """Collect a guest's spans into `output`, as `guestprof trace` does, and return the profile.

    Its console, errors and KeyboardInterrupt are treated as by `record`.
    """
    from guestprof.api.interrupts import InterruptibleObserver
    from guestprof.ops import trace as operation

    options = operation.TraceOptions(
        session=session_options(
            required_target(command, qmp, gdb, pid),
            duration=duration,
            while_command=while_command,
            start_on=start_on,
            stop_on=stop_on,
            send=send,
            start_timeout=start_timeout,
            keep_running=keep_running,
            check=check,
        ),
        elves=checks.files("elf", elf),
        output=checks.path("output", output),
        clock_hz=checks.optional_positive("clock_hz", clock_hz, MOST_HZ),
    )
    with python_warnings() as notify:
        traced = operation.trace(options, InterruptibleObserver(notify))
        return _open_result(options.output, traced.failure, notify)


def _open_result(output: Path, failure: GuestprofError | None, notify: Notify) -> Profile:
    """Return what was just written, with all its notices, unless the session ended in a failure."""
    if failure:
        raise failure
    return open_with_notices(output, ProfileOptions(), notify)
