"""A profile, laid out for the viewer."""

from typing import NamedTuple

import numpy as np

from guestprof.analysis.named import distinct_names, step_maker
from guestprof.profile.model import TRUNCATED, Profile

_MOST_TICKS = 2500
_IDLE = 2


class ViewerData(NamedTuple):
    """A profile in the order that lets the viewer draw any part of it by adding up alone."""

    # In order of name.
    functions: list[str]
    files: dict[str, str]
    # Root first, and sorted by function. Each step is a function's index * 4, + 1 for user mode,
    # + 2 if it was inlined.
    paths: list[tuple[int, ...]]
    # Their indexes, sorted from the running function outwards.
    inverted_order: list[int]
    # For each path, the running function's index, file and line.
    leaves: list[tuple[int, str | None, int]]
    lanes: list[str]
    # 0 if the profile has no times.
    tick_ns: int
    # Columns of one length: `tick`, `lane`, `mode` (kernel, user or idle), `weight`, and `path`,
    # which is -1 for what is left out as idle.
    entries: dict[str, list[int]]


def viewer_data(profile: Profile, with_idle: bool) -> ViewerData:
    names = distinct_names(frame for each in profile.locations for frame in each.frames)
    functions = sorted({*names.values(), TRUNCATED})
    numbers = {name: number for number, name in enumerate(functions)}
    in_kernel = profile.kernel_locations

    def step(name: str, location: int | None, is_inlined: bool) -> int:
        is_user = in_kernel is not None and location is not None and location not in in_kernel
        return 4 * numbers[name] + is_user + 2 * is_inlined

    path_of, rows = step_maker(profile, names, step), {}
    for index, weight in enumerate(profile.weights(with_idle)):
        if weight:
            leaf = profile.locations[profile.stacks[index].locations[0]].frames[0]
            path = path_of(profile.stacks[index])
            rows[index] = path, (path[-1] >> 2, leaf.file, leaf.line)
    function_of = [each >> 2 for each in range(4 * len(functions))].__getitem__
    keys = {row: tuple(map(function_of, row[0])) for row in dict.fromkeys(rows.values())}
    ordered = sorted(keys, key=keys.__getitem__)
    places = {row: place for place, row in enumerate(ordered)}
    by_stack = np.full(len(profile.stacks), -1)
    by_stack[list(rows)] = [places[row] for row in rows.values()]

    samples, tick_ns = profile.samples, _tick_ns(profile)
    cpus, lanes = np.unique(samples.cpu, return_inverse=True)
    columns = {
        "tick": np.maximum(samples.time_ns, 0) // (tick_ns or 1),
        "lane": lanes,
        "mode": np.where(samples.idle, _IDLE, samples.privilege != 0),
        "path": np.where(with_idle | (samples.idle == 0), by_stack[samples.stack], -1),
    }
    table = np.stack(list(columns.values()))
    table = table[:, order := np.lexsort(table[::-1])]
    starts = np.flatnonzero(np.diff(table, prepend=-2).any(axis=0))
    entries = dict(zip(columns, table[:, starts].tolist(), strict=True))
    return ViewerData(
        functions,
        {name: home for (_, home), name in names.items() if home},
        [path for path, _ in ordered],
        sorted(range(len(ordered)), key=lambda place: keys[ordered[place]][::-1]),
        [leaf for _, leaf in ordered],
        ["all"] if "cpu" in profile.lacks else [f"vCPU {each}" for each in cpus.tolist()],
        tick_ns,
        entries | {"weight": np.add.reduceat(samples.weight[order], starts).tolist()},
    )


def _tick_ns(profile: Profile) -> int:
    """A round figure, so that any range of ticks can be typed after --time."""
    if "time_ns" in profile.lacks:
        return 0
    least = int(profile.samples.time_ns.max()) / _MOST_TICKS
    sizes: list[int] = [digit * 10**power for power in range(3, 17) for digit in (1, 2, 5)]
    return next(size for size in sizes if size >= least)
