"""Applying `Filters` to a profile, which gives a new profile."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis import reshaping
from guestprof.analysis.filters import Filters
from guestprof.analysis.host import is_host_location
from guestprof.analysis.inferred_threads import with_inferred_threads
from guestprof.analysis.patterns import FrameMatcher, Matches, choose_names
from guestprof.analysis.waiting import with_waiting
from guestprof.errors import GuestprofError
from guestprof.notices import Notify, ignore
from guestprof.profile.model import TRUNCATED, Ending, Profile, Stack
from guestprof.unwind.reasons import WalkEnd

# For each sample, whether it is chosen.
Mask = NDArray[np.bool_]

# An error lists at most this many of the names that the profile does have.
_MOST_LISTED = 8


def apply_filters(profile: Profile, filters: Filters, notify: Notify = ignore) -> Profile:
    """Return the profile as the filters leave it. `profile` itself is not changed.

    `notify` is told of each pattern that matches nothing. Asking for what the profile does not
    have, such as a time in folded stacks, is an error.
    """
    return filter_together([profile], filters, notify)[0]


def filter_together(
    profiles: Sequence[Profile], filters: Filters, notify: Notify = ignore
) -> list[Profile]:
    """Return several profiles filtered alike, so that they can be compared.

    A function that has the minimum share in one profile is kept in all of them.
    """
    if filters.threads or "thread" in filters.split_by:
        profiles = [with_inferred_threads(each, notify) for each in profiles]
    if filters.waiting or filters.wall:
        keeps_all = filters.sleepers or bool(filters.threads)
        profiles = [
            with_waiting(each, notify, is_wall=filters.wall, keeps_all=keeps_all)
            for each in profiles
        ]
    if filters.host:
        profiles = list(map(reshaping.with_host_frames, profiles))
    find = FrameMatcher(profiles, notify).find
    results = []
    for profile, roots, idle, focus, ignored, hide in zip(
        profiles,
        find("--root-function", filters.root_functions, is_whole=True),
        find("--idle-function", filters.idle_functions, is_whole=True),
        find("--focus", filters.focus),
        find("--ignore", filters.ignore),
        find("--hide", filters.hide),
        strict=True,
    ):
        if roots:
            profile = _with_roots(profile, roots)
        if idle:
            profile = _with_idle_loops(profile, idle)
        keep = _chosen_by_columns(profile, filters)
        if filters.focus:
            keep &= _passing_through(profile, focus, or_truncated=TRUNCATED in filters.focus)
        if filters.ignore:
            keep &= ~_passing_through(profile, ignored, or_truncated=TRUNCATED in filters.ignore)
        if not keep.all():
            profile = _only(profile, keep)
        if hide or filters.drop_inlined:
            profile = reshaping.without_frames(profile, hide, drop_inlined=filters.drop_inlined)
        if filters.fold_recursion:
            profile = reshaping.without_recursion(profile)
        results.append(profile)
    if filters.min_share:
        results = reshaping.without_small(results, filters.min_share, filters.idle)
    if "cpu" in filters.split_by:
        for profile in results:
            _require_column(profile, "cpu", "--split-by cpu", "CPUs")
    return [reshaping.split(each, filters.split_by) for each in results]


def _with_roots(profile: Profile, roots: Matches) -> Profile:
    """Return the profile with each truncated stack that reaches a matched function ending there."""

    def ended(stack: Stack) -> Stack:
        depths = [depth for depth, index in enumerate(stack.locations) if index in roots]
        if stack.ending is not Ending.TRUNCATED or not depths:
            return stack
        return Stack(stack.locations[: depths[-1] + 1], Ending.WHOLE, WalkEnd.ROOT_FUNCTION.code)

    return replace(profile, stacks=list(map(ended, profile.stacks)))


def _with_idle_loops(profile: Profile, loops: Matches) -> Profile:
    """Return the profile with the samples inside the matched functions marked as idle."""

    def is_idle(locations: tuple[int, ...]) -> bool:
        if is_host_location(profile.locations[locations[0]]):
            locations = locations[1:]
        for depth, index in enumerate(locations):
            if depth and not profile.locations[index].is_return:
                return False  # It was interrupted here, and the handler is real work.
            if index in loops:
                return True
        return False

    by_stack = np.array([is_idle(stack.locations) for stack in profile.stacks], bool)
    idle = profile.samples.idle | by_stack[profile.samples.stack]
    return replace(profile, samples=profile.samples._replace(idle=idle))


def _passing_through(profile: Profile, matches: Matches, *, or_truncated: bool) -> Mask:
    """Choose the samples whose stack has a matched frame, or is truncated if `or_truncated`."""
    wanted = set(matches)
    by_stack = [
        not wanted.isdisjoint(locations) or (or_truncated and ending is Ending.TRUNCATED)
        for locations, ending, _ in profile.stacks
    ]
    return np.array(by_stack, bool)[profile.samples.stack]


def _chosen_by_columns(profile: Profile, filters: Filters) -> Mask:
    """Choose the samples that pass every filter which does not look at stacks."""
    samples = profile.samples
    keep = np.ones(len(samples.stack), bool)
    if filters.privilege:
        _require_column(
            profile, "privilege", f"--{filters.privilege}", "marks of kernel and user mode"
        )
        keep &= samples.privilege == (filters.privilege == "user")
    if filters.cpus:
        _require_column(profile, "cpu", "--cpu", "CPUs")
        present = np.unique(samples.cpu).tolist()
        if set(filters.cpus).isdisjoint(present):
            raise _absence_error("vCPU", str(filters.cpus[0]), list(map(str, present)))
        keep &= np.isin(samples.cpu, filters.cpus)
    if filters.start is not None or filters.end is not None:
        _require_column(profile, "time_ns", "--time", "times")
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
    """Choose the samples that lie in any of the named phases, which may overlap."""
    names = list(dict.fromkeys(phase.name for phase in profile.phases))
    for name in wanted:
        if name not in names:
            raise _absence_error("phase", name, names)
    chosen = [phase for phase in profile.phases if phase.name in wanted]
    times = profile.samples.time_ns
    begun = np.searchsorted(sorted(phase.start_ns for phase in chosen), times, "right")
    ended = np.searchsorted(sorted(phase.end_ns for phase in chosen), times, "right")
    return begun > ended


def _in_contexts(profile: Profile, kind: str, texts: Sequence[str]) -> Mask:
    """Choose the samples of the threads or programs that `texts` name. `kind` says which."""
    values = [getattr(context, kind) for context in profile.contexts]
    names = list(dict.fromkeys(filter(None, values)))
    chosen: set[str] = set()
    for text in texts:
        if not (found := choose_names(text, names)):
            raise _absence_error(kind, text, names)
        chosen |= found
    return np.array([value in chosen for value in values], bool)[profile.samples.context]


def _only(profile: Profile, keep: Mask) -> Profile:
    """Return the profile with only the chosen samples, and only the stacks that they use."""
    samples = profile.samples.where(keep)
    used, numbers = np.unique(samples.stack, return_inverse=True)
    return replace(
        profile,
        samples=samples._replace(stack=numbers),
        stacks=[profile.stacks[index] for index in used.tolist()],
        filtered_out=profile.filtered_out + profile.samples.weight[~keep].sum().item(),
    )


def _require_column(profile: Profile, column: str, flag: str, what: str) -> None:
    """Raise GuestprofError if the profile lacks the column that `flag` needs."""
    if column in profile.lacks:
        is_perf_cpu = (profile.origin, column) == ("perf script", "cpu")
        raise GuestprofError(
            f"{flag} cannot be used: this {profile.origin} file has no {what}.",
            "Record with `perf record --sample-cpu`." if is_perf_cpu else "Leave the flag out.",
        )


def _absence_error(kind: str, wanted: str, present: Collection[str]) -> GuestprofError:
    """Return the error for a vCPU, phase, thread or program that the profile does not have."""
    if not present:
        return GuestprofError(f"The profile names no {kind}s.", f"Leave --{kind} out.")
    listed = ", ".join(list(present)[:_MOST_LISTED])
    more = f" and {len(present) - _MOST_LISTED:,} more" if len(present) > _MOST_LISTED else ""
    return GuestprofError(f"The profile has no {kind} '{wanted}'.", f"It has: {listed}{more}.")
