"""Printing, writing and checking a comparison."""

from collections.abc import Callable
from operator import itemgetter
from pathlib import Path
from typing import Any

from guestprof.cli import output
from guestprof.cli.profiles import deliver
from guestprof.errors import GuestprofError
from guestprof.profile.comparison import Comparison, Verdict
from guestprof.profile.views import CallNode, NamedStacks
from guestprof.render.diff import words
from guestprof.render.diff.as_json import diff_json
from guestprof.render.diff.graph import Trees, diff_svg, graph_notes
from guestprof.render.diff.numbers import relative
from guestprof.render.diff.sections import sections
from guestprof.render.diff.text import diff_markdown, diff_table
from guestprof.render.page.comparison import diff_html
from guestprof.transform.diff.regressions import regressions
from guestprof.transform.tree import call_tree

_GREEN, _PLAIN_RED = "32", "31"
_UNCLEAR_SHOWN, _UNCLEAR_ON_PAGE, _MOST_NAMED = 6, 15, 3


def print_comparison(comparison: Comparison, kind: str = "table", limit: int | None = None) -> None:
    for warning in words.warnings(comparison):
        output.warn(warning)
    output.result(_as_text(comparison, kind, limit))


def write_comparison(comparison: Comparison, destination: Path, limit: int | None = None) -> None:
    kind = destination.suffix.lower().lstrip(".")
    write = _as_text if kind in ("md", "json") else _as_graph
    deliver(write(comparison, kind, limit), destination, f"open {output.quoted(destination)}")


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


def _as_text(comparison: Comparison, kind: str, limit: int | None) -> str:
    def paint(line: str, verdict: Verdict | None) -> str:
        style = {None: output.BOLD, "less": _GREEN, "more": _PLAIN_RED}.get(verdict)
        is_no_harm = verdict == "more" and not comparison.can_show_slowdown
        return output.styled(line, style, 1) if style and not is_no_harm else line

    if kind == "json":
        return diff_json(comparison, limit)
    shown = sections(comparison, limit, _UNCLEAR_SHOWN)
    return (
        diff_markdown(comparison, shown) if kind == "md" else diff_table(comparison, shown, paint)
    )


def check_regressions(comparison: Comparison, limit: float) -> None:
    if not comparison.can_show_slowdown:
        output.warn(
            "--fail-above checked nothing: recordings of equal length cannot show a slowdown. "
            "Record equal work, with --while or --stop-on."
        )
    elif comparison.whole.low is None:
        output.warn("--fail-above checked nothing: these weights need several runs a side.")
    elif found := regressions(comparison, limit):
        named = [f"{name or 'the whole'} {relative(change)}" for name, change in found]
        more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
        raise GuestprofError(
            f"A clear regression of more than {100 * limit:g}%: "
            f"{', '.join(named[:_MOST_NAMED])}{more}.",
            "-o diff.html shows where the time went.",
        )
    else:
        whole = comparison.whole
        doubt = f" The whole is {relative(whole)}, but that is unclear: give more runs."
        is_open = whole.change > limit * whole.before
        output.say(f"No clear regression of more than {100 * limit:g}%.{doubt * is_open}")
