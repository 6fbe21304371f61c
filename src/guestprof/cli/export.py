from pathlib import Path

import click

from guestprof.cli import output
from guestprof.cli.filters import Reading, reading_options
from guestprof.cli.options import FILE, profile_argument


@click.command()
@profile_argument
@reading_options
@click.option(
    "--format", "form", type=click.Choice(["folded"]), default="folded", show_default=True
)
@click.option(
    "-o", "--output", "destination", type=FILE, metavar="FILE", help="[default: standard output]"
)
def export(
    source: str | None,
    reading: Reading,
    form: str,
    destination: Path | None,
) -> None:
    """Write a profile in another tool's format.

    \b
    guestprof export --format folded > profile.folded
    """
    from guestprof.cli.profiles import busy_stacks, deliver, open_profile
    from guestprof.render.folded import folded

    idle = reading.filters.idle
    profile = open_profile(source, reading)
    text = {"folded": folded}[form](busy_stacks(profile, idle))
    if profile.idle and not idle:
        output.say(
            f"Left out {profile.idle:,} idle samples of {profile.total:,}; --idle keeps them."
        )
    deliver(text, destination, f"flamegraph.pl {output.quoted(destination or Path())}")
