"""Finds the reasons not to take one side's figures as they stand."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median

from guestprof.bench.model import Side
from guestprof.bench.summary import RowSummary
from guestprof.notices import Notice

_MOST_NAMED = 4
# A time of fewer clock steps than this may be out by 5%.
_FEWEST_CLOCK_STEPS = 20
# A run is an outlier if it is further from the median than both of these: a number of median
# absolute deviations, and a share of the median.
_OUTLIER_DEVIATIONS, _OUTLIER_SHARE = 6, 0.25
_FEWEST_RUNS_FOR_OUTLIERS = 4
_LEAST_FAULTS_PER_PAGE = 0.9
_SANE_P50_NS, _SANE_P99_NS = 15e6, 25e6


def doubts(side: Side) -> Iterator[Notice]:
    """Yield the side's own notices, each once, and then one for each check that some rows fail."""
    yield from dict.fromkeys(side.notices)
    summaries = [RowSummary(row) for row in side.rows if row.runs]
    for is_doubtful, notice in _checks(_clock_step_ns(side)):
        if names := [row.name for row in summaries if not row.is_probe and is_doubtful(row)]:
            yield replace(notice, text=notice.text.format(rows=_list_names(names)))


def _checks(clock_step_ns: int) -> Iterator[tuple[Callable[[RowSummary], bool], Notice]]:
    """Yield each check with its notice, in which `{rows}` stands for the rows that fail it."""
    yield (
        _has_outlier,
        Notice(
            "outlying-runs",
            "Some runs of {rows} lie far from the rest.",
            "Something else may have been running: try again, or raise --runs.",
        ),
    )
    yield (
        lambda row: _typical_time_ns(row) < _FEWEST_CLOCK_STEPS * clock_step_ns,
        Notice(
            "coarse-clock",
            f"The clock moves in steps of {clock_step_ns:,} ns, which is coarse for {{rows}}.",
            "Raise --scale, or give the guest a finer clock.",
        ),
    )
    yield (
        lambda row: row.was_cold is False,
        Notice(
            "reads-not-cold",
            "The cold reads of {rows} were not cold: they did not come from a device.",
            "Give --dir or -f on a real disk.",
        ),
    )
    yield (
        lambda row: row.facts.get("reads") == "cold" and row.was_cold is None,
        Notice("cold-unverified", "No counter here shows whether the reads of {rows} were cold."),
    )
    yield (
        lambda row: row.facts.get("direct") == "no",
        Notice("no-direct-io", "O_DIRECT was not to be had, so {rows} read through the cache."),
    )
    yield (
        _has_too_few_faults,
        Notice(
            "too-few-faults",
            "The fault counter does not bear {rows} out: it shows fewer faults than pages.",
        ),
    )
    yield (
        _wakes_late,
        Notice(
            "late-wake-ups",
            "{rows} is not sane: a sleep of 1 ms should end within 15 ms at p50, and 25 ms at p99.",
        ),
    )


def _list_names(names: list[str]) -> str:
    text = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        text += f" and {len(names) - _MOST_NAMED} more"
    return text


def _clock_step_ns(side: Side) -> int:
    """Return the smallest step of the side's clock, or 0 if that is missing or malformed."""
    text = side.system.get("clock_resolution_ns", "")
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _has_outlier(row: RowSummary) -> bool:
    if len(row.values) < _FEWEST_RUNS_FOR_OUTLIERS:
        return False
    middle = median(row.values)
    distances = [abs(each - middle) for each in row.values]
    return max(distances) > max(_OUTLIER_DEVIATIONS * median(distances), _OUTLIER_SHARE * middle)


def _typical_time_ns(row: RowSummary) -> float:
    """Return the median of what the clock timed: single operations, or else whole runs."""
    return median(row.samples or [run.ns for run in row.row.runs])


def _has_too_few_faults(row: RowSummary) -> bool:
    if row.row.key != ("suite", "page_faults"):
        return False
    return row.counters.get("page_faults", 0) < _LEAST_FAULTS_PER_PAGE * row.ops


def _wakes_late(row: RowSummary) -> bool:
    """Return whether the row shows a sleeping thread being starved by spinning ones."""
    if row.row.key != ("suite", "liveness"):
        return False
    figures = row.figures
    return figures.get("p50_ns", 0) > _SANE_P50_NS or figures.get("p99_ns", 0) > _SANE_P99_NS
