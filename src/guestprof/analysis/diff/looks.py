"""When to look at a growing number of runs, and when to stop, without adding false verdicts.

Whoever looks after every run and stops at the first verdict will get a false one sooner or later.
So the looks are fixed beforehand, and the risk of a false verdict is split between them.
"""

from typing import NamedTuple

from guestprof.analysis.diff.change import CONFIDENCE
from guestprof.analysis.diff.comparison import Comparison

# Fewer runs say so little of their own spread that a look at them would waste its risk.
_FIRST_LOOK = 4
_GROWTH = 1.5
# A change of the whole that is surely less than this fraction is no reason to go on.
SMALL_CHANGE = 0.05


class Looks(NamedTuple):
    """The numbers of runs a side after which the sides are compared."""

    runs: tuple[int, ...]

    @classmethod
    def up_to(cls, most: int) -> "Looks":
        """Return looks that end at `most`, each with half as many runs again as the one before."""
        runs = [most]
        while (fewer := round(runs[0] / _GROWTH)) >= _FIRST_LOOK:
            runs.insert(0, fewer)
        return cls(tuple(runs))

    @property
    def risk(self) -> float:
        """The probability of any false verdict that each look may take."""
        return (1 - CONFIDENCE) / len(self.runs)


def is_settled(comparison: Comparison, limit: float | None) -> bool:
    """Return whether the whole has clearly changed, or clearly by less than anyone cares about.

    `limit` is the fraction by which it may grow, if one was set.
    """
    whole = comparison.whole
    if whole.low is None or whole.high is None:
        return False
    if not comparison.can_show_slowdown:
        return any(row.own.verdict != "unclear" for row in comparison.functions)
    small = min(limit or SMALL_CHANGE, SMALL_CHANGE) * whole.before
    return whole.verdict != "unclear" or (-small < whole.low and whole.high < small)
