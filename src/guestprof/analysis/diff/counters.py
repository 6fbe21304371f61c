"""Comparing the counters that were stored with recordings."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from guestprof.analysis.diff.basis import Basis
from guestprof.analysis.diff.change import CONFIDENCE, Change
from guestprof.analysis.diff.runs import ComparedRun, kept_windows
from guestprof.analysis.filters import Filters
from guestprof.profile.model import CounterSeries
from guestprof.statistics import confidence_for_each, difference_interval


class CounterChange(NamedTuple):
    """The change of a gauge's mean level, or of how far any other counter rose during a run."""

    name: str
    is_gauge: bool
    unit: str
    change: Change


def compare_counters(
    before: Sequence[ComparedRun], after: Sequence[ComparedRun], filters: Filters, basis: Basis
) -> tuple[list[CounterChange], list[str]]:
    """Return the changes of the counters that all runs have, and the names of the others."""
    values_by_run = [_counter_values(run, filters, basis) for run in (*before, *after)]
    kinds = {each.name: each for run in (*before, *after) for each in run.profile.counters}
    shared = [name for name in kinds if all(name in each for each in values_by_run)]
    changes = []
    for name in shared:
        values = [each[name] for each in values_by_run]
        old, new = values[: len(before)], values[len(before) :]
        change = Change(fmean(old), fmean(new))
        # A counter is not a count of samples, so only repeated runs show how much it varies.
        if min(len(old), len(new)) > 1:
            limits = difference_interval(old, new, confidence_for_each(CONFIDENCE, len(shared)))
            change = change._replace(low=limits.low, high=limits.high)
        changes.append(CounterChange(name, kinds[name].is_gauge, kinds[name].unit, change))
    return changes, [name for name in kinds if name not in shared]


def _counter_values(run: ComparedRun, filters: Filters, basis: Basis) -> dict[str, float]:
    """Return the value to compare for each counter that was read often enough in a run."""
    kept = kept_windows(run.profile, filters)
    if not (filters.start or filters.end or filters.phases):
        kept = [(-np.inf, np.inf)]  # The first and last readings may lie just outside the samples.
    scale = basis.stretch(run.profile, filters)
    return {
        each.name: _mean_level(each, kept) if each.is_gauge else _rise(each, kept) * scale
        for each in run.profile.counters
        if kept and len(each.values) >= (1 if each.is_gauge else 2)
    }


def _rise(series: CounterSeries, kept: Sequence[tuple[float, float]]) -> float:
    """Return how far a counter rose within the windows, interpolating between readings."""
    # The first value is subtracted before they become floats, which would round large counts.
    risen = [value - series.values[0] for value in series.values]
    at_ends = np.interp(kept, np.array(series.times_ns) / 1e9, np.array(risen, float))
    return float(np.diff(at_ends).sum())


def _mean_level(series: CounterSeries, kept: Sequence[tuple[float, float]]) -> float:
    """Return a gauge's mean over the time of the windows, interpolating between readings."""
    times, values = np.array(series.times_ns) / 1e9, np.array(series.values, float)
    area = seconds = 0.0
    for first, last in np.clip(kept, times[0], times[-1]):
        moments = np.concatenate([[first], times[(first < times) & (times < last)], [last]])
        levels = np.interp(moments, times, values)
        area += ((levels[1:] + levels[:-1]) / 2 * np.diff(moments)).sum()
        seconds += last - first
    return float(area / seconds if seconds else np.interp(kept[0][0], times, values))
