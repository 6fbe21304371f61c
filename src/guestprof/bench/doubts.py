"""Reasons not to take one side's figures as they stand."""

from collections.abc import Callable, Iterator
from statistics import median

from guestprof.bench.summary import Figures
from guestprof.bench.model import Side

_MOST_NAMED = 4
# A time of fewer clock steps than this may be out by 5%.
_FEWEST_STEPS = 20
# A run is an outlier this many median deviations, and this part of the median, away from that.
_DEVIATIONS, _LEAST_DISTANCE = 6, 0.25
_SANE_P50_NS, _SANE_P99_NS = 15e6, 25e6


def doubts(side: Side) -> Iterator[str]:
    rows = [Figures(row) for row in side.rows if row.runs]
    text = side.system.get("clock_resolution_ns", "")
    step = int(text) if text.isdecimal() and len(text) < 20 else 0
    checks: dict[str, Callable[[Figures], object]] = {
        "Some runs of {} lie far from the rest. Something else may have been running: try again, "
        "or raise --runs.": _has_outlier,
        f"The clock moves in steps of {step:,} ns, which is coarse for {{}}. Raise --scale, or "
        "give the guest a finer clock.": lambda row: _is_coarse(row, step),
        "The cold reads of {} were not cold: they did not come from a device. Give --dir or -f on "
        "a real disk.": lambda row: row.was_cold is False,
        "No counter here shows whether the reads of {} were cold.": lambda row: (
            row.facts.get("reads") == "cold" and row.was_cold is None
        ),
        "O_DIRECT was not to be had, so {} read through the cache.": lambda row: (
            row.facts.get("direct") == "no"
        ),
        "The fault counter does not bear {} out: it shows fewer faults than pages.": lambda row: (
            row.row.key == ("suite", "page_faults")
            and row.counters.get("page_faults", 0) < 0.9 * row.ops
        ),
        "{} is not sane: a sleep of 1 ms should end within 15 ms at p50, and 25 ms at p99.": (
            _is_starved
        ),
    }
    yield from dict.fromkeys(side.warnings)
    for words, check in checks.items():
        if names := [row.name for row in rows if not row.is_probe and check(row)]:
            more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
            yield words.format(", ".join(names[:_MOST_NAMED]) + more)


def _has_outlier(row: Figures) -> bool:
    if len(row.values) < 4:
        return False
    middle = median(row.values)
    distances = [abs(each - middle) for each in row.values]
    return max(distances) > max(_DEVIATIONS * median(distances), _LEAST_DISTANCE * middle)


def _is_coarse(row: Figures, step: int) -> bool:
    timed = row.samples or [run.ns for run in row.row.runs]
    return median(timed) < _FEWEST_STEPS * step


def _is_starved(row: Figures) -> bool:
    if row.row.key != ("suite", "liveness"):
        return False
    return row.more.get("p50_ns", 0) > _SANE_P50_NS or row.more.get("p99_ns", 0) > _SANE_P99_NS
