"""The operation of `stats run`, which shows how counters change across a command.

`counting` does the same across a block of Python.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from guestprof.counters.changes import CounterDelta, doubt_warnings
from guestprof.counters.following import follow
from guestprof.counters.workload import CannotRunError, CountedRun, Workload
from guestprof.errors import UsageError
from guestprof.notices import Notice, Notify
from guestprof.ops.stats.sources import CounterOptions, open_counters

__all__ = ["CannotRunError", "CountedBlock", "RunOptions", "Workload", "counting", "run"]


@dataclass(frozen=True, kw_only=True)
class RunOptions(CounterOptions):
    """The counters, and the command to read them across."""

    command: tuple[str, ...]
    # Whether the command runs on this machine even if the sources have a shell in the guest.
    on_host: bool = False
    # The file descriptor that gets the command's standard output.
    output: int = 1


@dataclass
class CountedBlock:
    """How counters changed across a block. It is filled in when the block ends."""

    changes: list[CounterDelta] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)


def run(
    options: RunOptions,
    notify: Notify,
    supervise: Callable[[Workload], AbstractContextManager[object]] = nullcontext,
) -> CountedRun:
    """Run a command, and return how it ended and how the counters changed.

    The context manager that `supervise` returns surrounds the command's life, so that the caller
    can pass signals on to it. Raises CannotRunError if the command cannot be started.
    """
    if not options.command:
        raise UsageError("Give the command to run after `--`, as in `-- sleep 5`.")
    with open_counters(options, "run", notify) as counters:
        shell = None if options.on_host else counters.sources.shell
        if shell:
            shell.run("echo")  # Logging in is no part of the command's time.
        workload = Workload(options.command, shell, options.output)
        first = counters.read_all()
        with supervise(workload):
            workload.start()
            tracks, _ = follow(counters, first, workload.has_ended)
    changes = tracks.changes()
    return CountedRun(
        command=options.command,
        seconds=workload.seconds,
        status=workload.status,
        failure=workload.failure,
        changes=changes,
        warnings=doubt_warnings(changes),
    )


@contextmanager
def counting(options: CounterOptions, notify: Notify) -> Iterator[CountedBlock]:
    """Read counters before and after the block. Another thread follows them while it runs."""
    counted, ended = CountedBlock(), threading.Event()
    with open_counters(options, "run", notify) as counters, ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow, counters, counters.read_all(), ended.wait)
        try:
            yield counted
        finally:
            ended.set()
            tracks, _ = following.result()
            counted.changes = tracks.changes()
            counted.warnings = doubt_warnings(counted.changes)
