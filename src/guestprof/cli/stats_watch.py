"""`stats watch`."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Literal

import click

from guestprof.cli import counter_options, options, terminal
from guestprof.cli.counter_options import SplitAtDashes, scope_option, source_options

if TYPE_CHECKING:
    from guestprof.ops.counter_sources import SourceOptions


@click.command(cls=SplitAtDashes)
@click.argument("texts", nargs=-1, metavar="[SPEC]...")
@counter_options.counter_option("The same as a SPEC.")
@scope_option
@source_options
@click.option(
    "--interval",
    type=options.Positive(0.1, 86_400),
    default=1.0,
    metavar="S",
    help="Seconds between tables. [default: 1]",
)
@click.option("-d", "--duration", type=options.SECONDS, metavar="S", help="Stop after S seconds.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after N tables.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help="Show N processes; 0 is all. [default: what fits on a terminal, else 10]",
)
@click.option("--sort", type=click.Choice(["cpu", "memory"]), default="cpu", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each table.")
def watch(
    texts: tuple[str, ...],
    counters: tuple[str, ...],
    scope: str | None,
    interval: float,
    duration: float | None,
    count: int | None,
    limit: int | None,
    sort: Literal["cpu", "memory"],
    as_json: bool,
    sources: "SourceOptions",
) -> None:
    """Watch counters and their rates, with each process's CPU and memory on Linux.

    Keys: s sorts, p pauses, and q quits. COMMAND starts QEMU, whose console is not shown. With no
    SPEC, the main counters of what the flags lead to are read.

    \b
    guestprof stats watch --guest ssh://root@localhost:2222
    guestprof stats watch symbol:hits vm:cpu_time -e kernel.elf -- make run
    """
    from guestprof.cli.screen import Screen
    from guestprof.cli.stats_live import JsonView, PlainView, ScreenView
    from guestprof.ops.stats import watch as ops
    from guestprof.output.stats.live import ProcessChoice

    wanted = ops.WatchOptions(
        specs=(*texts, *counters),
        scope=scope,
        sources=sources,
        interval=interval,
        duration=duration,
        count=count,
    )
    choice = ProcessChoice(sort, limit)
    view = JsonView(choice) if as_json else PlainView(choice)
    with ExitStack() as resources:
        if terminal.is_terminal(1) and not as_json:
            view = ScreenView(resources.enter_context(Screen()), choice)
        watched = ops.watch(wanted, terminal.tell, view)
    view.finish()
    if watched.guest_has_ended:
        terminal.say("The guest has ended.")
