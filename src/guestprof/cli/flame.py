import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from guestprof.cli import output
from guestprof.cli.filters import Reading, reading_options
from guestprof.cli.options import FILE, profile_argument, source_option

if TYPE_CHECKING:
    from guestprof.profile.model import Profile

DEFAULT_GRAPH = Path("guestprof.svg")

_LINES_WITH_TEXT = 300
_NARROWEST = re.compile(r"(\d{1,6}\.?\d*|\.\d+)(%?)")


class Drawing(NamedTuple):
    """Most of these are flags that flamegraph.pl and inferno have too."""

    title: str | None = None
    subtitle: str | None = None
    width: int = 1200
    height: int = 18
    reverse: bool = False
    inverted: bool = False
    countname: str | None = None
    # A number, and whether it is a percentage and not pixels.
    minwidth: tuple[float, bool] | None = None
    no_source: bool = False
    source_folders: tuple[Path, ...] = ()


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
def flame(source: str | None, reading: Reading, destination: Path | None, **flags: Any) -> None:
    """Draw a flame graph, with zoom and search.

    An HTML page also has the inverted graph, a timeline, and tables of functions and lines.

    \b
    guestprof flame -o profile.svg
    guestprof flame -o profile.html
    cat profile.folded | guestprof flame --title "Before the fix" > profile.svg
    """
    from guestprof.cli.profiles import open_profile

    if destination and destination.suffix.lower() in (".png", ".pdf", ".jpg"):
        raise click.UsageError(
            f"A flame graph is an SVG or HTML file: try -o {destination.with_suffix('.svg')}."
        )
    if destination is None and os.isatty(1):
        destination = DEFAULT_GRAPH
    write_flame(open_profile(source, reading), destination, reading.filters.idle, Drawing(**flags))


def write_flame(
    profile: "Profile", destination: Path | None, idle: bool = False, drawing: Drawing = _USUAL
) -> None:
    from guestprof.cli.profiles import deliver

    is_page = destination and destination.suffix.lower() in (".html", ".htm")
    graph = (_page if is_page else _svg)(profile, idle, drawing)
    deliver(graph, destination, f"open {output.quoted(destination or DEFAULT_GRAPH)} in a browser.")


def _page(profile: "Profile", idle: bool, drawing: Drawing) -> str:
    from guestprof.cli.profiles import nothing_to_show
    from guestprof.render.page.viewer import Wording, viewer_html
    from guestprof.render.summary import default_title
    from guestprof.symbolize.sources import line_texts
    from guestprof.transform.browsing import browsable
    from guestprof.transform.hot_lines import hottest_lines

    if not any(profile.weights(idle)):
        raise nothing_to_show(profile)
    began, sources = profile.recording.start_time, {}
    if began and not drawing.no_source:
        hottest = hottest_lines(profile, idle)[:_LINES_WITH_TEXT]
        places = [(frame.file, frame.line) for frame, _ in hottest if frame.file]
        sources = line_texts(places, drawing.source_folders, began + 1)
    title = drawing.title or default_title(profile) or "Flame graph"
    wording = Wording(title, drawing.subtitle, drawing.countname)
    return viewer_html(profile, browsable(profile, idle), idle, wording, sources, drawing.reverse)


def _svg(profile: "Profile", idle: bool, drawing: Drawing) -> str:
    from guestprof.cli.profiles import busy_stacks
    from guestprof.render.flame import Style, flame_svg
    from guestprof.render.summary import default_title, headline, notes
    from guestprof.transform.reshaping import least_weight
    from guestprof.transform.tree import call_tree, inverted

    style = Style(
        drawing.width,
        drawing.height,
        hangs=drawing.inverted,
        unit=profile.unit,
        noun=drawing.countname,
    )
    if drawing.minwidth:
        size, is_percent = drawing.minwidth
        style = style._replace(
            smallest=least_weight(size / (100 if is_percent else style.graph_width), 1)
        )
    stacks = busy_stacks(profile, idle)
    stacks = inverted(stacks) if drawing.reverse else stacks
    summary = headline(profile, idle, drawing.countname) + ", stacks reversed" * drawing.reverse
    return flame_svg(
        call_tree(stacks, style.smallest * sum(stacks.weights.values())),
        drawing.title or default_title(profile) or "Flame graph",
        " · ".join(filter(None, (drawing.subtitle, summary))),
        [*profile.recording.warnings, *notes(profile)],
        style,
    )
