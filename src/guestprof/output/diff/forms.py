"""A comparison in each of its forms."""

from collections.abc import Callable
from operator import itemgetter
from typing import Any

from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.named import NamedStacks
from guestprof.analysis.tree import CallNode, call_tree
from guestprof.output.diff.as_json import diff_json
from guestprof.output.diff.graph import Trees, diff_svg, graph_notes
from guestprof.output.diff.sections import sections
from guestprof.output.diff.text import Painter, diff_markdown, diff_table
from guestprof.output.page.comparison import diff_html

_UNCLEAR_SHOWN, _UNCLEAR_ON_PAGE = 6, 15


def comparison_as(
    kind: str, comparison: Comparison, limit: int | None, paint: Painter = lambda line, _: line
) -> str:
    """`kind` is table, md, json, svg or html."""
    if kind == "json":
        return diff_json(comparison, limit)
    if kind in ("svg", "html"):
        return _as_graph(comparison, kind, limit)
    shown = sections(comparison, limit, _UNCLEAR_SHOWN)
    if kind == "md":
        return diff_markdown(comparison, shown)
    return diff_table(comparison, shown, paint)


def _as_graph(comparison: Comparison, kind: str, limit: int | None) -> str:
    def tree(weigh: Callable[[tuple[float, float]], Any]) -> CallNode:
        weights = {path: weigh(pair) for path, pair in comparison.stacks.items()}
        return call_tree(NamedStacks(weights, {}))

    trees = Trees(tree(max), tree(itemgetter(0)), tree(itemgetter(1)))
    before, after = (side[0].name for side in (comparison.before, comparison.after))
    title = "Before and after" if comparison.has_repeats else f"{before} → {after}"
    if kind == "svg":
        return diff_svg(comparison, trees, title, graph_notes(comparison))
    svg = diff_svg(comparison, trees, "Differential flame graph", ())
    return diff_html(comparison, sections(comparison, limit, _UNCLEAR_ON_PAGE), svg, title)
