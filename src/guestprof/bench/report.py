"""Assesses a benchmark's results: their comparison, the doubts, and whether they pass."""

from dataclasses import dataclass, replace

from guestprof.bench.comparing import Comparison, compare
from guestprof.bench.doubts import doubts
from guestprof.bench.model import Results
from guestprof.bench.summary import RowSummary
from guestprof.errors import GuestprofError
from guestprof.notices import Notice, info


@dataclass(frozen=True)
class BenchReport:
    """A benchmark's results, with all that has been concluded from them."""

    results: Results
    # None if there is only one side.
    comparison: Comparison | None
    # The reasons to doubt the figures. They are part of the JSON and the Markdown.
    warnings: list[Notice]
    # Why the results do not pass: a probe has failed, or a row has regressed beyond the limit.
    failure: GuestprofError | None = None
    # What the check against a limit has found, if there was a limit and no failure.
    limit_notice: Notice | None = None


def assess(results: Results, fail_above: float | None = None) -> BenchReport:
    """Return the report of a benchmark that ran to its end.

    `fail_above` is the share by which a row may be clearly slower on the second side and pass.
    """
    comparison = compare(results) if len(results.sides) > 1 else None
    report = _report(results, comparison)
    if failure := _probe_failure(results):
        return replace(report, failure=failure)
    if fail_above is None or comparison is None:
        return report
    if failure := _regression(comparison, fail_above):
        return replace(report, failure=failure)
    return replace(report, limit_notice=_no_regression(comparison, fail_above))


def assess_unfinished(results: Results) -> BenchReport:
    """Return the report of a benchmark that was cut short, which neither passes nor fails.

    If its sides have no row in common yet, the report has only the side with the most rows.
    """
    if len(results.sides) == 1:
        return _report(results, None)
    try:
        return _report(results, compare(results))
    except GuestprofError:
        return _report(Results([max(results.sides, key=lambda side: len(side.rows))]), None)


def _report(results: Results, comparison: Comparison | None) -> BenchReport:
    if comparison is None:
        return BenchReport(results, None, list(doubts(results.sides[0])))
    warnings = [
        replace(notice, text=f"{side.place}: {notice.text}")
        for side in results.sides
        for notice in doubts(side)
    ]
    return BenchReport(results, comparison, warnings + comparison.notices)


def _probe_failure(results: Results) -> GuestprofError | None:
    """Return the error that names the failed probes of the first side that has any."""
    for side in results.sides:
        summaries = map(RowSummary, side.rows)
        if names := [row.name for row in summaries if row.is_probe and row.value]:
            return GuestprofError(f"On {side.place}, these probes failed: {', '.join(names)}.")
    return None


def _regression(comparison: Comparison, limit: float) -> GuestprofError | None:
    """Return the error that names the rows that are clearly slower, by more than `limit`."""
    named = ", ".join(
        f"{row.after.name} {row.ratio:.2f}x"
        for row in comparison.rows
        if row.verdict == "slower" and (row.ratio or 0) > 1 + limit
    )
    if not named:
        return None
    return GuestprofError(f"A clear regression of more than {100 * limit:g}%: {named}.")


def _no_regression(comparison: Comparison, limit: float) -> Notice:
    """Return the notice that no row has regressed, or that none had enough runs to tell."""
    if any(row.low for row in comparison.rows):
        return info("no-regression", f"No clear regression of more than {100 * limit:g}%.")
    return Notice(
        "limit-unchecked", "--fail-above checked nothing: a verdict needs two or more runs a side."
    )
