"""The counters that were stored along recordings, compared."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from guestprof.analysis.diff.basis import length, windows
from guestprof.analysis.diff.comparison import CONFIDENCE, Basis, Change, CounterChange, Run
from guestprof.analysis.filters import Filters
from guestprof.profile.model import CounterSeries
from guestprof.statistics import confidence_for_each, difference_interval


def compare_counters(
    before: Sequence[Run], after: Sequence[Run], filters: Filters, basis: Basis
) -> tuple[list[CounterChange], list[str]]:
    """The changes, and the names of the counters that only some runs have."""
    readings = [_readings(run, filters, basis) for run in (*before, *after)]
    kinds = {each.name: each for run in (*before, *after) for each in run.profile.counters}
    shared = [name for name in kinds if all(name in each for each in readings)]
    changes = []
    for name in shared:
        values = [each[name] for each in readings]
        old, new = values[: len(before)], values[len(before) :]
        change = Change(fmean(old), fmean(new))
        # A counter is no sample: only more runs can tell how much it varies.
        if min(len(old), len(new)) > 1:
            limits = difference_interval(old, new, confidence_for_each(CONFIDENCE, len(shared)))
            change = change._replace(low=limits.low, high=limits.high)
        changes.append(CounterChange(name, kinds[name].is_gauge, kinds[name].unit, change))
    return changes, [name for name in kinds if name not in shared]


def _readings(run: Run, filters: Filters, basis: Basis) -> dict[str, float]:
    kept = windows(run.profile, filters)
    if not (filters.start or filters.end or filters.phases):
        kept = [(-np.inf, np.inf)]  # The first and last readings may lie just outside the samples.
    scale = basis.scaled_to / length(run.profile, filters) if basis.scaled_to else 1
    return {
        each.name: _mean_level(each, kept) if each.is_gauge else _rise(each, kept) * scale
        for each in run.profile.counters
        if kept and len(each.values) > (not each.is_gauge)
    }


def _rise(series: CounterSeries, kept: Sequence[tuple[float, float]]) -> float:
    # Taken from the first before they become floats, which would round large counts.
    risen = [value - series.values[0] for value in series.values]
    at_ends = np.interp(kept, np.array(series.times_ns) / 1e9, np.array(risen, float))
    return float(np.diff(at_ends).sum())


def _mean_level(series: CounterSeries, kept: Sequence[tuple[float, float]]) -> float:
    times, values = np.array(series.times_ns) / 1e9, np.array(series.values, float)
    area = seconds = 0.0
    for first, last in np.clip(kept, times[0], times[-1]):
        moments = np.concatenate([[first], times[(first < times) & (times < last)], [last]])
        levels = np.interp(moments, times, values)
        area += ((levels[1:] + levels[:-1]) / 2 * np.diff(moments)).sum()
        seconds += last - first
    return float(area / seconds if seconds else np.interp(kept[0][0], times, values))
