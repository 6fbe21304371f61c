"""`stats run`."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from guestprof.cli import counter_options, options, terminal
from guestprof.cli.counter_options import SplitAtWorkload, scope_option, source_options

if TYPE_CHECKING:
    from guestprof.ops.counter_sources import SourceOptions
    from guestprof.ops.stats.run import Workload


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
    sources: "SourceOptions",
) -> None:
    """Run a command, and show its wall time and each counter's change and rate.

    COMMAND runs in the guest if there is a --guest, and else here. Its exit status becomes ours.
    With no SPEC, the main counters of what the flags lead to are read.

    \b
    guestprof stats run symbol:hits --qmp /tmp/qmp.sock -e kernel.elf -- sleep 5
    guestprof stats run vm:disk guest:cpu --pid 4321 --guest ssh://root@localhost:2222 -- sync
    """
    from guestprof.ops.stats import run as ops
    from guestprof.output.stats.as_json import run_json
    from guestprof.output.stats.text import run_text

    wanted = ops.RunOptions(
        specs=(*texts, *counters),
        scope=scope,
        sources=sources,
        command=workload,
        on_host=on_host,
        # Standard output holds nothing but the JSON.
        output=2 if as_json else 1,
    )
    try:
        counted = ops.run(wanted, terminal.tell, _passing_signals_to)
    except ops.CannotRunError as error:
        terminal.error(error)
        sys.exit(error.status)
    terminal.result(run_json(counted) if as_json else run_text(counted, with_unchanged=shows_all))
    for warning in counted.warnings:
        terminal.tell(warning)
    if counted.failure:
        raise counted.failure
    has_lost_a_counter = any(each.after is None for each in counted.changes)
    sys.exit(counted.status or int(has_lost_a_counter))


@contextmanager
def _passing_signals_to(workload: "Workload") -> Iterator[None]:
    """Make Ctrl-C and SIGTERM end the command and not us, so that its counters are still shown."""

    def pass_on(number: int, _: object) -> None:
        if workload.has_ended(0):
            raise KeyboardInterrupt
        # A terminal sends its Ctrl-C to a local command by itself.
        if not (workload.is_local and number == signal.SIGINT and _is_in_foreground()):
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
