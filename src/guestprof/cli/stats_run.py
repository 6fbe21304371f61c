"""`stats run`."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from guestprof.cli import counter_options, options, terminal
from guestprof.cli.counter_options import SplitAtWorkload, scope_option, source_options
from guestprof.errors import GuestprofError
from guestprof.ops.counter_sources import SourceOptions, parse_specs

if TYPE_CHECKING:
    from guestprof.counters.changes import Change
    from guestprof.counters.workload import Workload

# As a shell has them.
_CANNOT_RUN, _NOT_FOUND = 126, 127
# In a longer table, those that stood still are only counted.
_MOST_SHOWN_UNCHANGED = 12


@click.command(cls=SplitAtWorkload)
@click.argument("texts", nargs=-1, metavar="[SPEC]...")
@counter_options.counter_option("The same as a SPEC before `--`.")
@scope_option
@source_options
@click.option("--on-host", is_flag=True, help="Run COMMAND here, though --guest is given.")
@click.option("--all", "shows_all", is_flag=True, help="List counters that did not change too.")
@options.json_option
def run(
    texts: tuple[str, ...],
    counters: tuple[str, ...],
    scope: str | None,
    on_host: bool,
    shows_all: bool,
    as_json: bool,
    workload: tuple[str, ...],
    sources: SourceOptions,
) -> None:
    """Run a command, and show its wall time and each counter's change and rate.

    COMMAND runs in the guest if there is a --guest, and else here. Its exit status becomes ours.
    With no SPEC, the main counters of what the flags lead to are read.

    \b
    guestprof stats run symbol:hits --qmp /tmp/qmp.sock -e kernel.elf -- sleep 5
    guestprof stats run vm:disk guest:cpu --pid 4321 --guest ssh://root@localhost:2222 -- sync
    """
    from guestprof.cli.stats_sources import open_sources, usual_specs
    from guestprof.counters.following import follow
    from guestprof.counters.opening import Counters
    from guestprof.counters.workload import Workload

    command = workload
    if not command:
        raise click.UsageError("Give the command to run after `--`, as in `-- sleep 5`.")
    specs = parse_specs([*texts, *counters], scope)
    with open_sources(sources, specs) as opened:
        chosen = Counters(opened, specs or usual_specs(opened))
        shell = None if on_host else opened.shell
        if shell:
            shell.run("echo")  # Logging in is no part of the command's time.
        work = Workload(command, shell, 2 if as_json else 1)
        first = chosen.read_all()
        with _signals_passed_to(work, is_local=not shell):
            _start(work, command[0])
            changes = follow(chosen, first, work.has_ended)[0].changes()
    _show(work, command, changes, shows_all, as_json)
    if work.failure:
        raise work.failure
    sys.exit(work.status or any(each.after is None for each in changes))


def _start(workload: "Workload", program: str) -> None:
    try:
        workload.start()
    except OSError as error:
        remedy = "For a pipeline, write `-- sh -c '...'`."
        terminal.error(GuestprofError(f"Cannot run {program}: {error.strerror}.", remedy))
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN)


@contextmanager
def _signals_passed_to(workload: "Workload", is_local: bool) -> Iterator[None]:
    """They end the command, and its counters are still shown."""

    def pass_on(number: int, _: object) -> None:
        if workload.has_ended(0):
            raise KeyboardInterrupt
        # A terminal sends its Ctrl-C to a command here by itself.
        if not (is_local and number == signal.SIGINT and _is_in_foreground()):
            workload.signal(number)

    earlier = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    for descriptor in (0, 1, 2):
        with suppress(OSError):
            return os.tcgetpgrp(descriptor) == os.getpgrp()
    return False


def _show(
    workload: "Workload",
    command: Sequence[str],
    changes: list["Change"],
    shows_all: bool,
    as_json: bool,
) -> None:
    from guestprof.cli.stats_text import change_json, change_lines, print_json, print_lines

    if as_json:
        about = {"command": command, "status": workload.status, "seconds": workload.seconds}
        print_json({**about, "counters": list(map(change_json, changes))})
    else:
        shows_all |= len(changes) <= _MOST_SHOWN_UNCHANGED
        shown = [each for each in changes if shows_all or each.amount != 0]
        status = "unknown" if workload.status is None else workload.status
        lines = [f"Wall time {workload.seconds:,.3f} s, exit status {status}"]
        lines += change_lines(shown) if shown else []
        if hidden := len(changes) - len(shown):
            lines.append(f"{hidden:,} more did not change; --all lists them.")
        print_lines(lines)
    doubts: dict[str, list[str]] = {}
    for each in filter(lambda each: each.doubt, changes):
        doubts.setdefault(each.doubt, []).append(each.name)
    for doubt, (name, *others) in doubts.items():
        terminal.warn(name + f" and {len(others)} more" * bool(others) + f": {doubt}")
