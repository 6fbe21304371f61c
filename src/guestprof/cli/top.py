from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal

if TYPE_CHECKING:
    from guestprof.ops.targets import TargetOptions

_ON_SCREEN_S, _IN_LOG_S = 1.0, 10.0


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
@options.symbols_option
@options.sysroot_option
@options.rate_option
@click.option("-d", "--duration", type=options.SECONDS, metavar="S", help="Stop after S seconds.")
@options.engine_option
@options.no_stacks_option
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
    elves: tuple[str, ...],
    symbols: tuple[str, ...],
    sysroot: Path | None,
    rate: float | None,
    duration: float | None,
    engine: str,
    no_stacks: bool,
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
    from guestprof.analysis.live import LiveCounts
    from guestprof.analysis.quality import sampling_notes
    from guestprof.cli.narration import list_qemus, run_session
    from guestprof.cli.screen import Screen
    from guestprof.cli.top_tables import LiveTable, Tables
    from guestprof.record.session import Session
    from guestprof.record.settings import Settings

    command = target.command
    if not target:
        list_qemus("top")
        raise click.UsageError("Say which guest: --qmp, --gdb, --pid, or a command after `--`.")
    counts = LiveCounts()
    settings = Settings(
        target=target.running(),
        command=command,
        files=[options.split_bias(text) for text in elves],
        symbol_lists=[options.split_bias(text) for text in symbols],
        sysroot=sysroot,
        engine=engine,
        rate=rate,
        stacks=not no_stacks,
        duration=duration,
        is_quiet=True,
        writer=counts,
    )
    tables: Tables
    if terminal.is_terminal(1):
        with Screen() as screen:
            tables = LiveTable(screen, counts, interval or _ON_SCREEN_S, sort, limit)
            session = Session(settings, tables)
            tables.quit = session.interrupt
            outcome = run_session(session)
    else:
        tables = Tables(counts, interval or _IN_LOG_S, sort, limit)
        outcome = run_session(Session(settings, tables))
    tables.print_table()
    about = outcome.circumstances
    for warning in about.warnings:
        terminal.warn(warning)
    for note in sampling_notes(about):
        terminal.tell(note)
    if about.ended_by == "guest exit":
        terminal.say("The guest has ended.")
    if outcome.failure:
        raise outcome.failure
