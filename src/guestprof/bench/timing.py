"""Times any command, on a system that has nothing but a shell.

A shell has no fine clock, so the host measures from sending a line that starts the command until
the shell prints its status. The same is measured for a command that does nothing, and subtracted.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from guestprof.bench.model import Run, Side
from guestprof.errors import GuestprofError
from guestprof.notices import Notice
from guestprof.shell.shell import Job, Shell, last_line

# How often the command that does nothing is timed before each run.
_EMPTY_RUNS = 5
_MARK = "guestprof-status"
# A command that takes less than this many times the overhead gets a warning.
_LEAST_TIMES_OVERHEAD = 5


class _Timed(NamedTuple):
    """How long one command took as the host saw it, and its exit status as the shell printed it."""

    ns: int
    status: str


def time_command(shell: Shell, command: Sequence[str], side: Side, timeout: float) -> None:
    """Time a command once, and add the run to `side`: the first to `cold`, and others to `hot`."""
    text = shlex.join(command)
    script = (
        f'once() {{ read -r _; ("$@") </dev/null >/dev/null; echo {_MARK} $?; }}; '
        f"echo {_MARK} 0; {'once :; ' * _EMPTY_RUNS}once {text}"
    )
    with shell.start(script, keep_stdin=True) as job:
        times = list(_time_each_command(job, timeout))
    real = times[_EMPTY_RUNS] if len(times) > _EMPTY_RUNS else None
    if real is None or real.status != "0":
        status = real.status if real else job.status
        raise GuestprofError(
            f"On {shell.name}, {text} ended with status {status}. {last_line(job.errors)}".strip(),
            "A failed run is not timed. For a pipeline, write `-- sh -c '...'`.",
        )
    overhead = median(each.ns for each in times[:_EMPTY_RUNS])
    ns = max(real.ns - overhead, 1)
    if ns < _LEAST_TIMES_OVERHEAD * overhead:
        warning = f"On {shell.name} the command is too short to time well."
        side.notices.append(Notice("command-too-short", warning, "Loop it."))
    side.system = side.system or _describe_system(shell)
    run = Run(ops=1, ns=ns, facts={"command": text}, figures={"overhead_ns": overhead})
    side.find_or_add_row("time", "hot" if side.rows else "cold").runs.append(run)


def _time_each_command(job: Job, timeout: float) -> Iterator[_Timed]:
    """Start each of the script's commands in turn, and yield its time if it reports a status."""
    statuses = (line.rpartition(" ")[2] for line in job.lines(timeout) if _MARK in line)
    next(statuses, None)  # The first says only that the script has started.
    for _ in range(_EMPTY_RUNS + 1):
        began = time.monotonic_ns()
        job.send_newline()
        if (status := next(statuses, None)) is not None:
            yield _Timed(time.monotonic_ns() - began, status)
    for _ in statuses:  # A job has its standard error only once it has been read to its end.
        pass


def _describe_system(shell: Shell) -> dict[str, str]:
    """Return what the agent's `system` line would say, as far as `uname` and the host can."""
    uname = shell.run("uname -srm")
    words = last_line(uname.text).split() if uname.status == 0 else []
    resolution_ns = max(round(time.get_clock_info("monotonic").resolution * 1e9), 1)
    return {
        **dict(zip(("name", "release", "machine"), words, strict=False)),
        "clock": "the host's",
        "clock_resolution_ns": str(resolution_ns),
    }
