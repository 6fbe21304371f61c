"""Filters, applied: a profile in, a profile out."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis import reshaping
from guestprof.analysis.filters import Filters
from guestprof.analysis.patterns import FrameMatcher, Matches, choose_names
from guestprof.errors import GuestprofError
from guestprof.notices import Notify, ignore
from guestprof.profile.model import TRUNCATED, Ending, Profile

Mask = NDArray[np.bool_]

_MOST_LISTED = 8


def apply_filters(profile: Profile, filters: Filters, notify: Notify = ignore) -> Profile:
    """`profile` is left as it was. `notify` is told of each pattern that matches nothing.

    Asking for what the profile does not have, such as a time in folded stacks, is an error.
    """
    return filter_together([profile], filters, notify)[0]


def filter_together(
    profiles: Sequence[Profile], filters: Filters, notify: Notify = ignore
) -> list[Profile]:
    """For comparing: a function that has the minimum share in one profile is kept in all."""
    find = FrameMatcher(profiles, notify).find
    results = []
    for profile, idle, focus, ignored, hide in zip(
        profiles,
        find("--idle-function", filters.idle_functions, is_whole=True),
        find("--focus", filters.focus),
        find("--ignore", filters.ignore),
        find("--hide", filters.hide),
        strict=True,
    ):
        profile = _with_idle_loops(profile, idle) if idle else profile
        keep = _chosen_by_columns(profile, filters)
        if filters.focus:
            keep &= _passing_through(profile, focus, TRUNCATED in filters.focus)
        if filters.ignore:
            keep &= ~_passing_through(profile, ignored, TRUNCATED in filters.ignore)
        profile = profile if keep.all() else _only(profile, keep)
        if hide or filters.drop_inlined:
            profile = reshaping.without_frames(profile, hide, filters.drop_inlined)
        results.append(reshaping.without_recursion(profile) if filters.fold_recursion else profile)
    if filters.min_share:
        results = reshaping.without_small(results, filters.min_share, filters.idle)
    if "cpu" in filters.split_by:
        for profile in results:
            _require(profile, "cpu", "--split-by cpu", "CPUs")
    return [reshaping.split(each, filters.split_by) for each in results]


def _with_idle_loops(profile: Profile, loops: Matches) -> Profile:
    def is_idle(locations: tuple[int, ...]) -> bool:
        for depth, index in enumerate(locations):
            if depth and not profile.locations[index].is_return:
                return False  # It was interrupted here, and the handler is real work.
            if index in loops:
                return True
        return False

    by_stack = np.array([is_idle(stack.locations) for stack in profile.stacks], bool)
    idle = profile.samples.idle | by_stack[profile.samples.stack]
    return replace(profile, samples=profile.samples._replace(idle=idle))


def _passing_through(profile: Profile, matches: Matches, or_truncated: bool) -> Mask:
    wanted = set(matches)
    by_stack = [
        not wanted.isdisjoint(locations) or (or_truncated and ending is Ending.TRUNCATED)
        for locations, ending in profile.stacks
    ]
    return np.array(by_stack, bool)[profile.samples.stack]


def _chosen_by_columns(profile: Profile, filters: Filters) -> Mask:
    samples = profile.samples
    keep = np.ones(len(samples.stack), bool)
    if filters.privilege:
        _require(profile, "privilege", f"--{filters.privilege}", "marks of kernel and user mode")
        keep &= samples.privilege == (filters.privilege == "user")
    if filters.cpus:
        _require(profile, "cpu", "--cpu", "CPUs")
        present = np.unique(samples.cpu).tolist()
        if set(filters.cpus).isdisjoint(present):
            raise _absent("vCPU", str(filters.cpus[0]), list(map(str, present)))
        keep &= np.isin(samples.cpu, filters.cpus)
    if filters.start is not None or filters.end is not None:
        _require(profile, "time_ns", "--time", "times")
        if filters.start is not None:
            keep &= samples.time_ns >= np.rint(filters.start * 1e9)
        if filters.end is not None:
            keep &= samples.time_ns < np.rint(filters.end * 1e9)
    if filters.phases:
        keep &= _in_phases(profile, filters.phases)
    for kind, texts in (("thread", filters.threads), ("program", filters.programs)):
        if texts:
            keep &= _in_contexts(profile, kind, texts)
    return keep


def _in_phases(profile: Profile, wanted: Sequence[str]) -> Mask:
    names = list(dict.fromkeys(phase.name for phase in profile.phases))
    for name in wanted:
        if name not in names:
            raise _absent("phase", name, names)
    chosen = [phase for phase in profile.phases if phase.name in wanted]
    times = profile.samples.time_ns
    begun = np.searchsorted(sorted(phase.start_ns for phase in chosen), times, "right")
    ended = np.searchsorted(sorted(phase.end_ns for phase in chosen), times, "right")
    return begun > ended


def _in_contexts(profile: Profile, kind: str, texts: Sequence[str]) -> Mask:
    values = [getattr(context, kind) for context in profile.contexts]
    names = list(dict.fromkeys(filter(None, values)))
    chosen: set[str] = set()
    for text in texts:
        if not (found := choose_names(text, names)):
            raise _absent(kind, text, names)
        chosen |= found
    return np.array([value in chosen for value in values], bool)[profile.samples.context]


def _only(profile: Profile, keep: Mask) -> Profile:
    samples = profile.samples.where(keep)
    used, numbers = np.unique(samples.stack, return_inverse=True)
    return replace(
        profile,
        samples=samples._replace(stack=numbers),
        stacks=[profile.stacks[index] for index in used.tolist()],
        filtered_out=profile.filtered_out + profile.samples.weight[~keep].sum().item(),
    )


def _require(profile: Profile, column: str, flag: str, what: str) -> None:
    if column in profile.lacks:
        is_perf_cpu = (profile.origin, column) == ("perf script", "cpu")
        raise GuestprofError(
            f"{flag} cannot be used: this {profile.origin} file has no {what}.",
            "Record with `perf record --sample-cpu`." if is_perf_cpu else "Leave the flag out.",
        )


def _absent(kind: str, wanted: str, present: Collection[str]) -> GuestprofError:
    if not present:
        return GuestprofError(f"The profile names no {kind}s.", f"Leave --{kind} out.")
    listed = ", ".join(list(present)[:_MOST_LISTED])
    more = f" and {len(present) - _MOST_LISTED:,} more" if len(present) > _MOST_LISTED else ""
    return GuestprofError(f"The profile has no {kind} '{wanted}'.", f"It has: {listed}{more}.")
