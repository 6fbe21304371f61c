"""Regrouping a profile's samples as the formats of other tools need them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guestprof.analysis.named import function_names, shown_names, stack_paths
from guestprof.analysis.reshaping import label_location
from guestprof.profile.model import TRUNCATED, Ending, Profile, Samples, Stack


class SampleGroup(NamedTuple):
    """Samples that differ in nothing but their time."""

    stack: int
    cpu: int
    privilege: int
    idle: int
    context: int
    weight: int


class Lane(NamedTuple):
    """One vCPU's or thread's stacks and their weights, in order of time."""

    name: str
    paths: list[tuple[str, ...]]
    weights: list[int]


def _counted(profile: Profile, with_idle: bool) -> Samples:
    """Return the samples that have weight, without the idle ones unless `with_idle`."""
    samples = profile.samples
    keep = (samples.weight > 0) & (with_idle | (samples.idle == 0))
    return samples.where(keep)


def sample_groups(profile: Profile, with_idle: bool) -> list[SampleGroup]:
    """Return the samples merged into groups, each with the sum of their weights."""
    samples = _counted(profile, with_idle)
    keys = np.stack([getattr(samples, name) for name in SampleGroup._fields[:-1]])
    order = np.lexsort(keys[::-1])
    keys = keys[:, order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1).any(axis=0))
    weights = np.add.reduceat(samples.weight[order], starts).tolist()
    return list(map(SampleGroup, *keys[:, starts].tolist(), weights))


def as_shown(profile: Profile) -> Profile:
    """Return the profile with the names that tables show, and a frame for `[truncated]`.

    This suits a format that knows functions only by name, and cannot mark a stack as truncated.
    """
    names = shown_names(profile)
    locations = [
        each._replace(frames=tuple(frame._replace(function=names[frame]) for frame in each.frames))
        for each in profile.locations
    ]

    def marked(stack: Stack) -> Stack:
        if stack.ending is not Ending.TRUNCATED:
            return stack
        at = len(stack.locations) - profile.root_labels
        return Stack((*stack.locations[:at], len(locations), *stack.locations[at:]), Ending.WHOLE)

    return replace(
        profile,
        stacks=list(map(marked, profile.stacks)),
        locations=[*locations, label_location(TRUNCATED)],
    )


def lanes(profile: Profile, with_idle: bool) -> list[Lane]:
    """Return a lane for each vCPU, or for each thread where threads are known and vCPUs are not.

    Successive samples with the same stack are merged.
    """
    samples = _counted(profile, with_idle)
    has_threads = any(each.thread for each in profile.contexts)
    if has_threads and ("cpu" in profile.lacks or profile.unit == "nanoseconds"):
        owners, titles = samples.context, [each.thread or "" for each in profile.contexts]
    else:
        owners, titles = samples.cpu, ["all"] if "cpu" in profile.lacks else []
    path_at = stack_paths(profile, function_names(profile)).as_names().__getitem__
    order = np.lexsort((samples.time_ns, owners))
    result = []
    for in_lane in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        owner, stacks = int(owners[in_lane[0]]), samples.stack[in_lane]
        starts = np.flatnonzero(np.diff(stacks, prepend=-1))
        weights = np.add.reduceat(samples.weight[in_lane], starts).tolist()
        paths = list(map(path_at, stacks[starts].tolist()))
        result.append(Lane(titles[owner] if titles else f"cpu{owner}", paths, weights))
    return result
