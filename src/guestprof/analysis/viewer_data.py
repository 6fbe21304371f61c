"""Laying a profile out as the sorted lists from which the HTML viewer draws."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis.named import distinct_names, step_maker
from guestprof.profile.model import BLOCKED, KERNEL, READY, TRUNCATED, Column, Profile, Samples

# A tick is the timeline's smallest stretch of time.
_MOST_TICKS = 2500
# The mode of an idle sample. Kernel mode is 0, and user mode is 1.
_IDLE = 2
_MODES_OF_WAITS = {READY: 3, BLOCKED: 4}
# Beyond so many threads, the rest share one lane.
_MOST_THREAD_LANES = 24
# A step of a path is its function's index, shifted left, and these flags. page/model.js reads them.
_IS_USER, _IS_INLINED, _FLAG_BITS = 1, 2, 2


class ViewerData(NamedTuple):
    """A profile in the order that lets the viewer draw any part of it by adding up alone."""

    # In order of name.
    functions: list[str]
    files: dict[str, str]
    # The steps of each path, root first. The paths are sorted by their functions.
    paths: list[tuple[int, ...]]
    # Their indexes, sorted from the running function outwards.
    inverted_order: list[int]
    # For each path, the running function's index, file and line.
    leaves: list[tuple[int, str | None, int]]
    # The vCPUs, or in a profile of waiting the threads.
    lanes: list[str]
    samples_in_lane: float
    # 0 if the profile has no times.
    tick_ns: int
    # Columns of one length: `tick`, `lane`, `mode` (kernel, user, idle, ready or blocked),
    # `weight`, and `path`, which is -1 for what is left out as idle.
    entries: dict[str, list[int]]


def viewer_data(profile: Profile, with_idle: bool) -> ViewerData:
    """Return the viewer's data for a profile, which must have samples to show."""
    names = distinct_names(frame for each in profile.locations for frame in each.frames)
    functions = sorted({*names.values(), TRUNCATED})
    numbers = {name: number for number, name in enumerate(functions)}
    in_kernel = profile.kernel_locations

    def step(name: str, location: int | None, is_inlined: bool) -> int:
        is_user = in_kernel is not None and location is not None and location not in in_kernel
        flags = (_IS_USER if is_user else 0) | (_IS_INLINED if is_inlined else 0)
        return numbers[name] << _FLAG_BITS | flags

    path_of = step_maker(profile, names, step)
    # The path and the leaf of each stack that has weight, by its index.
    rows = {}
    for index, weight in enumerate(profile.weights(with_idle)):
        if weight:
            leaf = profile.locations[profile.stacks[index].locations[0]].frames[0]
            path = path_of(profile.stacks[index])
            rows[index] = path, (path[-1] >> _FLAG_BITS, leaf.file, leaf.line)
    function_of = [each >> _FLAG_BITS for each in range(len(functions) << _FLAG_BITS)].__getitem__
    keys = {row: tuple(map(function_of, row[0])) for row in dict.fromkeys(rows.values())}
    ordered = sorted(keys, key=keys.__getitem__)
    places = {row: place for place, row in enumerate(ordered)}
    by_stack = np.full(len(profile.stacks), -1)
    by_stack[list(rows)] = [places[row] for row in rows.values()]

    tick_ns = _tick_ns(profile)
    samples = profile.samples
    modes = np.where(samples.idle, _IDLE, samples.privilege != 0)
    if profile.time_kind == "cpu":
        cpus, lane_by_sample = np.unique(samples.cpu, return_inverse=True)
        lanes = ["all"] if "cpu" in profile.lacks else [f"vCPU {each}" for each in cpus.tolist()]
        samples_in_lane = len(modes) / len(lanes)
    else:
        leaves = (profile.locations[each.locations[0]].frames[0] for each in profile.stacks)
        waits = np.array([_MODES_OF_WAITS.get(each.function, 0) for each in leaves])[samples.stack]
        modes = np.where(waits, waits, modes)
        lanes, lane_by_sample = _thread_lanes(profile, is_running=modes < _IDLE)
        samples_in_lane = len(np.unique(samples.time_ns[waits != 0])) or len(modes)
    return ViewerData(
        functions=functions,
        files={name: home for (_, home), name in names.items() if home},
        paths=[path for path, _ in ordered],
        inverted_order=sorted(range(len(ordered)), key=lambda place: keys[ordered[place]][::-1]),
        leaves=[leaf for _, leaf in ordered],
        lanes=lanes,
        samples_in_lane=samples_in_lane,
        tick_ns=tick_ns,
        entries=_entries(samples, tick_ns, lane_by_sample, modes, by_stack, with_idle=with_idle),
    )


def _thread_lanes(profile: Profile, is_running: NDArray[np.bool_]) -> tuple[list[str], Column]:
    """Return the name of each lane, those of the busiest threads first, and each sample's lane."""
    samples = profile.samples
    names, of_context = np.unique(
        [each.thread or KERNEL for each in profile.contexts], return_inverse=True
    )
    present, thread = np.unique(of_context[samples.context], return_inverse=True)
    order = np.argsort(-np.bincount(thread, samples.weight * is_running), kind="stable")
    lanes = names[present[order]].tolist()
    if len(lanes) > _MOST_THREAD_LANES + 1:
        lanes[_MOST_THREAD_LANES:] = [f"{len(lanes) - _MOST_THREAD_LANES:,} other threads"]
    return lanes, np.minimum(np.argsort(order)[thread], _MOST_THREAD_LANES)


def _entries(
    samples: Samples,
    tick_ns: int,
    lanes: Column,
    modes: Column,
    path_by_stack: Column,
    *,
    with_idle: bool,
) -> dict[str, list[int]]:
    """Return `ViewerData.entries`: the samples sorted, and merged where they are alike."""
    columns = {
        "tick": np.maximum(samples.time_ns, 0) // (tick_ns or 1),
        "lane": lanes,
        "mode": modes,
        "path": np.where(with_idle | (samples.idle == 0), path_by_stack[samples.stack], -1),
    }
    table = np.stack(list(columns.values()))
    order = np.lexsort(table[::-1])
    table = table[:, order]
    # No cell is -2, so the first sample always starts an entry.
    starts = np.flatnonzero(np.diff(table, prepend=-2).any(axis=0))
    entries = dict(zip(columns, table[:, starts].tolist(), strict=True))
    return entries | {"weight": np.add.reduceat(samples.weight[order], starts).tolist()}


def _tick_ns(profile: Profile) -> int:
    """Return the length of a tick, or 0 if the profile has no times.

    It is a round figure, so that any range of ticks can be typed after --time.
    """
    if "time_ns" in profile.lacks:
        return 0
    least = int(profile.samples.time_ns.max()) / _MOST_TICKS
    sizes: list[int] = [digit * 10**power for power in range(3, 17) for digit in (1, 2, 5)]
    return next(size for size in sizes if size >= least)
