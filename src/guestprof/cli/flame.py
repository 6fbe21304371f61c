"""The verb `flame`."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import FILE, profile_argument, source_option
from guestprof.output.drawing import Drawing, MinimumWidth
from guestprof.output.kinds import kind_of_profile

if TYPE_CHECKING:
    from guestprof.ops.profiles import Profile, ProfileOptions

DEFAULT_GRAPH = Path("guestprof.svg")

_DEFAULTS = Drawing()
_PIXELS_OR_PERCENT = re.compile(r"(?P<size>\d{1,6}\.?\d*|\.\d+)(?P<percent>%?)")


def _minimum_width(_: object, __: object, text: str | None) -> MinimumWidth | None:
    """Read the value of --minwidth."""
    if text is None:
        return None
    if not (found := _PIXELS_OR_PERCENT.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is neither pixels, such as 0.5, nor a share, as in 1%.")
    return MinimumWidth(float(found["size"]), is_percent=bool(found["percent"]))


@click.command()
@profile_argument
@click.option(
    "-o",
    "--output",
    "destination",
    type=FILE,
    metavar="FILE.svg|.html",
    help=f"[default: standard output, or {DEFAULT_GRAPH} if that is a terminal]",
)
@click.option("--title", metavar="TEXT", help="[default: the kernel's file name]")
@click.option("--subtitle", metavar="TEXT", help="Put before the profile's summary.")
@click.option(
    "--width",
    type=click.IntRange(300, 100_000),
    default=_DEFAULTS.width,
    metavar="PIXELS",
    show_default=True,
    help="Of the picture.",
)
@click.option(
    "--height",
    type=click.IntRange(12, 100),
    default=_DEFAULTS.height,
    metavar="PIXELS",
    show_default=True,
    help="Of each frame.",
)
@click.option("--reverse", is_flag=True, help="Merge stacks from the running function outwards.")
@click.option("-i", "--inverted", is_flag=True, help="Draw downwards, with the root at the top.")
@click.option("--countname", metavar="TEXT", help="What the weights count, such as bytes.")
@click.option(
    "--minwidth",
    metavar="PIXELS|N%",
    callback=_minimum_width,
    help="Leave narrower frames out. [default: 0.005%]",
)
@click.option("--hash", is_flag=True, expose_value=False, help="Colour by name, as is always done.")
@click.option(
    "--no-source", is_flag=True, help="Leave source lines and instructions out of a page."
)
@source_option
@reading_options
def flame(
    source: str | None, reading: "ProfileOptions", destination: Path | None, **flags: Any
) -> None:
    """Draw a flame graph, with zoom and search.

    An HTML page also has the inverted graph, a timeline, and tables of functions and lines.

    \b
    guestprof flame -o profile.svg
    guestprof flame -o profile.html
    cat profile.folded | guestprof flame --title "Before the fix" > profile.svg
    """
    from guestprof.cli.profiles import profile_source
    from guestprof.ops import flame as operation

    if destination and destination.suffix.lower() in (".png", ".pdf", ".jpg"):
        raise click.UsageError(
            f"A flame graph is an SVG or HTML file: try -o {destination.with_suffix('.svg')}."
        )
    if destination is None and os.isatty(1):
        destination = DEFAULT_GRAPH
    options = operation.FlameOptions(
        source=profile_source(source),
        reading=reading,
        drawing=Drawing(**flags),
        as_page=_is_page(destination),
    )
    deliver_graph(operation.flame(options, terminal.tell), destination)


def write_flame(profile: "Profile", destination: Path) -> None:
    """Draw an open profile with the default options, for other verbs to end with."""
    from guestprof.ops.flame import draw_profile

    deliver_graph(draw_profile(profile, _DEFAULTS, as_page=_is_page(destination)), destination)


def deliver_graph(graph: str, destination: Path | None) -> None:
    """Save a graph and say how to look at it, or print it if there is no destination."""
    from guestprof.cli.profiles import deliver

    name = terminal.quoted(destination or DEFAULT_GRAPH)
    deliver(graph, destination, f"open {name} in a browser.")


def _is_page(destination: Path | None) -> bool:
    return kind_of_profile(destination) == "html"
