"""Quantiles, intervals and the variance of a series. Nothing here knows what is measured."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist, fmean, variance
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

# From this many degrees of freedom on, Student's quantiles are within 0.001 of the normal ones.
_AS_GOOD_AS_NORMAL = 10_000
# With fewer degrees of freedom, the continued fraction needs a few hundred terms at most.
_MOST_TERMS = 10_000
# A series that is correlated more than this has a trend, and the formula would run away.
_MOST_CORRELATION = 0.9


class Interval(NamedTuple):
    """An estimate, and the two ends of its confidence interval."""

    estimate: float
    low: float
    high: float


def normal_quantile(probability: float) -> float:
    """Return a quantile of the standard normal distribution."""
    return NormalDist().inv_cdf(probability)


@cache
def t_quantile(probability: float, freedom: float) -> float:
    """Return a quantile of Student's t distribution. The degrees of freedom need not be whole."""
    if not (0 < probability < 1 and freedom > 0):
        raise ValueError(f"no quantile {probability} with {freedom} degrees of freedom")
    if freedom >= _AS_GOOD_AS_NORMAL or probability == 0.5:
        return normal_quantile(probability)
    # Double an upper bound until it is beyond the quantile, and then bisect.
    tail, low, high = min(probability, 1 - probability), 0.0, 1.0
    while _t_tail(high, freedom) > tail:
        low, high = high, 2 * high
    for _ in range(44):
        middle = (low + high) / 2
        low, high = (middle, high) if _t_tail(middle, freedom) > tail else (low, middle)
    return math.copysign(high, probability - 0.5)


def _t_tail(t: float, freedom: float) -> float:
    """Return the probability that Student's t exceeds `t`, which must not be negative."""
    return _incomplete_beta(freedom / 2, 0.5, freedom / (freedom + t * t)) / 2


def _incomplete_beta(a: float, b: float, x: float) -> float:
    """Return the regularised incomplete beta function.

    Its continued fraction is evaluated by Lentz's method, on the side where that converges quickly.
    """
    if x <= 0:
        return 0.0
    if x > (a + 1) / (a + b + 2):
        return 1 - _incomplete_beta(b, a, 1 - x)
    # The fraction so far, and the ratios of its last two numerators and denominators.
    fraction, above, below = 1.0, 1.0, 0.0
    for n in range(1, _MOST_TERMS):
        m = n // 2
        term = x * (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) / ((a + n - 1) * (a + n))
        above, below = 1 + term / above, 1 / (1 + term * below)
        fraction *= above * below
        if n % 2 and abs(above * below - 1) < 1e-15:
            break
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    return math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / (a * fraction)


def confidence_for_each(confidence: float, comparisons: int) -> float:
    """Return the confidence that each of several intervals needs for all to hold together.

    This is Bonferroni's correction, which is valid however they depend on one another.
    """
    return 1 - (1 - confidence) / max(comparisons, 1)


def errors_within(confidence: float, freedom: float = math.inf) -> float:
    """Return how many standard errors a two-sided confidence interval extends to each side."""
    return t_quantile((1 + confidence) / 2, freedom)


def mean_interval(values: Sequence[float], confidence: float = 0.95) -> Interval:
    """Return the mean of two or more independent values, with its confidence interval."""
    mean = fmean(values)
    margin = errors_within(confidence, len(values) - 1) * math.sqrt(variance(values) / len(values))
    return Interval(mean, mean - margin, mean + margin)


def difference_interval(
    before: Sequence[float], after: Sequence[float], confidence: float = 0.95
) -> Interval:
    """Return the mean after minus the mean before, with Welch's confidence interval.

    Each side needs two or more values.
    """
    change = fmean(after) - fmean(before)
    # The variance of each side's mean, and its degrees of freedom.
    parts = [(variance(side) / len(side), len(side) - 1) for side in (before, after)]
    total = sum(part for part, _ in parts)
    if not total:
        return Interval(change, change, change)
    freedom = 1 / sum((part / total) ** 2 / count for part, count in parts)
    margin = errors_within(confidence, freedom) * math.sqrt(total)
    return Interval(change, change - margin, change + margin)


def count_limits(counts: Numbers, errors: Numbers | float) -> tuple[Numbers, Numbers]:
    """Return lower and upper confidence limits for the means of Poisson counts.

    They lie `errors` standard errors to each side. This is Byar's approximation, which holds for
    counts of 0, 1 and 2, where count ± error does not.
    """

    def limit(count: Numbers, z: Numbers | float) -> Numbers:
        root = 1 - 1 / (9 * count) + z / (3 * np.sqrt(count))
        result: Numbers = count * np.maximum(root, 0) ** 3
        return result

    return limit(np.maximum(counts, 1e-9), -errors), limit(counts + 1, errors)


def variance_quantile(errors: Numbers | float, freedom: float) -> Numbers:
    """Return a quantile of a sample variance, as a multiple of the true variance.

    It is the quantile that lies `errors` standard errors above the mean of a normal distribution,
    so 0 gives the median. This is Wilson and Hilferty's approximation to chi-squared.
    """
    spread = 2 / (9 * freedom)
    result: Numbers = (1 - spread + np.asarray(errors) * math.sqrt(spread)) ** 3
    return result


def variance_of_sum(batches: Numbers) -> Numbers:
    """Estimate the variance of each column's sum. The rows are batches of one steady process.

    Dependence that outlasts a batch shows as correlation between neighbours, and is allowed for.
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
    """Estimate the variance of each column's sum, where slow changes are not noise.

    It uses the differences between neighbouring rows (von Neumann), which a trend hardly affects.
    """
    count = len(batches)
    result: Numbers = (np.diff(batches, axis=0) ** 2).sum(axis=0) * count / (2 * (count - 1))
    return result
