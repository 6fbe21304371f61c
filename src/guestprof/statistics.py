"""Quantiles, intervals and the variance of a series. Nothing here knows what is measured."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

# From here on, Student's quantiles are within a thousandth of the normal ones.
_AS_GOOD_AS_NORMAL = 10_000
# A series that is correlated more than this has a trend, and the formula would run away.
_MOST_CORRELATION = 0.9


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def normal_quantile(probability: float) -> float:
    return NormalDist().inv_cdf(probability)


@cache
def t_quantile(probability: float, freedom: float) -> float:
    """Of Student's distribution. The degrees of freedom need not be whole."""
    if not (0 < probability < 1 and freedom > 0):
        raise ValueError(f"no quantile {probability} with {freedom} degrees of freedom")
    if freedom >= _AS_GOOD_AS_NORMAL or probability == 0.5:
        return normal_quantile(probability)
    tail, low, high = min(probability, 1 - probability), 0.0, 1.0
    while _t_tail(high, freedom) > tail:
        low, high = high, 2 * high
    for _ in range(44):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_tail(middle, freedom) > tail else (low, middle)
    return math.copysign(high, probability - 0.5)


def _t_tail(t: float, freedom: float) -> float:
    return _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t)) / 2


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """Regularised, by its hypergeometric series on the side where the terms fall from the first."""
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, 1 - x)
    total, term, n = 1.0, 1.0, 0
    while term > 1e-16 * total:
        term *= x * (a + b + n) / (a + 1 + n)
        total, n = total + term, n + 1
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return total * math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a


def confidence_for_each(confidence: float, comparisons: int) -> float:
    """What each interval needs for all to hold together, however they depend (Bonferroni)."""
    return 1 - (1 - confidence) / max(comparisons, 1)


def errors_within(confidence: float, freedom: float = math.inf) -> float:
    """How many standard errors an interval reaches to each side."""
    return t_quantile((1 + confidence) / 2, freedom)


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> Interval:
    """For two or more independent values."""
    mean = fmean(values)
    reach = errors_within(confidence, len(values) - 1) * math.sqrt(variance(values) / len(values))
    return Interval(mean, mean - reach, mean + reach)


def difference_interval(
    before: Sequence[float], after: Sequence[float], confidence: float = 0.95
) -> Interval:
    """The mean after less the mean before, for two or more values a side (Welch)."""
    change = fmean(after) - fmean(before)
    parts = [(variance(side) / len(side), len(side) - 1) for side in (before, after)]
    total = sum(part for part, _ in parts)
    if not total:
        return Interval(change, change, change)
    freedom = 1 / sum((part / total) ** 2 / count for part, count in parts)
    reach = errors_within(confidence, freedom) * math.sqrt(total)
    return Interval(change, change - reach, change + reach)


def count_limits(counts: Numbers, errors: Numbers | float) -> tuple[Numbers, Numbers]:
    """For the means of Poisson counts (Byar). Unlike count ± error, it holds for 0, 1 and 2."""

    def limit(count: Numbers, z: Numbers | float) -> Numbers:
        root = 1 - 1 / (9 * count) + z / (3 * np.sqrt(count))
        result: Numbers = count * np.maximum(root, 0) ** 3
        return result

    return limit(np.maximum(counts, 1e-9), -errors), limit(counts + 1, errors)


def variance_of_sum(batches: Numbers) -> Numbers:
    """Of each column's sum, where the rows are successive stretches of one steady process.

    What the stretches are too short to hold shows as correlation between neighbours.
    """
    count = len(batches)
    centred = batches - batches.mean(axis=0)
    squares = (centred**2).sum(axis=0)
    correlation = (centred[1:] * centred[:-1]).sum(axis=0) / np.maximum(squares, 1e-300)
    # Chance alone gives about 1 / sqrt(count). The estimate of a high one falls short.
    correlation = correlation * (1 + 2 / math.sqrt(count)) - 1 / math.sqrt(count)
    correlation = np.clip(correlation, 0, _MOST_CORRELATION)
    result: Numbers = squares * count / (count - 1) * (1 + correlation) / (1 - correlation)
    return result


def variance_of_sum_about_trend(batches: Numbers) -> Numbers:
    """The same where slow changes are no noise, from differences of neighbours (von Neumann)."""
    count = len(batches)
    result: Numbers = (np.diff(batches, axis=0) ** 2).sum(axis=0) * count / (2 * (count - 1))
    return result
