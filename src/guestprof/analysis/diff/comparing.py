"""Two sets of profiles in, a comparison out."""

import math
from collections import defaultdict
from collections.abc import Sequence

from guestprof.analysis.diff.basis import choose_basis, length
from guestprof.analysis.diff.comparison import (
    Basis,
    Change,
    Comparison,
    Equal,
    FunctionChange,
    Run,
    by_importance,
)
from guestprof.analysis.diff.counters import compare_counters
from guestprof.analysis.diff.matching import common_names
from guestprof.analysis.diff.noise import Assumed, Intervals, intervals
from guestprof.analysis.diff.run_weights import tally
from guestprof.analysis.filters import Filters
from guestprof.analysis.named import path_maker
from guestprof.errors import GuestprofError
from guestprof.profile.model import Profile

# docs/comparing.md has the measurements behind these.
_FOR_TIMES = Assumed(host_factor=1.5, luck=0.12)
# Bare counts may be of events, on which the host has no bearing.
_FOR_COUNTS = Assumed(host_factor=1.0, luck=0.0)
_NEVER_IDLE = 0.01
_NO_FILTERS = Filters()


def compare(
    before: Sequence[Run],
    after: Sequence[Run],
    filters: Filters = _NO_FILTERS,
    shares: bool = False,
    equal: Equal | None = None,
) -> Comparison:
    """The profiles have been through `filters`. `equal` overrules what they say of themselves."""
    runs = [*before, *after]
    profiles = [run.profile for run in runs]
    basis = choose_basis(before, after, filters, shares, equal)
    all_names = common_names(profiles)
    paths = [
        list(map(path_maker(profile, names), profile.stacks))
        for profile, names in zip(profiles, all_names, strict=True)
    ]
    scales = [_scale(run, basis, filters) for run in runs]

    stacks = defaultdict[tuple[str, ...], list[float]](lambda: [0.0, 0.0])
    for index, (profile, scale) in enumerate(zip(profiles, scales, strict=True)):
        side, count = (0, len(before)) if index < len(before) else (1, len(after))
        for path, weight in zip(paths[index], profile.weights(filters.idle), strict=True):
            if weight:
                stacks[path][side] += weight * scale / count
    if not stacks:
        raise GuestprofError(
            "Neither side has any busy samples to compare.",
            "Loosen the filters, or give --idle to count idle samples.",
        )
    functions = sorted({name for path in stacks for name in path})
    numbers = {name: number for number, name in enumerate(functions)}
    # A stack that is only ever idle has no weight, and its functions may have no number.
    paths = [[path if path in stacks else (functions[0],) for path in each] for each in paths]

    tallies = [
        tally(
            profile,
            its_paths,
            numbers,
            with_idle=filters.idle,
            as_shares=shares,
            is_cut_off=basis.equal != "work",
        ).scaled(scale)
        for profile, its_paths, scale in zip(profiles, paths, scales, strict=True)
    ]
    sum_is_fixed = shares or (
        basis.equal == "length" and all(_is_full(each, filters.idle) for each in profiles)
    )
    found = intervals(
        tallies[: len(before)],
        tallies[len(before) :],
        _FOR_TIMES if any(each.seconds_per_weight for each in profiles) else _FOR_COUNTS,
        host_matters=not sum_is_fixed,
        sum_is_fixed=sum_is_fixed,
    )
    are_samples = all(each.counts_samples for each in profiles)
    changes = _changes(found, has_limits=are_samples or len(runs) > 2, are_samples=are_samples)
    files = {name: home for names in all_names for (_, home), name in names.items() if home}
    rows = [
        FunctionChange(name, changes[number], changes[len(functions) + number], files.get(name))
        for name, number in numbers.items()
    ]
    counters, unmatched = compare_counters(before, after, filters, basis)
    return Comparison(
        before=list(before),
        after=list(after),
        with_idle=filters.idle,
        basis=basis,
        whole=changes[-1],
        functions=sorted(rows, key=lambda row: (by_importance(row.own), by_importance(row.total))),
        counters=counters,
        unmatched_counters=unmatched,
        stacks={path: (old, new) for path, (old, new) in stacks.items()},
        common_factor=found.common_factor,
        host_factor=found.host_factor,
    )


def _scale(run: Run, basis: Basis, filters: Filters) -> float:
    """From a run's weights to the unit of the comparison."""
    profile = run.profile
    if basis.unit == "share":
        whole = profile.total - (0 if filters.idle else profile.idle)
        if not whole:
            raise GuestprofError(
                f"{run.name} has no busy samples, so it has no shares.",
                "Leave --shares out, loosen the filters, or give --idle.",
            )
        return 1 / whole
    stretch = basis.scaled_to / length(profile, filters) if basis.scaled_to else 1
    return (profile.seconds_per_weight or 1) * stretch


def _is_full(profile: Profile, with_idle: bool) -> bool:
    """Whether the compared samples fill the whole recording, however fast the host was."""
    left_out = profile.filtered_out + (0 if with_idle else profile.idle)
    return left_out <= _NEVER_IDLE * profile.total


def _changes(found: Intervals, has_limits: bool, are_samples: bool) -> list[Change]:
    columns = (found.before, found.after, found.low, found.high, found.needs)
    changes = []
    for before, after, low, high, needs in zip(*(each.tolist() for each in columns), strict=True):
        change = Change(before, after, low, high) if has_limits else Change(before, after)
        if are_samples and change.verdict == "unclear" and math.isfinite(needs):
            change = change._replace(needs=max(needs, 2.0))
        changes.append(change)
    return changes
