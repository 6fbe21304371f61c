"""The verb `top`."""

from typing import TYPE_CHECKING

import click

from guestprof.cli import options, session_options, terminal
from guestprof.cli.launching import LaunchingVerb

if TYPE_CHECKING:
    from guestprof.ops.sessions import NamingFiles, SamplingOptions
    from guestprof.ops.targets import TargetOptions

# The seconds between tables.
_ON_SCREEN_S, _IN_LOG_S = 1.0, 10.0


@click.command(cls=LaunchingVerb)
@options.target_options
@session_options.naming_flags
@session_options.sampling_flags
@session_options.duration_flag
@session_options.start_at_flag
@session_options.start_timeout_flag
@options.idle_function_option
@click.option(
    "--interval",
    type=options.Positive(0.1, 86_400),
    metavar="S",
    help=f"Seconds between tables. [default: {_ON_SCREEN_S:g} on a terminal, else {_IN_LOG_S:g}]",
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help="Show N functions; 0 is all. [default: what fits on a terminal, else 20]",
)
@click.option("--sort", type=click.Choice(["self", "total"]), default="self", show_default=True)
def top(
    target: "TargetOptions",
    files: "NamingFiles",
    sampling: "SamplingOptions",
    duration: float | None,
    start_at: str | None,
    start_timeout: float | None,
    idle_functions: tuple[str, ...],
    interval: float | None,
    limit: int | None,
    sort: str,
) -> None:
    """Watch the hottest functions, and what each vCPU is doing.

    Keys: s sorts, p pauses the table, r resets it, a shows all since the reset, and q quits. The
    console of a guest that COMMAND starts is not shown.

    \b
    guestprof top --qmp /tmp/qmp.sock -e kernel.elf
    guestprof top -- qemu-system-x86_64 -kernel my-kernel
    """
    from guestprof.cli.screen import Screen
    from guestprof.cli.top_tables import LiveTable, Tables
    from guestprof.ops import top as operation

    wanted = operation.TopOptions(
        target=target,
        sampling=sampling,
        files=files,
        duration=duration,
        start_at=start_at,
        start_timeout=start_timeout,
    )
    counts = operation.LiveCounts(idle_functions)
    tables: Tables
    if terminal.is_terminal(1):
        with Screen() as screen:
            tables = LiveTable(screen, counts, interval or _ON_SCREEN_S, sort, limit)
            recorded = operation.top(wanted, counts, tables)
    else:
        tables = Tables(counts, interval or _IN_LOG_S, sort, limit)
        recorded = operation.top(wanted, counts, tables)
    tables.print_table()
    for notice in recorded.notices:
        terminal.tell(notice)
    if recorded.circumstances.ended_by == "guest exit":
        terminal.say("The guest has ended.")
    if recorded.failure:
        raise recorded.failure
