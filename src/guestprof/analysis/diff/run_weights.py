"""Summing one run's weight for each function, and how far its samples are from independent."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guestprof.analysis.paths import Paths
from guestprof.profile.model import Column, Profile
from guestprof.statistics import Numbers, variance_of_sum, variance_of_sum_about_trend

# A run is cut into batches of successive samples, whose scatter shows how correlated they are.
_MOST_BATCHES, _FEWEST_BATCHES, _SMALLEST_BATCH = 64, 4, 4
# A function that seems to have every sample may, for all we know, have missed this many.
_UNSEEN_SAMPLES = 16


class RunWeights(NamedTuple):
    """One run's weights, and what is needed to estimate their sampling error.

    Each array has every function's own weight, then every function's total, and last the whole.
    """

    weights: Numbers
    # The weight of one sample. It is 0 if the weights are not counts of samples.
    sample_weight: float
    # Each weight's variance, as a multiple of what independent samples would give.
    dispersion: Numbers
    # The fraction of all samples that went elsewhere, if their number is fixed, and otherwise 1.
    # It is the factor by which a binomial variance is smaller than a Poisson one.
    elsewhere: Numbers

    def scaled(self, factor: float) -> "RunWeights":
        """Return the same weights in another unit."""
        return self._replace(
            weights=self.weights * factor, sample_weight=self.sample_weight * factor
        )


def weigh_run(
    profile: Profile,
    paths: Paths,
    *,
    with_idle: bool,
    as_shares: bool,
    is_cut_off: bool,
) -> RunWeights:
    """Return a run's weights, in its own unit.

    `paths` has each of the profile's stacks, and its functions are those of the arrays.
    `is_cut_off` says that the run may have been stopped before its work was done.
    """
    samples = profile.samples
    if profile.unit == "events":
        # Samples of unequal weight tell as much as fewer samples that each have this one.
        each = (samples.weight.astype(np.float64) ** 2).sum() / max(profile.total, 1)
        samples = samples._replace(weight=samples.weight / each)
        flags = {"with_idle": with_idle, "as_shares": as_shares, "is_cut_off": is_cut_off}
        return _weigh(replace(profile, samples=samples), paths, True, **flags).scaled(each)
    return _weigh(
        profile,
        paths,
        profile.counts_samples,
        with_idle=with_idle,
        as_shares=as_shares,
        is_cut_off=is_cut_off,
    )


def _weigh(
    profile: Profile,
    paths: Paths,
    are_samples: bool,
    *,
    with_idle: bool,
    as_shares: bool,
    is_cut_off: bool,
) -> RunWeights:
    samples = profile.samples
    weight = samples.weight if with_idle else samples.weight * (samples.idle == 0)
    sum_up = _FunctionSums(paths)
    weights = sum_up(samples.stack, weight)
    whole = weights[-1]
    ones = np.ones(len(weights))
    if not are_samples:
        return RunWeights(weights, sample_weight=0.0, dispersion=ones, elsewhere=ones)
    elsewhere = ones
    if as_shares or profile.origin == "recording":
        taken = whole if as_shares else profile.total + profile.filtered_out
        elsewhere = np.clip((taken - weights) / taken, min(_UNSEEN_SAMPLES / taken, 1), 1)
    count = min(_MOST_BATCHES, len(weight) // _SMALLEST_BATCH)
    if "time_ns" in profile.lacks or count < _FEWEST_BATCHES:
        return RunWeights(weights, sample_weight=1.0, dispersion=ones, elsewhere=elsewhere)
    parts = np.array_split(np.argsort(samples.time_ns, kind="stable"), count)
    batches = np.array([sum_up(samples.stack[part], weight[part]) for part in parts])
    wholes = batches[:, -1]
    sizes = wholes if as_shares else np.array([samples.weight[part].sum() for part in parts])
    # What each batch has beyond its proportional part of the run's weights.
    surplus = batches - np.outer(sizes / sizes.sum(), weights)
    # Equal work goes through the same stages each time. A cut-off run catches them by chance.
    variance = (variance_of_sum if is_cut_off else variance_of_sum_about_trend)(surplus)
    dispersion = np.maximum(variance / np.maximum(weights * elsewhere, 1), 1)
    return RunWeights(weights, sample_weight=1.0, dispersion=dispersion, elsewhere=elsewhere)


class _FunctionSums:
    """Adds up samples into an array that is laid out as those of `RunWeights` are."""

    def __init__(self, paths: Paths) -> None:
        self._functions, stacks = len(paths.functions), len(paths.lengths)
        self._leaves = paths.ids[paths.starts[1:] - 1]
        # A function that recurses is a member of its stack only once.
        pairs = np.sort(np.repeat(np.arange(stacks) * self._functions, paths.lengths) + paths.ids)
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        self._members = pairs % self._functions
        self._sizes = np.bincount(pairs // self._functions, minlength=stacks)

    def __call__(self, stacks: Column, weights: Column) -> Numbers:
        by_stack = np.bincount(stacks, weights, len(self._leaves))
        own = np.bincount(self._leaves, by_stack, self._functions)
        total = np.bincount(self._members, np.repeat(by_stack, self._sizes), self._functions)
        return np.concatenate([own, total, [by_stack.sum()]]).astype(np.float64)
