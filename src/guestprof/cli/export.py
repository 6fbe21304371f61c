"""The verb `export`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import FILE, profile_argument
from guestprof.output.kinds import EXPORTS, kind_of_profile

if TYPE_CHECKING:
    from guestprof.ops.profiles import ProfileOptions

# These formats are not for reading on a terminal, so they go to a file instead.
_DEFAULT_FILES = {
    "pprof": Path("guestprof.pb.gz"),
    "speedscope": Path("guestprof.speedscope.json"),
    "trace-event": Path("guestprof.trace.json"),
}
# A command that opens each format.
_READERS = {
    "folded": "flamegraph.pl",
    "pprof": "go tool pprof -top",
    "speedscope": "speedscope",
    "trace-event": "trace_processor",
}


@click.command()
@profile_argument
@click.option(
    "--format",
    type=click.Choice(EXPORTS),
    help="[default: pprof for FILE.pb.gz, trace-event for FILE.trace.json, "
    "speedscope for FILE.json, else folded]",
)
@click.option(
    "-o",
    "--output",
    "destination",
    type=FILE,
    metavar="FILE",
    help="[default: standard output; a file if that is a terminal, but for folded]",
)
@reading_options
def export(
    source: str | None, reading: "ProfileOptions", format: str | None, destination: Path | None
) -> None:
    """Write a profile in another tool's format.

    \b
    guestprof export --format folded > profile.folded
    guestprof export --format pprof -o profile.pb.gz
    guestprof export --format speedscope -o profile.json
    """
    from guestprof.cli.profiles import deliver, profile_source
    from guestprof.ops import export as operation

    format = format or kind_of_profile(destination)
    if format not in EXPORTS:
        raise click.UsageError(f"To draw {destination}, use `guestprof flame`.")
    if destination is None and os.isatty(1):
        destination = _DEFAULT_FILES.get(format)
    options = operation.ExportOptions(source=profile_source(source), reading=reading, format=format)
    content = operation.export(options, terminal.tell)
    deliver(content, destination, f"{_READERS[format]} {terminal.quoted(destination or Path())}")
