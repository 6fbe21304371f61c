from pathlib import Path
from typing import Any

import click

from guestprof.cli import options, terminal
from guestprof.cli.session_options import conclude, session_options, settings_of


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
@click.option("--header", is_flag=True, help="Print guestprof.h, or write it to -o FILE.")
@click.option(
    "--clock-hz",
    type=options.Positive(1, 1e12),
    metavar="HZ",
    help="The rate of the guest's clock. It is normally found.",
)
@session_options
def trace(header: bool, clock_hz: float | None, **session: Any) -> None:
    """Collect the spans of a C or C++ guest out of its memory.

    The result is a recording in nanoseconds, with each span's calls and percentiles.

    \b
    guestprof trace --header > guestprof.h
    guestprof trace -e kernel.elf -d 10 -- make run
    guestprof trace --qmp /tmp/qmp.sock -e kernel.elf --while ./send-work.sh
    """
    if header:
        _write_header(session["output"])
        return

    from guestprof.cli.tracing import run_trace

    settings = settings_of("trace", **session)
    conclude(run_trace(settings, clock_hz), settings.output)


def _write_header(destination: Path) -> None:
    from importlib.resources import files

    from guestprof.cli.profiles import deliver
    from guestprof.ops.common import DEFAULT_RECORDING

    text = (files("guestprof.guest_trace") / "guestprof.h").read_text("utf-8")
    if destination == DEFAULT_RECORDING:
        terminal.result(text)
    else:
        deliver(text, destination, "include it, and build with -DGUESTPROF_ENABLED=1.")
