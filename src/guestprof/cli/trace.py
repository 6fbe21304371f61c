"""The verb `trace`."""

from pathlib import Path
from typing import Any

import click

from guestprof.cli import options, session_options, terminal
from guestprof.cli.config import is_from_config
from guestprof.cli.launching import LaunchingVerb
from guestprof.ops.common import DEFAULT_RECORDING


@click.command(cls=LaunchingVerb)
@options.target_options
@options.elf_option
@click.option("--header", is_flag=True, help="Print guestprof.h, or write it to -o FILE.")
@click.option(
    "--clock-hz",
    type=options.Positive(1, 1e12),
    metavar="HZ",
    help="The rate of the guest's clock. It is normally found.",
)
@session_options.session_flags
def trace(
    elves: tuple[str, ...], header: bool, clock_hz: float | None, output: Path, **session_flags: Any
) -> None:
    """Collect the spans of a C or C++ guest out of its memory.

    The result is a recording in nanoseconds, with each span's calls and percentiles.

    \b
    guestprof trace --header > guestprof.h
    guestprof trace -e kernel.elf -d 10 -- make run
    guestprof trace --qmp /tmp/qmp.sock -e kernel.elf --while ./send-work.sh
    """
    if header:
        _write_header(output)
        return

    from guestprof.cli.narration import Narrator, say_written
    from guestprof.ops import trace as operation
    from guestprof.ops.sessions import SessionOptions
    from guestprof.output.recording_summary import trace_summary

    session = SessionOptions(**session_flags)
    session_options.refuse_standard_output(output)
    wanted = operation.TraceOptions(
        session=session,
        elves=tuple(map(options.split_bias, elves)),
        output=output,
        clock_hz=clock_hz,
    )
    traced = operation.trace(wanted, Narrator(session, activity="The trace", counted="events"))
    terminal.say(trace_summary(traced.circumstances, traced.clock.hz, traced.clock.source))
    for notice in traced.circumstances.notices:
        terminal.tell(notice)
    say_written(output)
    if traced.failure:
        raise traced.failure


def _write_header(output: Path) -> None:
    from guestprof.cli.profiles import deliver
    from guestprof.ops.trace_header import trace_header

    destination = None if output == DEFAULT_RECORDING or is_from_config("output") else output
    deliver(trace_header(), destination, "include it, and build with -DGUESTPROF_ENABLED=1.")
