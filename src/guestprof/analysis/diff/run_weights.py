"""One run's weight for each function, and how far its samples are from independent."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from guestprof.profile.model import Column, Profile
from guestprof.statistics import Numbers, variance_of_sum, variance_of_sum_about_trend

_MOST_BATCHES, _FEWEST_BATCHES, _SMALLEST_BATCH = 64, 4, 4
# What seems to have every sample may, for all we know, have lost this many.
_UNSEEN = 16


class Tally(NamedTuple):
    """Each array has every function's own weight, then every total, then the whole."""

    weights: Numbers
    # The weight of one sample. 0 if the weights are no samples.
    grain: float
    # How many times the variance of independent samples each weight has.
    dispersion: Numbers
    # The part of all samples that went elsewhere, if their number is fixed; otherwise 1.
    elsewhere: Numbers

    def scaled(self, factor: float) -> "Tally":
        return self._replace(weights=self.weights * factor, grain=self.grain * factor)


def tally(
    profile: Profile,
    paths: Sequence[tuple[str, ...]],
    numbers: Mapping[str, int],
    *,
    with_idle: bool,
    as_shares: bool,
    is_cut_off: bool,
) -> Tally:
    """`paths` are those of the profile's stacks, and `numbers` their functions' places."""
    samples = profile.samples
    weight = samples.weight if with_idle else samples.weight * (samples.idle == 0)
    sum_up = _Summer(paths, numbers)
    weights = sum_up(samples.stack, weight)
    ones = np.ones(len(weights))
    if not profile.counts_samples:
        return Tally(weights, 0.0, ones, ones)
    elsewhere = ones
    if as_shares or profile.origin == "recording":
        taken = weights[-1] if as_shares else profile.total + profile.filtered_out
        elsewhere = np.clip((taken - weights) / taken, min(_UNSEEN / taken, 1), 1)
    count = min(_MOST_BATCHES, len(weight) // _SMALLEST_BATCH)
    if "time_ns" in profile.lacks or count < _FEWEST_BATCHES:
        return Tally(weights, 1.0, ones, elsewhere)
    parts = np.array_split(np.argsort(samples.time_ns, kind="stable"), count)
    batches = np.array([sum_up(samples.stack[part], weight[part]) for part in parts])
    sizes = batches[:, -1] if as_shares else np.array([samples.weight[p].sum() for p in parts])
    surplus = batches - np.outer(sizes / sizes.sum(), weights)
    # Equal work goes through the same stages each time. A cut-off run catches them by chance.
    variance = (variance_of_sum if is_cut_off else variance_of_sum_about_trend)(surplus)
    return Tally(
        weights, 1.0, np.maximum(variance / np.maximum(weights * elsewhere, 1), 1), elsewhere
    )


class _Summer:
    def __init__(self, paths: Sequence[tuple[str, ...]], numbers: Mapping[str, int]) -> None:
        members = [[numbers[name] for name in set(path)] for path in paths]
        self._functions = len(numbers)
        self._leaves = np.array([numbers[path[-1]] for path in paths], np.int64)
        self._members = np.fromiter(chain.from_iterable(members), np.int64)
        self._sizes = np.array([len(each) for each in members], np.int64)

    def __call__(self, stacks: Column, weights: Column) -> Numbers:
        by_stack = np.bincount(stacks, weights, len(self._leaves))
        own = np.bincount(self._leaves, by_stack, self._functions)
        total = np.bincount(self._members, np.repeat(by_stack, self._sizes), self._functions)
        return np.concatenate([own, total, [by_stack.sum()]]).astype(np.float64)
