"""Confidence intervals for the changes between two sides.

Three kinds of noise move a weight though the code is the same:

- sampling: which moments happened to be sampled;
- luck: each function's own variation from run to run;
- the host's speed, which moves all functions alike.

Every array here is laid out as those of `RunWeights` are. A margin is the distance from an
estimate to one end of its interval, and a critical value is a margin in standard errors.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guestprof.analysis.diff.pairs import ratio_limits
from guestprof.analysis.diff.run_weights import RunWeights
from guestprof.statistics import (
    Numbers,
    count_limits,
    errors_within,
    normal_quantile,
    variance_quantile,
)

# The part of the risk of a false verdict that goes to the host's speed.
_HOST_PART = 0.3
# With runs in pairs, this part is first set aside for a test of the whole alone.
_PAIRS_PART = 0.5

# The common factors that are tried, and how many of the largest functions they are tried on.
_FACTORS = np.exp(np.linspace(-3, 3, 1201))
_MOST_VOTERS = 500
# A function this many standard errors away from a common factor has changed by itself.
_OUTLIER = 4.0
# No weight is taken to repeat more exactly than this fraction of itself.
_STEADIEST = 0.005
# At most this often, `_may_have_luck` finds luck in runs that have none. It is high because that
# mistake only widens intervals, whereas overlooking luck gives false verdicts.
_LUCK_TEST_LEVEL = 0.5
# The most by which pooling with other functions multiplies a function's degrees of freedom. The
# figure for runs with luck is empirical: tests/support/trials.py has the simulations that check it.
_MOST_GAIN_WITH_LUCK, _MOST_GAIN_WITHOUT_LUCK = 4.0, 1e4
# A weight that is on one side only shows the luck of that side, and the other may have as much.
_BOTH_SIDES = math.sqrt(2)
# `needs` aims at a power of 80%: four chances in five of a clear verdict.
_POWER = normal_quantile(0.8)


class AssumedNoise(NamedTuple):
    """The noise that one run a side cannot show. With repeated runs, it is measured instead."""

    # The host may have been this many times as fast or as slow.
    host_factor: float
    # A function may have moved against the others by this fraction of its weight.
    luck: float


class Intervals(NamedTuple):
    """The mean of each weight on both sides, and the interval of its change."""

    before: Numbers
    after: Numbers
    low: Numbers
    high: Numbers
    # How many times as many samples would settle each change. It is infinite if none would.
    needs: Numbers
    # The factor by which most functions changed alike, and the largest that the host could cause.
    common_factor: float
    host_factor: float


class _Side:
    """The runs of one side, with the mean of each weight and that mean's sampling variance."""

    def __init__(self, runs: Sequence[RunWeights], other_side: Sequence[RunWeights]) -> None:
        # This has a row for each run.
        self.runs = np.array([run.weights for run in runs])
        self.mean: Numbers = self.runs.mean(axis=0)
        # The part of each array that has the functions' own weights.
        self.own = slice(len(self.mean) // 2)
        # A function with few samples here may have shown on the other side that it comes in bursts.
        burst = np.mean([run.sample_weight * (run.dispersion - 1) for run in other_side], axis=0)
        observation_weights = [
            np.maximum(run.sample_weight * run.dispersion, burst if run.sample_weight else 0)
            for run in runs
        ]
        # What one independent observation adds to the mean.
        self._observation = np.mean(observation_weights, axis=0) / len(runs)
        self.elsewhere = np.mean([run.elsewhere for run in runs], axis=0)
        self.variance: Numbers = self._observation * self.mean * self.elsewhere

    def sampling_margins(self, critical: Numbers) -> tuple[Numbers, Numbers]:
        """Return how far below and above each mean the truth may be, through sampling alone."""
        observation = self._observation
        counts = np.divide(self.mean, observation, np.zeros(len(critical)), where=observation > 0)
        low, high = count_limits(counts, critical)
        size = observation * np.sqrt(self.elsewhere)
        return (counts - low) * size, (high - counts) * size

    def host_factors(self) -> Numbers:
        """Return each run's factor against the mean, going by the functions that move together.

        This is reweighted least squares, in which a function that scatters counts for less.
        """
        runs, mean = self.runs[:, self.own], self.mean[self.own]
        least_scatter = self.variance[self.own] * len(runs) + (4 * _STEADIEST * mean) ** 2
        trust = np.ones(len(mean))
        for _ in range(4):
            factors: Numbers = runs @ trust / (mean @ trust) if mean.any() else np.ones(len(runs))
            scatter = ((runs - np.outer(factors, mean)) ** 2).mean(axis=0)
            trust = mean / np.maximum(np.maximum(scatter, least_scatter), 1e-300)
        return factors


def change_intervals(
    before: Sequence[RunWeights],
    after: Sequence[RunWeights],
    assumed: AssumedNoise,
    *,
    sum_is_fixed: bool,
    risk: float,
    is_paired: bool = False,
) -> Intervals:
    """Return intervals that all hold together, but for the probability `risk`.

    `sum_is_fixed` says that every run adds up to the same whole, as shares do. The host's speed
    then moves no weight. `is_paired` says that each run before was taken next to its run after.
    """
    old, new = _Side(before, after), _Side(after, before)
    size = (old.mean + new.mean) / 2
    pairs_risk = _PAIRS_PART * risk if is_paired and not sum_is_fixed else 0
    risk -= pairs_risk
    risks = split_risk((1 - _HOST_PART) * risk, size)
    critical = critical_values(risks, np.full(len(size), np.inf))
    # `luck` is a margin, which adds in quadrature to the margins for sampling.
    if len(before) + len(after) > 2:
        variances, factors = _scatter_of_runs(old, new, host_matters=not sum_is_fixed)
        host = _host_limit(factors[old], factors[new], _HOST_PART * risk, is_paired=is_paired)
        luck = _measured_luck(old, new, variances, risks, critical)
    elif sum_is_fixed:
        # A function that has nearly all of a fixed sum cannot move much.
        luck, host = assumed.luck * size * np.maximum(old.elsewhere, new.elsewhere), 1.0
    else:
        luck, host = assumed.luck * size, assumed.host_factor

    # The range of factors by which the host may have scaled the weights from before.
    common = _common_factor(old, new, luck / critical)
    if common is not None and 1 / host <= common <= host:
        slowest, fastest = max(common, 1), min(common, 1)
    else:
        slowest, fastest = host, 1 / host
    old_down, old_up = old.sampling_margins(critical)
    new_down, new_up = new.sampling_margins(critical)
    low = new.mean - slowest * old.mean - np.sqrt(new_down**2 + (slowest * old_up) ** 2 + luck**2)
    high = new.mean - fastest * old.mean + np.sqrt(new_up**2 + (fastest * old_down) ** 2 + luck**2)
    if len(before) + len(after) > 2:
        # Luck multiplies, so it cannot take a weight to nothing, however wide its margin is.
        least_before = fastest * _shrunk(old.mean, np.hypot(old_down, _BOTH_SIDES * luck))
        least_after = _shrunk(new.mean, np.hypot(new_down, _BOTH_SIDES * luck))
        fall = new.mean + new_up - least_before
        rise = least_after - slowest * (old.mean + old_up)
        high, low = (
            np.where((high >= 0) & (fall < 0), fall, high),
            np.where((low <= 0) & (rise > 0), rise, low),
        )
        low, high = _widened_if_unclear(
            low, high, (host - slowest) * old.mean, (fastest - 1 / host) * old.mean
        )
    if pairs_risk:
        least, most = ratio_limits(old.runs[:, -1], new.runs[:, -1], pairs_risk)
        change = new.mean[-1] - old.mean[-1]
        low[-1] = min(max(low[-1], (least - 1) * old.mean[-1]), change)
        high[-1] = max(min(high[-1], (most - 1) * old.mean[-1]), change)
    rounding = 1e-9 * size

    # More samples shrink only the sampling error, which must fit in what host and luck leave.
    beyond_host = np.maximum(new.mean - slowest * old.mean, fastest * old.mean - new.mean)
    for_sampling = np.maximum(beyond_host, 0) ** 2 - luck**2
    wanted = (critical + _POWER) ** 2 * (old.variance + new.variance)
    needs = np.divide(wanted, for_sampling, np.full(len(size), np.inf), where=for_sampling > 0)
    return Intervals(
        before=old.mean,
        after=new.mean,
        low=low - rounding,
        high=high + rounding,
        needs=needs,
        common_factor=1.0 if common is None else common,
        host_factor=host,
    )


def _widened_if_unclear(
    low: Numbers, high: Numbers, down: Numbers, up: Numbers
) -> tuple[Numbers, Numbers]:
    """Widen the intervals that include zero by the part of the host's range that was left out.

    What all functions have in common is taken for the host's doing, which is cautious for a
    verdict. It is not for a limit, since all may have changed and the host worked against that.
    """
    is_unclear = (low <= 0) & (high >= 0)
    return low - is_unclear * down, high + is_unclear * up


def _shrunk(weights: Numbers, margins: Numbers) -> Numbers:
    """Return the lower ends of intervals whose margins are taken on a scale of ratios."""
    shrunk: Numbers = weights * np.exp(-margins / np.maximum(weights, 1e-100))
    return shrunk


def split_risk(risk: float, sizes: Numbers) -> Numbers:
    """Split a risk among the weights (Bonferroni).

    Half is split equally, and half by size, since changes of large weights matter most.
    """
    parts = 0.5 / len(sizes) + 0.5 * sizes / (sizes.sum() or 1)
    return risk * _round_down_to_level(parts)


def _round_down_to_level(values: Numbers) -> Numbers:
    """Round down to a power of the square root of 2, since each distinct value costs a quantile."""
    levels: Numbers = 2 ** (np.floor(2 * np.log2(values)) / 2)
    return levels


def critical_values(risks: Numbers, freedoms: Numbers) -> Numbers:
    """Return Student's two-sided critical value for each risk and its degrees of freedom."""
    pairs = zip(risks.tolist(), freedoms.tolist(), strict=True)
    return np.array([errors_within(1 - risk, freedom) for risk, freedom in pairs])


def _scatter_of_runs(
    old: _Side, new: _Side, *, host_matters: bool
) -> tuple[dict[_Side, Numbers], dict[_Side, Numbers]]:
    """Separate the scatter of repeated runs into the host's part and the rest.

    Return the variance that is left in each weight, for each side that has several runs, and the
    factor by which the host's speed has scaled each run.
    """
    variances, factors = {}, {side: np.ones(len(side.runs)) for side in (old, new)}
    for side in (old, new):
        if len(side.runs) > 1:
            if host_matters:
                factors[side] = side.host_factors()
            residuals = side.runs - np.outer(factors[side], side.mean)
            variances[side] = (residuals**2).sum(axis=0) / (len(side.runs) - 1)
    return variances, factors


def _host_limit(old: Numbers, new: Numbers, risk: float, *, is_paired: bool) -> float:
    """Return the largest factor that the host may have put between the sides, from its runs'."""
    if is_paired:
        # A drift that two runs share has no effect on their difference.
        freedom = len(old) - 1
        error = math.sqrt(((new - old) ** 2).sum() / freedom / len(old))
    else:
        # Both sides are taken to scatter alike for their size, as few runs cannot show otherwise.
        freedom, squares = len(old) + len(new) - 2, ((old - 1) ** 2).sum() + ((new - 1) ** 2).sum()
        error = math.sqrt(squares / freedom * (1 / len(old) + 1 / len(new)))
    return math.exp(min(errors_within(1 - risk, freedom) * error, 10))


def _variance_of_change(
    old: _Side, new: _Side, variances: dict[_Side, Numbers]
) -> tuple[Numbers, int]:
    """Return the variance of each change as the runs show it, and its degrees of freedom."""
    if len(variances) == 2:
        seen = variances[old] / len(old.runs) + variances[new] / len(new.runs)
        # This is Welch's bound for sides of unlike size.
        return seen, 2 * (min(len(old.runs), len(new.runs)) - 1)
    # The side with one run is taken to scatter as the other does, or more if its weight is larger.
    ((side, variance),) = variances.items()
    size = (old.mean + new.mean) / 2
    growth = np.divide(size, side.mean, np.ones(len(size)), where=side.mean > 0)
    seen = variance * (1 / len(old.runs) + 1 / len(new.runs)) * np.maximum(growth, 1) ** 2
    return seen, len(side.runs) - 1


def _measured_luck(
    old: _Side, new: _Side, variances: dict[_Side, Numbers], risks: Numbers, critical: Numbers
) -> Numbers:
    """Return the margin that each change needs beyond sampling, as repeated runs show it.

    Each function's variance is pooled with that of a typical function. If the runs may differ by
    more than sampling, that needs two corrections to keep the risk of a false verdict:

    - Most estimates of a variance fall short of it, and so their median does: by 31% with two
      degrees of freedom, and by 55% with one. The median is scaled up to make that good.
    - A function that varies much more than the others often looks steady in a few runs. So the
      pooled variance is never treated as exactly known, even where sampling seems to explain it.
    """
    sampling, size = old.variance + new.variance, (old.mean + new.mean) / 2
    seen, freedom = _variance_of_change(old, new, variances)
    if _may_have_luck(seen[old.own], sampling[old.own], size[old.own], freedom):
        shortfall, most_gain = float(variance_quantile(0, freedom)), _MOST_GAIN_WITH_LUCK
    else:
        shortfall, most_gain = 1, _MOST_GAIN_WITHOUT_LUCK
    # A few runs can agree by chance, so no function is taken to be steadier than a typical one.
    typical = typical_luck((seen / shortfall - sampling)[old.own], size[old.own])
    usual = sampling + typical * size**2
    variance = np.maximum(seen, usual)
    # Satterthwaite: only the part that rests on this function's own few runs is uncertain.
    uncertain = np.maximum(variance - usual, (variance - sampling) / 2)
    gain = np.divide(variance, uncertain, np.full(len(size), np.inf), where=uncertain > 0) ** 2
    freedoms = freedom * _round_down_to_level(np.minimum(gain, most_gain))
    squared_margin = critical_values(risks, freedoms) ** 2 * variance - critical**2 * sampling
    return np.sqrt(np.maximum(squared_margin, 0))


def _may_have_luck(seen: Numbers, sampling: Numbers, sizes: Numbers, freedom: int) -> bool:
    """Return whether the runs may differ by more than sampling explains.

    They may if any function's variance is too large for that, by a chi-squared test.
    """
    # The test is one-sided, and critical values are two-sided.
    risks = split_risk(2 * _LUCK_TEST_LEVEL, sizes)
    ratios = variance_quantile(critical_values(risks, np.full(len(sizes), np.inf)), freedom)
    return bool((seen > ratios * (sampling + (_STEADIEST * sizes) ** 2)).any())


def typical_luck(beyond_sampling: Numbers, sizes: Numbers, least: float = _STEADIEST) -> float:
    """Return the median, weighted by size, of the functions' variances relative to their sizes."""
    present = sizes > 0
    relative = beyond_sampling[present] / sizes[present] ** 2
    return max(_weighted_median(relative, sizes[present]), least**2)


def _weighted_median(values: Numbers, weights: Numbers) -> float:
    if not len(values):
        return 0.0
    order = np.argsort(values)
    return float(values[order][np.searchsorted(weights[order].cumsum(), weights.sum() / 2)])


def _common_factor(old: _Side, new: _Side, luck_error: Numbers) -> float | None:
    """Return the factor that leaves the fewest functions changed.

    It is None if no function has weight on both sides. `luck_error` is a standard error.
    """
    smaller = np.minimum(old.mean, new.mean)[old.own]
    voters = np.argsort(-smaller)[: min(_MOST_VOTERS, np.count_nonzero(smaller))]
    if not len(voters):
        return None
    before, after = old.mean[voters], new.mean[voters]
    # The exact ratios are there for weights so precise that they fall between two steps.
    factors = np.concatenate([_FACTORS, after / before])[:, None]
    # The variance that each weight would have if the factor were true.
    old_per_weight, new_per_weight = old.variance[voters] / before, new.variance[voters] / after
    expected = (before + after) / (1 + factors)
    variance = expected * (factors**2 * old_per_weight + factors * new_per_weight)
    variance += luck_error[voters] ** 2 + (_STEADIEST * after) ** 2
    misfit = np.minimum((after - factors * before) ** 2 / variance, _OUTLIER**2).sum(axis=1)
    # Between two factors that fit as well, take the one that asks less of the host.
    best = np.argmin(misfit + np.abs(np.log(factors[:, 0])))
    return float(factors[best, 0])
