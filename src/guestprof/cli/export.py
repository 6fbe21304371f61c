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

# Where each goes in place of a terminal, and what opens it.
_FILES = {"pprof": Path("guestprof.pb.gz"), "speedscope": Path("guestprof.speedscope.json")}
_READERS = {"folded": "flamegraph.pl", "pprof": "go tool pprof -top", "speedscope": "speedscope"}


@click.command()
@profile_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(EXPORTS),
    help="[default: pprof for FILE.pb.gz, speedscope for FILE.json, else folded]",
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
    source: str | None, reading: "ProfileOptions", form: str | None, destination: Path | None
) -> None:
    """Write a profile in another tool's format.

    \b
    guestprof export --format folded > profile.folded
    guestprof export --format pprof -o profile.pb.gz
    guestprof export --format speedscope -o profile.json
    """
    from guestprof.cli.profiles import deliver, profile_source
    from guestprof.ops.profiles import open_profile
    from guestprof.output.amounts import amount
    from guestprof.output.exports import exported

    form, idle = form or kind_of_profile(destination), reading.filters.idle
    if form not in EXPORTS:
        raise click.UsageError(f"To draw {destination}, use `guestprof flame`.")
    if destination is None and os.isatty(1):
        destination = _FILES.get(form)
    profile = open_profile(profile_source(source), reading, terminal.tell)
    content = exported(profile, idle, form)
    if profile.idle and not idle:
        part, whole = (amount(each, profile.unit) for each in (profile.idle, profile.total))
        terminal.say(f"Left out as idle: {part} of {whole}. --idle keeps that too.")
    if profile.unit == "nanoseconds" and form == "folded":
        terminal.say("The weights are nanoseconds, which folded stacks have no way to say.")
    deliver(content, destination, f"{_READERS[form]} {terminal.quoted(destination or Path())}")
