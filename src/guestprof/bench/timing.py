"""Times any command, on a system that has nothing but a shell.

A shell has no fine clock, so the host measures from sending a line that starts the command until
the shell prints its status. The same is measured for a command that does nothing, and subtracted.
A shell that has no statuses is timed until its prompt comes back.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from guestprof.bench.model import Run, Side
from guestprof.errors import GuestprofError
from guestprof.notices import Notice
from guestprof.shell.prompt import PromptShell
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
    # The last line before the status. Some shells cannot keep standard error out of their output.
    last_printed: str


class _Times(NamedTuple):
    """The times in ns of one run: the command's, and those of the commands that do nothing."""

    command: int
    empty: list[int]


def time_command(shell: Shell, command: Sequence[str], side: Side, timeout: float) -> None:
    """Time a command once, and add the run to `side`: the first to `cold`, and others to `hot`."""
    if isinstance(shell, PromptShell):
        text = shell.join(command)
        times = _time_at_prompt(shell, text, side, timeout)
    else:
        text = shlex.join(command)
        times = _time_in_script(shell, text, timeout)
    overhead = median(times.empty)
    ns = max(times.command - overhead, 1)
    if ns < _LEAST_TIMES_OVERHEAD * overhead:
        warning = f"On {shell.name} the command is too short to time well."
        side.notices.append(Notice("command-too-short", warning, "Loop it."))
    side.system = side.system or _describe_system(shell)
    run = Run(ops=1, ns=ns, facts={"command": text}, figures={"overhead_ns": overhead})
    side.find_or_add_row("time", "hot" if side.rows else "cold").runs.append(run)


def _time_at_prompt(shell: PromptShell, text: str, side: Side, timeout: float) -> _Times:
    """Time a line on a shell that has no exit statuses, and warn that it may have failed."""
    empty = [shell.time_line("", timeout).ns for _ in range(_EMPTY_RUNS)]
    answer = shell.time_line(text, timeout)
    if not side.rows:
        last = last_line(answer.text)
        printed = f" The first run's last line was {last!r}." if last else ""
        warning = f"The shell on {shell.name} gives no exit status, so a failed run is timed too."
        side.notices.append(Notice("status-unknown", warning + printed))
    return _Times(answer.ns, empty)


def _time_in_script(shell: Shell, text: str, timeout: float) -> _Times:
    """Time a command on a POSIX shell. Raises if it fails."""
    # Without /dev/null, the input is an empty pipe, and the output goes into a variable.
    silent = '("$@") </dev/null >/dev/null' if shell.has_null_device else 'out=$(: | ("$@"))'
    script = (
        f"once() {{ read -r _; {silent}; echo {_MARK} $?; }}; "
        f"echo {_MARK} 0; {'once :; ' * _EMPTY_RUNS}once {text}"
    )
    with shell.start(script, keep_stdin=True) as job:
        times = list(_time_each_command(job, timeout))
    real = times[_EMPTY_RUNS] if len(times) > _EMPTY_RUNS else None
    if real is None or real.status != "0":
        status = real.status if real else job.status
        reason = last_line(job.errors) or (real.last_printed if real else "")
        raise GuestprofError(
            f"On {shell.name}, {text} ended with status {status}. {reason}".strip(),
            "A failed run is not timed. For a pipeline, write `-- sh -c '...'`.",
        )
    return _Times(real.ns, [each.ns for each in times[:_EMPTY_RUNS]])


def _time_each_command(job: Job, timeout: float) -> Iterator[_Timed]:
    """Start each of the script's commands in turn, and yield its time if it reports a status."""
    statuses = _statuses(job.lines(timeout))
    next(statuses, None)  # The first says only that the script has started.
    for _ in range(_EMPTY_RUNS + 1):
        began = time.monotonic_ns()
        job.send_newline()
        if (status := next(statuses, None)) is not None:
            yield _Timed(time.monotonic_ns() - began, *status)
    for _ in statuses:  # A job has its standard error only once it has been read to its end.
        pass


def _statuses(lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Yield each status that the script prints, with the last other line before it."""
    last_printed = ""
    for line in lines:
        if _MARK in line:
            yield line.rpartition(" ")[2], last_printed
            last_printed = ""
        else:
            last_printed = line.strip() or last_printed


def _describe_system(shell: Shell) -> dict[str, str]:
    """Return what the agent's `system` line would say, as far as `uname` and the host can."""
    uname = None if isinstance(shell, PromptShell) else shell.run("uname -srm")
    words = last_line(uname.text).split() if uname and uname.status == 0 else []
    if len(words) == 2:  # A small `uname` ignores its flags, and this is the system's name.
        words = [" ".join(words)]
    resolution_ns = max(round(time.get_clock_info("monotonic").resolution * 1e9), 1)
    return {
        **dict(zip(("name", "release", "machine"), words, strict=False)),
        "clock": "the host's",
        "clock_resolution_ns": str(resolution_ns),
    }
