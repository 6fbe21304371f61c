"""Laying a profile out as the sorted lists from which the HTML viewer draws."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis.named import function_names, stack_paths
from guestprof.analysis.paths import IS_INLINED, IS_USER, Paths
from guestprof.profile.model import BLOCKED, KERNEL, READY, Column, Profile

# A tick is the timeline's smallest stretch of time.
_MOST_TICKS = 2500
# The mode of an idle sample. Kernel mode is 0, and user mode is 1.
_IDLE = 2
_MODES_OF_WAITS = {READY: 3, BLOCKED: 4}
# Beyond so many threads, the rest share one lane.
_MOST_THREAD_LANES = 24


class ViewerData(NamedTuple):
    """A profile in the order that lets the viewer draw any part of it by adding up alone."""

    # They are sorted by their functions.
    paths: Paths
    # The file that defines each function, and all the files and modules that its code is in.
    files: dict[str, str]
    places: dict[str, set[str]]
    # Each source line that was running, as a function's name, a file and a number; and each path's.
    lines: list[tuple[str, str | None, int]]
    line_of_path: Column
    # The vCPUs, or in a profile of waiting the threads.
    lanes: list[str]
    samples_in_lane: float
    # The busiest comes first. There is only one where none is known.
    threads: list[str]
    # 0 if the profile has no times.
    tick_ns: int
    # Columns of one length: `tick`, `lane`, `thread`, `mode` (kernel, user, idle, ready or
    # blocked), `weight`, and `path`, which is -1 for what is left out as idle.
    entries: dict[str, Column]


def viewer_data(profile: Profile, with_idle: bool) -> ViewerData:
    """Return the viewer's data for a profile, which must have samples to show."""
    names, samples = function_names(profile), profile.samples
    shown = np.flatnonzero(profile.weights(with_idle))
    paths = stack_paths(profile, names, marks=IS_USER | IS_INLINED).chosen(shown)
    lines: dict[tuple[str, str | None, int], int] = {}
    leaves = (profile.locations[profile.stacks[n].locations[0]].frames[0] for n in shown.tolist())
    line_of_stack = [
        lines.setdefault((names[each.function, each.home], each.file, each.line), len(lines))
        for each in leaves
    ]
    distinct, places = paths.merged(line_of_stack)
    path_of_stack = np.full(len(profile.stacks), -1)
    path_of_stack[shown] = places

    modes = np.where(samples.idle, _IDLE, samples.privilege != 0)
    if profile.time_kind != "cpu":
        leaves = (profile.locations[each.locations[0]].frames[0] for each in profile.stacks)
        waits = np.array([_MODES_OF_WAITS.get(each.function, 0) for each in leaves])[samples.stack]
        modes = np.where(waits, waits, modes)
    threads, thread_of_sample = _threads(profile, is_running=modes < _IDLE)
    if profile.time_kind == "cpu":
        cpus, lane_of_sample = np.unique(samples.cpu, return_inverse=True)
        lanes = ["all"] if "cpu" in profile.lacks else [f"vCPU {each}" for each in cpus.tolist()]
        samples_in_lane = len(modes) / len(lanes)
    else:
        lanes, lane_of_sample = list(threads), np.minimum(thread_of_sample, _MOST_THREAD_LANES)
        if len(lanes) > _MOST_THREAD_LANES + 1:
            lanes[_MOST_THREAD_LANES:] = [f"{len(lanes) - _MOST_THREAD_LANES:,} other threads"]
        samples_in_lane = len(np.unique(samples.time_ns[modes > _IDLE])) or len(modes)
    tick_ns = _tick_ns(profile)
    columns = {
        "tick": np.maximum(samples.time_ns, 0) // (tick_ns or 1),
        "lane": lane_of_sample,
        "thread": thread_of_sample,
        "mode": modes,
        "path": np.where(with_idle | (samples.idle == 0), path_of_stack[samples.stack], -1),
    }
    return ViewerData(
        paths=paths.chosen(distinct),
        files={name: home for (_, home), name in names.items() if home},
        places=function_places(profile, names),
        lines=list(lines),
        line_of_path=np.array(line_of_stack)[distinct],
        lanes=lanes,
        samples_in_lane=samples_in_lane,
        threads=threads,
        tick_ns=tick_ns,
        entries=_merged_entries(columns, samples.weight),
    )


def function_places(
    profile: Profile, names: dict[tuple[str, str | None], str]
) -> dict[str, set[str]]:
    """Return the paths that a search for a file goes by: each function's sources and modules."""
    places = defaultdict[str, set[str]](set)
    for location in profile.locations:
        module = None if location.mapping is None else profile.mappings[location.mapping].path
        for frame in location.frames:
            if known := {frame.file or frame.home, module} - {None}:
                places[names[frame.function, frame.home]].update(filter(None, known))
    return places


def _threads(profile: Profile, is_running: NDArray[np.bool_]) -> tuple[list[str], Column]:
    """Return the name of each thread, the busiest first, and each sample's thread."""
    samples = profile.samples
    names, of_context = np.unique(
        [each.thread or KERNEL for each in profile.contexts], return_inverse=True
    )
    present, thread = np.unique(of_context[samples.context], return_inverse=True)
    order = np.argsort(-np.bincount(thread, samples.weight * is_running), kind="stable")
    return names[present[order]].tolist(), np.argsort(order)[thread]


def _merged_entries(columns: dict[str, Column], weights: Column) -> dict[str, Column]:
    """Return `ViewerData.entries`: the samples sorted, and merged where they are alike."""
    table = np.stack(list(columns.values()))
    order = np.lexsort(table[::-1])
    table = table[:, order]
    # No cell is -2, so the first sample always starts an entry.
    starts = np.flatnonzero(np.diff(table, prepend=-2).any(axis=0))
    entries = dict(zip(columns, table[:, starts], strict=True))
    return entries | {"weight": np.add.reduceat(weights[order], starts)}


def _tick_ns(profile: Profile) -> int:
    """Return the length of a tick, or 0 if the profile has no times.

    It is a round figure, so that any range of ticks can be typed after --time.
    """
    if "time_ns" in profile.lacks:
        return 0
    least = int(profile.samples.time_ns.max()) / _MOST_TICKS
    sizes: list[int] = [digit * 10**power for power in range(3, 17) for digit in (1, 2, 5)]
    return next(size for size in sizes if size >= least)
