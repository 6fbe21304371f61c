"""Timing any command, with nothing but a shell where it runs.

A shell has no fine clock, so the host times from its word to go until the shell's word that it is
done. The same for a command that does nothing is taken off.
"""

import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from guestprof.bench.model import Run, Side
from guestprof.errors import GuestprofError
from guestprof.shell.shell import Shell, last_line

_EMPTY_RUNS = 5
_MARK = "guestprof-status"
# A time of less than this many times the overhead is warned of.
_WELL_ABOVE = 5


def time_command(shell: Shell, command: Sequence[str], side: Side, silence: float) -> None:
    """Adds one run: the first to the row `cold`, and any other to `hot`."""
    text = shlex.join(command)
    script = (
        f'once() {{ read -r _; ("$@") </dev/null >/dev/null; echo {_MARK} $?; }}; '
        f"echo {_MARK} 0; {'once :; ' * _EMPTY_RUNS}once {text}"
    )
    with shell.start(script, keep_stdin=True) as job:
        statuses = (line.rpartition(" ")[2] for line in job.lines(silence) if _MARK in line)
        times = list(_timed(statuses, job.send_newline))
    if len(times) <= _EMPTY_RUNS or times[-1][1] != "0":
        status = times[-1][1] if len(times) > _EMPTY_RUNS else job.status
        raise GuestprofError(
            f"On {shell.name}, {text} ended with status {status}. {last_line(job.errors)}".strip(),
            "A failed run is not timed. For a pipeline, write `-- sh -c '...'`.",
        )
    overhead = median(ns for ns, _ in times[:-1])
    ns = max(times[-1][0] - overhead, 1)
    if ns < _WELL_ABOVE * overhead:
        side.warnings.append(f"On {shell.name} the command is too short to time well. Loop it.")
    side.system = side.system or _system_of(shell)
    run = Run(1, ns, facts={"command": text}, figures={"overhead_ns": overhead})
    side.row("time", "hot" if side.rows else "cold").runs.append(run)


def _timed(statuses: Iterator[str], go: Callable[[], None]) -> Iterator[tuple[int, str]]:
    next(statuses, None)
    for _ in range(_EMPTY_RUNS + 1):
        began = time.monotonic_ns()
        go()
        if (status := next(statuses, None)) is not None:
            yield time.monotonic_ns() - began, status
    for _ in statuses:  # To the end, where its errors are.
        pass


def _system_of(shell: Shell) -> dict[str, str]:
    said = shell.run("uname -srm")
    words = [] if said.status else last_line(said.text).split()
    return {
        **dict(zip(("name", "release", "machine"), words, strict=False)),
        "clock": "the host's",
        "clock_resolution_ns": str(
            max(round(time.get_clock_info("monotonic").resolution * 1e9), 1)
        ),
    }
