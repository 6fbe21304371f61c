import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import output
from guestprof.cli.filters import Reading, reading_options
from guestprof.cli.options import FILE, profile_argument

if TYPE_CHECKING:
    from guestprof.profile.model import Profile

DEFAULT_GRAPH = Path("guestprof.svg")


@click.command()
@profile_argument
@reading_options
@click.option(
    "-o",
    "--output",
    "destination",
    type=FILE,
    metavar="FILE.svg",
    help=f"[default: standard output, or {DEFAULT_GRAPH} if that is a terminal]",
)
@click.option("--title", metavar="TEXT", help="[default: the kernel's file name]")
def flame(
    source: str | None,
    reading: Reading,
    destination: Path | None,
    title: str | None,
) -> None:
    """Draw a flame graph, with zoom and search.

    \b
    guestprof flame -o profile.svg
    """
    from guestprof.cli.profiles import open_profile

    idle = reading.filters.idle
    if destination and destination.suffix.lower() in (".html", ".htm", ".png", ".pdf", ".jpg"):
        raise click.UsageError(
            f"A flame graph is an SVG file: try -o {destination.with_suffix('.svg')}."
        )
    if destination is None and os.isatty(1):
        destination = DEFAULT_GRAPH
    write_flame(open_profile(source, reading), destination, idle, title)


def write_flame(
    profile: "Profile", destination: Path | None, idle: bool = False, title: str | None = None
) -> None:
    from guestprof.cli.profiles import busy_stacks, deliver
    from guestprof.render.flame import flame_svg
    from guestprof.render.summary import headline, notes
    from guestprof.transform.tree import call_tree

    names = dict.fromkeys(Path(mapping.path).name for mapping in profile.mappings)
    svg = flame_svg(
        call_tree(busy_stacks(profile, idle)),
        title or ", ".join(names) or "Flame graph",
        headline(profile, idle),
        [*profile.recording.warnings, *notes(profile)],
    )
    deliver(svg, destination, f"open {output.quoted(destination or DEFAULT_GRAPH)} in a browser.")
