"""Turning a profile's stacks into paths of function names, which every view starts from.

A path lists a stack's functions root first, inlined ones included. A function's home is the source
file that defines it.
"""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from guestprof.analysis.paths import FLAG_BITS, IS_INLINED, IS_USER, Paths, ranges, starts_of
from guestprof.profile.model import OTHER, TRUNCATED, Ending, Frame, Origin, Profile
from guestprof.profile.packed_stacks import PackedStacks

# The name that is shown for each function, by its own name and its home.
Names = dict[tuple[str, str | None], str]


class NamedStacks(NamedTuple):
    """The summed weight of each distinct path of names in a profile."""

    weights: dict[tuple[str, ...], int]
    # The file that defines each function, where that is known.
    files: dict[str, str]


def named_stacks(profile: Profile, with_idle: bool = False) -> NamedStacks:
    """Return the profile's paths with their weights. Idle samples count only if `with_idle`."""
    names, by_stack = function_names(profile), profile.weights(with_idle)
    shown = np.flatnonzero(by_stack)
    weights: dict[tuple[str, ...], int] = {}
    paths = stack_paths(profile, names).chosen(shown).as_names()
    for path, stack in zip(paths, shown.tolist(), strict=True):
        weights[path] = weights.get(path, 0) + by_stack[stack]
    return NamedStacks(weights, {name: home for (_, home), name in names.items() if home})


def function_names(profile: Profile) -> Names:
    """Return the name to show for each of a profile's functions."""
    return distinct_names(frame for each in profile.locations for frame in each.frames)


def stack_paths(profile: Profile, names: Names, *, marks: int = 0) -> Paths:
    """Return the path of each of a profile's stacks. Steps have the flags in `marks`."""
    functions = sorted({*names.values(), TRUNCATED})
    numbers = {name: number << FLAG_BITS for number, name in enumerate(functions)}
    in_kernel = profile.kernel_locations if marks & IS_USER else None
    location_steps: list[int] = []
    for index, location in enumerate(profile.locations):
        flags = IS_USER if in_kernel is not None and index not in in_kernel else 0
        for frame in reversed(location.frames):
            location_steps.append(numbers[names[frame.function, frame.home]] | flags)
            flags |= marks & IS_INLINED

    if isinstance(profile.stacks, PackedStacks):
        packed, is_cut = profile.stacks, np.zeros(0, np.int64)
    else:
        packed = PackedStacks.of([stack.locations for stack in profile.stacks])
        is_cut = np.array([stack.ending is Ending.TRUNCATED for stack in profile.stacks], np.int64)
    locations, starts = packed.outward, starts_of(packed.lengths)
    if len(location_steps) > len(profile.locations):
        sizes = np.array([len(each.frames) for each in profile.locations])
        starts = starts_of(sizes[locations])[starts]
        locations = ranges(starts_of(sizes)[locations], sizes[locations]).astype(np.int32)
    steps = np.array(location_steps, np.int32)[locations]
    paths = _without_repeated_fillers(Paths(functions, steps, starts), profile.origin)
    if not is_cut.any():
        return paths
    marked = paths.starts[:-1][is_cut != 0] + profile.root_labels
    steps = np.insert(paths.steps, marked, numbers[TRUNCATED])
    return Paths(functions, steps, paths.starts + starts_of(is_cut))


def _without_repeated_fillers(paths: Paths, origin: Origin) -> Paths:
    """Merge each run of a label such as `[unknown]`, since several in a row say no more than one.

    Stacks that another tool has named stay as it wrote them.
    """
    is_ours = origin in ("recording", "perfcore")
    is_filler = np.array([is_label(name) if is_ours else name == OTHER for name in paths.functions])
    if not is_filler.any():
        return paths
    keep = ~is_filler[paths.ids] | (paths.steps != np.roll(paths.steps, 1))
    keep[paths.starts[:-1]] = True
    return paths.only(keep)


def is_label(name: str) -> bool:
    """Return whether a name is in brackets, as `[unknown]` is, and so is not a function's."""
    return name.startswith("[") and name.endswith("]")


def shown_names(profile: Profile) -> dict[Frame, str]:
    """Return the name that is shown for each of the profile's frames."""
    frames = {frame for each in profile.locations for frame in each.frames}
    names = distinct_names(frames)
    return {frame: names[frame.function, frame.home] for frame in frames}


def distinct_names(frames: Iterable[Frame]) -> Names:
    """Return the name to show for each function.

    Functions that share a name get as much of their files' paths as tells them apart, as in `init
    (disk.c)`.
    """
    homes: defaultdict[str, set[str | None]] = defaultdict(set)
    for frame in frames:
        homes[frame.function].add(frame.home)
    names: Names = {}
    for function, all_homes in homes.items():
        if len(all_homes) == 1:
            names[function, all_homes.pop()] = function
            continue
        paths = {home: PurePosixPath(home).parts for home in all_homes if home}
        # The symbol table may give a bare file name where DWARF gives the same file's path.
        whole = {
            path
            for path in paths.values()
            if not any(other != path and other[-len(path) :] == path for other in paths.values())
        }
        length = 1
        while len({parts[-length:] for parts in whole}) < len(whole):
            length += 1
        for home in all_homes:
            if home and len(whole) > 1:
                names[function, home] = f"{function} ({'/'.join(paths[home][-length:])})"
            else:
                names[function, home] = function
    return names
