"""Comparing the runs from before a change with those from after it."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from guestprof.analysis.diff.basis import Basis, Equal, choose_basis
from guestprof.analysis.diff.change import CONFIDENCE, Change, Unjudged, by_importance
from guestprof.analysis.diff.comparison import Comparison, FunctionChange, StackWeights
from guestprof.analysis.diff.counters import compare_counters
from guestprof.analysis.diff.doubts import merged_run_notices, mismatch_notices, run_notices
from guestprof.analysis.diff.exact import exact_intervals
from guestprof.analysis.diff.matching import common_names
from guestprof.analysis.diff.noise import AssumedNoise, Intervals, change_intervals
from guestprof.analysis.diff.run_weights import weigh_run
from guestprof.analysis.diff.runs import ComparedRun, running_share
from guestprof.analysis.filters import Filters
from guestprof.analysis.named import stack_paths
from guestprof.analysis.paths import Paths
from guestprof.errors import GuestprofError
from guestprof.profile.model import HIDDEN, NOT_READ, OTHER, TRUNCATED, WOKEN, Profile

_log = logging.getLogger(__name__)

# docs/comparing.md has the measurements behind these.
_NOISE_OF_TIMES = AssumedNoise(host_factor=1.5, luck=0.12)
# Bare counts may be of events, on which the host has no bearing.
_NOISE_OF_COUNTS = AssumedNoise(host_factor=1.0, luck=0.0)
# The compared samples are taken to fill a recording if no more than this fraction is left out.
_NEGLIGIBLE_GAP = 0.01
# These say how well a run was sampled, or what filters took out, and nothing about the guest.
_NOT_CODE = (TRUNCATED, NOT_READ, WOKEN, HIDDEN, OTHER)
_NO_FILTERS = Filters()


def compare(
    before: Sequence[ComparedRun],
    after: Sequence[ComparedRun],
    filters: Filters = _NO_FILTERS,
    *,
    shares: bool = False,
    equal: Equal | None = None,
    is_paired: bool = False,
    risk: float = 1 - CONFIDENCE,
) -> Comparison:
    """Return how each function, each counter and the whole changed.

    The profiles must already have been through `filters`. `equal` overrules what they say about
    how they ended. `is_paired` and `risk` are as for `change_intervals`.
    """
    runs = [*before, *after]
    profiles = [run.profile for run in runs]
    basis = choose_basis(before, after, filters, shares=shares, equal=equal)
    names_by_run = common_names(profiles)
    paths_by_run = list(map(stack_paths, profiles, names_by_run))
    scales = [_scale(run, basis, filters) for run in runs]
    stacks = _stack_weights(profiles, paths_by_run, scales, len(before), with_idle=filters.idle)

    functions = stacks.paths.functions
    numbers = {name: number for number, name in enumerate(functions)}
    weights = [
        weigh_run(
            profile,
            # A stack that is only ever idle has no weight, so it matters not what it is named.
            paths.renumbered(functions),
            with_idle=filters.idle,
            as_shares=shares,
            is_cut_off=basis.equal != "work",
        ).scaled(scale)
        for profile, paths, scale in zip(profiles, paths_by_run, scales, strict=True)
    ]
    sum_is_fixed = shares or (
        basis.equal == "length"
        and all(_fills_recording(profile, with_idle=filters.idle) for profile in profiles)
    )
    are_times = any(profile.seconds_per_weight for profile in profiles)
    sides = weights[: len(before)], weights[len(before) :]
    are_counted = basis.unit == "instructions" and not basis.scaled_to
    is_exact = are_counted and not filters.go_by_stacks
    is_exact &= all(profile.has_exact_counts for profile in profiles)
    if are_counted:
        period = max(profile.recording.period for profile in profiles)
        intervals = exact_intervals(*sides, period=max(period, 1), own_is_exact=is_exact, risk=risk)
    else:
        noise = _NOISE_OF_TIMES if are_times else _NOISE_OF_COUNTS
        intervals = change_intervals(
            *sides, noise, sum_is_fixed=sum_is_fixed, risk=risk, is_paired=is_paired
        )
    _log.debug(
        "Most functions changed alike by a factor of %.3f. Up to %.3f either way is put down to "
        "the host's speed.",
        intervals.common_factor,
        intervals.host_factor,
    )

    are_samples = all(profile.counts_samples or profile.unit == "events" for profile in profiles)
    *changes, whole = _changes(
        intervals,
        has_intervals=are_samples or are_counted or len(runs) > 2,
        are_samples=are_samples,
    )
    own, total = changes[: len(functions)], changes[len(functions) :]
    for number in (numbers[name] for name in _NOT_CODE if name in numbers):
        own[number], total[number] = Unjudged(*own[number][:4]), Unjudged(*total[number][:4])
    files = {name: home for names in names_by_run for (_, home), name in names.items() if home}
    rows = [
        FunctionChange(name, own[number], total[number], files.get(name))
        for name, number in numbers.items()
    ]
    counters, unmatched_counters = compare_counters(before, after, filters, basis)
    mismatches = mismatch_notices(before, after, unmatched_counters)
    return Comparison(
        before=list(before),
        after=list(after),
        with_idle=filters.idle,
        basis=basis,
        whole=whole,
        functions=sorted(rows, key=lambda row: (by_importance(row.own), by_importance(row.total))),
        counters=counters,
        stacks=stacks,
        common_factor=intervals.common_factor,
        host_factor=intervals.host_factor,
        notices=[*mismatches, *run_notices(runs)],
        merged_notices=[*mismatches, *merged_run_notices(runs)],
        is_exact=is_exact,
    )


def _scale(run: ComparedRun, basis: Basis, filters: Filters) -> float:
    """Return the factor that turns a run's weights into the unit of the comparison."""
    profile = run.profile
    if basis.unit == "share":
        whole = profile.total - (0 if filters.idle else profile.idle)
        if not whole:
            raise GuestprofError(
                f"{run.name} has no busy samples, so it has no shares.",
                "Leave --shares out, loosen the filters, or give --idle.",
            )
        return 1 / whole
    seconds = (profile.seconds_per_weight or 1) * running_share(profile)
    return seconds * basis.stretch(profile, filters)


def _stack_weights(
    profiles: Sequence[Profile],
    paths_by_run: Sequence[Paths],
    scales: Sequence[float],
    runs_before: int,
    *,
    with_idle: bool,
) -> StackWeights:
    """Return the stacks that have any weight. The profiles from before come first."""
    runs_on_side = (runs_before, len(profiles) - runs_before)
    tables, sides, names = [], [], set[str]()
    for index, (profile, paths) in enumerate(zip(profiles, paths_by_run, strict=True)):
        weights, side = np.array(profile.weights(with_idle), np.float64), int(index >= runs_before)
        shown = np.flatnonzero(weights)
        tables.append(paths if len(shown) == len(weights) else paths.chosen(shown))
        names.update(paths.functions[each] for each in np.flatnonzero(np.bincount(tables[-1].ids)))
        sides.append(np.zeros((2, len(shown))))
        sides[-1][side] = weights[shown] * scales[index] / runs_on_side[side]
    if not names:
        raise GuestprofError(
            "Neither side has any busy samples to compare.",
            "Loosen the filters, or give --idle to count idle samples.",
        )
    functions = sorted(names)
    paths = Paths.joined([each.renumbered(functions) for each in tables])
    return StackWeights(paths, *np.concatenate(sides, axis=1))


def _fills_recording(profile: Profile, *, with_idle: bool) -> bool:
    """Return whether the compared samples fill the whole recording, however fast the host was."""
    left_out = profile.filtered_out + (0 if with_idle else profile.idle)
    return left_out <= _NEGLIGIBLE_GAP * profile.total


def _changes(intervals: Intervals, *, has_intervals: bool, are_samples: bool) -> list[Change]:
    """Return a Change for each place in the arrays of `intervals`."""
    columns = (intervals.before, intervals.after, intervals.low, intervals.high, intervals.needs)
    changes = []
    for before, after, low, high, needs in zip(*(each.tolist() for each in columns), strict=True):
        change = Change(before, after, low, high) if has_intervals else Change(before, after)
        if are_samples and change.verdict == "unclear" and math.isfinite(needs):
            change = change._replace(needs=max(needs, 2.0))
        changes.append(change)
    return changes
