"""Drawing the differential flame graph."""

import numpy as np

from guestprof.analysis.diff.change import Change
from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.tree import CallNode, tree_of_paths
from guestprof.output.diff import words
from guestprof.output.diff.numbers import number_format, relative
from guestprof.output.flame import Style, flame_svg

_GREY, _RED, _BLUE = (217, 219, 223), (240, 110, 95), (100, 165, 235)
# The strength, from 0 to 1, of the colour of the smallest clear change.
_FAINTEST = 0.3


def diff_svg(comparison: Comparison, title: str) -> str:
    """Return the graph. A frame is coloured if its function clearly changed in its direction."""
    numbers, has_verdicts = number_format(comparison), comparison.has_intervals
    verdicts = {row.name: {row.own.verdict, row.total.verdict} for row in comparison.functions}

    def paint(node: CallNode, is_root: bool) -> tuple[str, str]:
        """Return a frame's colour, and the figures for its tooltip."""
        change = Change(*node.others)
        direction = "more" if change.change > 0 else "less"
        is_clear = direction in ({comparison.whole.verdict} if is_root else verdicts[node.name])
        strength = 0.0
        if change.change and (is_clear or not has_verdicts):
            strength = abs(change.change) / max(change.before, change.after)
            strength = _FAINTEST + (1 - _FAINTEST) * strength if is_clear else strength
        full = _RED if direction == "more" else _BLUE
        parts = (round(a + strength * (b - a)) for a, b in zip(_GREY, full, strict=True))
        text = f"{numbers.amount(change.before)} before, {numbers.amount(change.after)} after"
        doubt = "" if is_clear else ", unclear"
        return f"#{bytes(parts).hex()}", f"{text}, {relative(change)}{doubt}"

    grey = "Grey has no clear change." if has_verdicts else "No change has been tested."
    legend = f"Blue is less and red is more. {grey} A stack is as wide as on its larger side."
    notes = [
        words.conclusion(comparison),
        words.basis(comparison),
        *map(str, comparison.merged_notices),
    ]
    style, stacks = Style(paint=paint), comparison.stacks
    distinct, places = stacks.paths.merged()
    sides = [np.bincount(places, each) for each in (stacks.before, stacks.after)]
    # Each stack is as wide as on its larger side, so that what came and what went both show.
    widths = np.maximum(*sides)
    least = style.smallest_share * widths.sum()
    root = tree_of_paths(stacks.paths.chosen(distinct), widths, least, sides)
    return flame_svg(root, title, legend, notes, style)
