"""The differential flame graph."""

from collections.abc import Sequence
from typing import NamedTuple

from guestprof.analysis.diff.comparison import Change, Comparison
from guestprof.analysis.tree import CallNode
from guestprof.output.diff import words
from guestprof.output.diff.numbers import figures_of, relative
from guestprof.output.flame import Style, flame_svg

_GREY, _RED, _BLUE = (217, 219, 223), (240, 110, 95), (100, 165, 235)
_FAINTEST = 0.3


class Trees(NamedTuple):
    # Each stack as wide as on its larger side, so that what came and what went both show.
    widths: CallNode
    before: CallNode
    after: CallNode


def diff_svg(comparison: Comparison, trees: Trees, title: str, notes: Sequence[str]) -> str:
    figures, has_verdicts = figures_of(comparison), comparison.whole.low is not None
    verdicts = {row.name: {row.own.verdict, row.total.verdict} for row in comparison.functions}

    def paint(path: tuple[str, ...]) -> tuple[str, str]:
        change = Change(_weight(trees.before, path), _weight(trees.after, path))
        way = "more" if change.change > 0 else "less"
        is_clear = way in (verdicts[path[-1]] if path else {comparison.whole.verdict})
        strength = 0.0
        if change.change and (is_clear or not has_verdicts):
            strength = abs(change.change) / max(change.before, change.after)
            strength = _FAINTEST + (1 - _FAINTEST) * strength if is_clear else strength
        full = _RED if way == "more" else _BLUE
        parts = (round(a + strength * (b - a)) for a, b in zip(_GREY, full, strict=True))
        text = f"{figures.amount(change.before)} before, {figures.amount(change.after)} after"
        doubt = ", unclear" * (not is_clear)
        return f"#{bytes(parts).hex()}", f"{text}, {relative(change)}{doubt}"

    grey = "Grey has no clear change." if has_verdicts else "No change has been tested."
    legend = f"Blue is less and red is more. {grey} A stack is as wide as on its larger side."
    return flame_svg(trees.widths, title, legend, notes, Style(paint=paint))


def graph_notes(comparison: Comparison) -> list[str]:
    """For a graph that stands alone."""
    said = words.conclusion(comparison), words.basis(comparison)
    return [*said, *words.warnings(comparison), *words.own_doubts(comparison)]


def _weight(node: CallNode, path: tuple[str, ...]) -> float:
    for name in path:
        if name not in node.children:
            return 0
        node = node.children[name]
    return node.total
