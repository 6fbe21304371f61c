"""The check of `--fail-above`: whether anything clearly got slower by more than a limit."""

from dataclasses import dataclass
from typing import NamedTuple

from guestprof.analysis.diff.change import Change
from guestprof.analysis.diff.comparison import Comparison
from guestprof.notices import Notice

# A function must grow by this fraction of the whole, however much it grew for its own size.
_NEGLIGIBLE = 0.01


class Regression(NamedTuple):
    """Something that clearly grew by more than the limit."""

    # None stands for the whole profile.
    function: str | None
    change: Change


@dataclass(frozen=True, kw_only=True)
class RegressionCheck:
    """The outcome of the check. It has failed if there is any regression."""

    # The growth that is allowed, as a fraction of the weight before.
    limit: float
    # The whole comes first, then functions that grew themselves, and then their callers.
    regressions: tuple[Regression, ...] = ()
    # Why nothing was checked, if the comparison is not of a kind that can be.
    skipped: Notice | None = None
    # The change of the whole, if that is over the limit but not clear.
    unclear_growth: Change | None = None


def check_regressions(comparison: Comparison, limit: float) -> RegressionCheck:
    """Check whether the whole or a function clearly grew by more than the fraction `limit`."""
    if not comparison.can_show_slowdown:
        why = Notice(
            "check-needs-equal-work",
            "--fail-above checked nothing: recordings of equal length cannot show a slowdown.",
            "Record equal work, with --while or --stop-on.",
        )
        return RegressionCheck(limit=limit, skipped=why)
    if not comparison.has_intervals:
        text = "--fail-above checked nothing: these weights need several runs a side."
        return RegressionCheck(limit=limit, skipped=Notice("check-needs-repeats", text))
    whole = comparison.whole
    is_open = whole.verdict == "unclear" and whole.change > limit * whole.before
    return RegressionCheck(
        limit=limit,
        regressions=_regressions(comparison, limit),
        unclear_growth=whole if is_open else None,
    )


def _regressions(comparison: Comparison, limit: float) -> tuple[Regression, ...]:
    """Return what clearly grew by more than `limit` of itself.

    Work that only moved is no regression. So nothing counts if the whole clearly fell, and a new
    function counts only if the whole is over the limit too.
    """
    whole = comparison.whole
    if whole.verdict == "less":
        return ()

    def is_over(change: Change) -> bool:
        return change.verdict == "more" and change.change > limit * change.before

    found: dict[str | None, Regression] = {}
    if is_over(whole):
        found[None] = Regression(None, whole)
    rows = [row for row in comparison.functions if row.total.before or is_over(whole)]
    by_own = [Regression(row.name, row.own) for row in rows]
    by_total = [Regression(row.name, row.total) for row in rows]
    # A function that does the work itself comes before its callers.
    for candidates in (by_own, by_total):
        for each in sorted(candidates, key=lambda each: -each.change.change):
            if is_over(each.change) and each.change.change > _NEGLIGIBLE * whole.before:
                found.setdefault(each.function, each)
    return tuple(found.values())
