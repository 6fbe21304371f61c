"""Intervals for the changes between two sets of runs.

Three things move a weight though the code is the same: which moments were sampled, each
function's own luck from run to run, and the speed of the host, which moves all of them alike.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guestprof.analysis.diff.comparison import CONFIDENCE
from guestprof.analysis.diff.run_weights import Tally
from guestprof.statistics import Numbers, count_limits, errors_within, normal_quantile

# The risk of a false verdict is split between the host's speed and everything else.
_HOST_RISK = 0.3 * (1 - CONFIDENCE)
_OTHER_RISK = 1 - CONFIDENCE - _HOST_RISK

_FACTORS = np.exp(np.linspace(-3, 3, 1201))
_MOST_VOTERS = 500
# A function this many errors away from a common factor has changed by itself.
_OUTLIER = 4.0
# No weight is taken to repeat more exactly than this part of itself.
_STEADIEST = 0.005
# `needs` is for four chances in five.
_POWER = normal_quantile(0.8)


class Assumed(NamedTuple):
    """What one run a side cannot show. Several runs replace it with what they measure."""

    # The host may have been this many times as fast or as slow.
    host_factor: float
    # A function may have moved against the others by this part of its weight.
    luck: float


class Intervals(NamedTuple):
    before: Numbers
    after: Numbers
    low: Numbers
    high: Numbers
    # Infinite where more samples would not help.
    needs: Numbers
    common_factor: float
    host_factor: float


class _Side:
    def __init__(self, tallies: Sequence[Tally], others: Sequence[Tally]) -> None:
        self.runs = np.array([each.weights for each in tallies])
        self.mean: Numbers = self.runs.mean(axis=0)
        # A function with few samples here may have shown on the other side that it comes in bursts.
        burst = np.mean([each.grain * (each.dispersion - 1) for each in others], axis=0)
        clumps = [np.maximum(t.grain * t.dispersion, burst * bool(t.grain)) for t in tallies]
        # What one independent observation adds to the mean.
        self._clump = np.mean(clumps, axis=0) / len(tallies)
        self.elsewhere = np.mean([each.elsewhere for each in tallies], axis=0)
        self.variance: Numbers = self._clump * self.mean * self.elsewhere

    def reach(self, errors: Numbers) -> tuple[Numbers, Numbers]:
        """How far down and up the mean may be from the truth, through sampling alone."""
        counts = np.divide(self.mean, self._clump, np.zeros(len(errors)), where=self._clump > 0)
        low, high = count_limits(counts, errors)
        size = self._clump * np.sqrt(self.elsewhere)
        return (counts - low) * size, (high - counts) * size

    def speeds(self, own: slice) -> Numbers:
        """Each run's factor against the mean, going by the functions that move together."""
        runs, mean = self.runs[:, own], self.mean[own]
        least = self.variance[own] * len(runs) + (4 * _STEADIEST * mean) ** 2
        trust = np.ones(len(mean))
        for _ in range(4):
            speeds: Numbers = runs @ trust / (mean @ trust) if mean.any() else np.ones(len(runs))
            scatter = ((runs - np.outer(speeds, mean)) ** 2).mean(axis=0)
            trust = mean / np.maximum(np.maximum(scatter, least), 1e-300)
        return speeds


def intervals(
    before: Sequence[Tally],
    after: Sequence[Tally],
    assumed: Assumed,
    *,
    host_matters: bool,
    sum_is_fixed: bool,
) -> Intervals:
    old, new = _Side(before, after), _Side(after, before)
    size = (old.mean + new.mean) / 2
    own = slice(len(size) // 2)
    risks = _shared_out(_OTHER_RISK, size)
    errors = _errors(risks, np.full(len(size), np.inf))
    if len(before) + len(after) > 2:
        luck, host = _measured(old, new, own, risks, errors, host_matters)
    else:
        # Where the sum is fixed, what has nearly all of it cannot move much.
        room = np.maximum(old.elsewhere, new.elsewhere) if sum_is_fixed else 1
        luck, host = assumed.luck * size * room, assumed.host_factor if host_matters else 1.0

    common, is_known = _common_factor(old, new, own, luck / errors)
    if is_known and 1 / host <= common <= host:
        slowest, fastest = max(common, 1), min(common, 1)
    else:
        slowest, fastest = host, 1 / host
    (old_down, old_up), (new_down, new_up) = old.reach(errors), new.reach(errors)
    low = new.mean - slowest * old.mean - np.sqrt(new_down**2 + (slowest * old_up) ** 2 + luck**2)
    high = new.mean - fastest * old.mean + np.sqrt(new_up**2 + (fastest * old_down) ** 2 + luck**2)
    rounding = 1e-9 * size

    beyond_host = np.maximum(new.mean - slowest * old.mean, fastest * old.mean - new.mean)
    for_sampling = np.maximum(beyond_host, 0) ** 2 - luck**2
    wanted = (errors + _POWER) ** 2 * (old.variance + new.variance)
    needs = np.divide(wanted, for_sampling, np.full(len(size), np.inf), where=for_sampling > 0)
    return Intervals(old.mean, new.mean, low - rounding, high + rounding, needs, common, host)


def _shared_out(risk: float, sizes: Numbers) -> Numbers:
    """Bonferroni's split: half in equal parts, and half by size, where changes matter most."""
    parts = 0.5 / len(sizes) + 0.5 * sizes / (sizes.sum() or 1)
    # Rounded down to a few levels, as each level costs a quantile.
    result: Numbers = risk * 2 ** (np.floor(2 * np.log2(parts)) / 2)
    return result


def _errors(risks: Numbers, freedoms: Numbers) -> Numbers:
    pairs = zip(risks.tolist(), freedoms.tolist(), strict=True)
    return np.array([errors_within(1 - risk, freedom) for risk, freedom in pairs])


def _measured(
    old: _Side, new: _Side, own: slice, risks: Numbers, errors: Numbers, host_matters: bool
) -> tuple[Numbers, float]:
    """How far luck reaches beyond sampling, and the host's factor, as repeated runs show them."""
    repeated = [side for side in (old, new) if len(side.runs) > 1]
    host_squares, variances = 0.0, {}
    for side in repeated:
        speeds = side.speeds(own) if host_matters else np.ones(len(side.runs))
        host_squares += ((speeds - 1) ** 2).sum()
        residues = side.runs - np.outer(speeds, side.mean)
        variances[side] = (residues**2).sum(axis=0) / (len(side.runs) - 1)
    freedom = len(old.runs) + len(new.runs) - 2
    # Both sides are taken to scatter alike for their size, as too few runs cannot show otherwise.
    both = 1 / len(old.runs) + 1 / len(new.runs)
    host_error = math.sqrt(host_squares / freedom * both)
    host = math.exp(min(errors_within(1 - _HOST_RISK, freedom) * host_error, 10))

    sampling, size = old.variance + new.variance, (old.mean + new.mean) / 2
    if len(repeated) == 2:
        seen = variances[old] / len(old.runs) + variances[new] / len(new.runs)
        # Welch's bound for sides of unlike size.
        freedom = min(freedom, 2 * (min(len(old.runs), len(new.runs)) - 1))
    else:
        (side,) = repeated
        growth = np.divide(size, side.mean, np.ones(len(size)), where=side.mean > 0)
        seen = variances[side] * both * np.maximum(growth, 1) ** 2
    # A few runs can agree by chance, so no function is taken to be steadier than a typical one.
    present = size[own] > 0
    beyond = (seen - sampling)[own][present] / size[own][present] ** 2
    typical = max(_weighted_median(beyond, size[own][present]), _STEADIEST**2)
    usual = sampling + typical * size**2
    variance = np.maximum(seen, usual)
    # Satterthwaite: only the part that rests on this function's own few runs is uncertain.
    uncertain = np.maximum(variance - usual, (variance - sampling) / 2)
    gain = np.divide(variance, uncertain, np.full(len(size), np.inf), where=uncertain > 0) ** 2
    freedoms = freedom * 2 ** (np.floor(2 * np.log2(np.minimum(gain, 1e4))) / 2)
    reach = _errors(risks, freedoms) ** 2 * variance - errors**2 * sampling
    return np.sqrt(np.maximum(reach, 0)), host


def _weighted_median(values: Numbers, weights: Numbers) -> float:
    if not len(values):
        return 0.0
    order = np.argsort(values)
    return float(values[order][np.searchsorted(weights[order].cumsum(), weights.sum() / 2)])


def _common_factor(old: _Side, new: _Side, own: slice, luck: Numbers) -> tuple[float, bool]:
    """The factor that leaves the fewest functions changed, and whether any bears it out."""
    smaller = np.minimum(old.mean, new.mean)[own]
    voters = np.argsort(-smaller)[: min(_MOST_VOTERS, np.count_nonzero(smaller))]
    if not len(voters):
        return 1.0, False
    before, after = old.mean[voters], new.mean[voters]
    # The exact ratios are there for weights so precise that they fall between two steps.
    factors = np.concatenate([_FACTORS, after / before])[:, None]
    # The variance that each weight would have if the factor were true.
    clumps = old.variance[voters] / before, new.variance[voters] / after
    expected = (before + after) / (1 + factors)
    variance = expected * (factors**2 * clumps[0] + factors * clumps[1])
    variance += luck[voters] ** 2 + (_STEADIEST * after) ** 2
    misfit = np.minimum((after - factors * before) ** 2 / variance, _OUTLIER**2).sum(axis=1)
    # Between two accounts that fit as well, take the one that asks less of the host.
    best = np.argmin(misfit + np.abs(np.log(factors[:, 0])))
    return float(factors[best, 0]), True
