"""Looking at a guest from Python without recording it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from guestprof.analysis.dump import Dump
from guestprof.analysis.filters import checked_switch
from guestprof.api import checks
from guestprof.api.checks import AnyFiles, AnyPath
from guestprof.api.guests import naming_files, required_target, target_options
from guestprof.api.notifying import python_warnings
from guestprof.ops.common import DUMP_INTERVAL_S, MOST_DUMPS

if TYPE_CHECKING:
    from guestprof.ops.doctor import Diagnosis

_LEAST_SECONDS, _MOST_SECONDS = 0.001, 10_000_000


def dump(
    command: Sequence[AnyPath] = (),
    *,
    qmp: AnyPath | None = None,
    gdb: AnyPath | None = None,
    pid: int | None = None,
    elf: AnyFiles = (),
    symbols: AnyFiles = (),
    sysroot: AnyPath | None = None,
    root_functions: str | Sequence[str] = (),
    repeat: int = 1,
    interval: float = DUMP_INTERVAL_S,
    after: float | None = None,
    start_on: str | None = None,
    start_timeout: float | None = None,
    send: str | None = None,
    threads: bool = False,
    core: AnyPath | None = None,
    description: AnyPath | None = None,
) -> Dump:
    """Return every vCPU's stack, as `guestprof dump` shows it. The guest is left as it was."""
    from guestprof.api.interrupts import InterruptibleObserver
    from guestprof.ops import dump as operation

    target = (target_options if core else required_target)(command, qmp, gdb, pid)
    options = operation.DumpOptions(
        target=replace(target, core=checks.optional_path("core", core)),
        files=naming_files(elf, symbols, sysroot, root_functions, description),
        repeat=checks.integer("repeat", repeat, 1, MOST_DUMPS),
        interval=checks.number("interval", interval, _LEAST_SECONDS, _MOST_SECONDS),
        after=checks.optional_number("after", after, 0, _MOST_SECONDS),
        start_on=checks.optional_text("start_on", start_on),
        start_timeout=checks.optional_positive("start_timeout", start_timeout, _MOST_SECONDS),
        send=checks.optional_text("send", send),
        threads=checked_switch("threads", threads),
    )
    with python_warnings() as notify:
        result = operation.dump(options, InterruptibleObserver(notify))
    if result.failure:
        raise result.failure
    return result.dump


def doctor(
    command: Sequence[AnyPath] = (),
    *,
    qmp: AnyPath | None = None,
    gdb: AnyPath | None = None,
    pid: int | None = None,
    elf: AnyFiles = (),
    symbols: AnyFiles = (),
    sysroot: AnyPath | None = None,
    description: AnyPath | None = None,
) -> "Diagnosis":
    """Return what `guestprof doctor` finds about this host, and about any files and guest."""
    from guestprof.ops import doctor as operation

    options = operation.DoctorOptions(
        target=target_options(command, qmp, gdb, pid),
        files=naming_files(elf, symbols, sysroot, description=description),
    )
    with python_warnings() as notify:
        return operation.doctor(options, notify)
