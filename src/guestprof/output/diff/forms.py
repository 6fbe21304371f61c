"""Turning a comparison into the text of any of its output formats."""

from guestprof.analysis.diff.comparison import Comparison
from guestprof.output.diff.as_json import diff_json
from guestprof.output.diff.graph import diff_svg
from guestprof.output.diff.sections import sections
from guestprof.output.diff.text import Painter, diff_markdown, diff_table
from guestprof.output.page.comparison import diff_html

# How many unclear changes follow the clear ones, if no limit is given.
_UNCLEAR_IN_TEXT, _UNCLEAR_ON_PAGE = 6, 15


def comparison_as(
    kind: str,
    comparison: Comparison,
    limit: int | None,
    paint: Painter = lambda line, _: line,
    width: int | None = None,
) -> str:
    """Return a comparison in the format `kind`, which is table, md, json, svg or html.

    `limit` is the number of functions to list, as in `sections`. `paint` colours the table's lines,
    and long names in it are shortened if there is a `width`.
    """
    if kind == "json":
        return diff_json(comparison, limit)
    if kind in ("svg", "html"):
        return _as_graph(comparison, kind, limit)
    shown = sections(comparison, limit, _UNCLEAR_IN_TEXT)
    if kind == "md":
        return diff_markdown(comparison, shown)
    return diff_table(comparison, shown, paint, width)


def _as_graph(comparison: Comparison, kind: str, limit: int | None) -> str:
    """Return the differential flame graph as an SVG file, or in a page with the tables."""
    before, after = (side[0].name for side in (comparison.before, comparison.after))
    title = "Before and after" if comparison.has_repeats else f"{before} → {after}"
    if kind == "svg":
        return diff_svg(comparison, title)
    return diff_html(comparison, sections(comparison, limit, _UNCLEAR_ON_PAGE), title)
