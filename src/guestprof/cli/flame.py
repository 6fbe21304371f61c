import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import FILE, profile_argument, source_option
from guestprof.output.drawing import Drawing
from guestprof.output.kinds import kind_of_profile

if TYPE_CHECKING:
    from guestprof.ops.profiles import ProfileOptions
    from guestprof.profile.model import Profile

DEFAULT_GRAPH = Path("guestprof.svg")

_NARROWEST = re.compile(r"(\d{1,6}\.?\d*|\.\d+)(%?)")


_USUAL = Drawing()


def _narrowest(_: object, __: object, text: str | None) -> tuple[float, bool] | None:
    if text is None:
        return None
    if not (found := _NARROWEST.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is neither pixels, such as 0.5, nor a share, as in 1%.")
    return float(found[1]), bool(found[2])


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
    default=_USUAL.width,
    metavar="PIXELS",
    show_default=True,
    help="Of the picture.",
)
@click.option(
    "--height",
    type=click.IntRange(12, 100),
    default=_USUAL.height,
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
    callback=_narrowest,
    help="Leave narrower frames out. [default: 0.005%]",
)
@click.option("--hash", is_flag=True, expose_value=False, help="Colour by name, as is always done.")
@click.option("--no-source", is_flag=True, help="Leave the text of source lines out of a page.")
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
    from guestprof.ops.profiles import open_profile

    if destination and destination.suffix.lower() in (".png", ".pdf", ".jpg"):
        raise click.UsageError(
            f"A flame graph is an SVG or HTML file: try -o {destination.with_suffix('.svg')}."
        )
    if destination is None and os.isatty(1):
        destination = DEFAULT_GRAPH
    write_flame(
        open_profile(profile_source(source), reading, terminal.tell),
        destination,
        reading.filters.idle,
        Drawing(**flags),
    )


def write_flame(
    profile: "Profile", destination: Path | None, idle: bool = False, drawing: Drawing = _USUAL
) -> None:
    from guestprof.cli.profiles import deliver
    from guestprof.output.graphs import flame_graph, flame_page

    is_page = kind_of_profile(destination) == "html"
    graph = (flame_page if is_page else flame_graph)(profile, idle, drawing)
    deliver(
        graph, destination, f"open {terminal.quoted(destination or DEFAULT_GRAPH)} in a browser."
    )
