"""Turning a profile's stacks into paths of function names, which every view starts from.

A path lists a stack's functions root first, inlined ones included. A function's home is the source
file that defines it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from guestprof.profile.model import OTHER, TRUNCATED, Ending, Frame, Profile, Stack

# The name that is shown for each function, by its own name and its home.
Names = dict[tuple[str, str | None], str]
# What a path holds for each of its functions. Usually that is the name.
Step = TypeVar("Step", bound=Hashable)


class NamedStacks(NamedTuple):
    """The summed weight of each distinct path of names in a profile."""

    weights: dict[tuple[str, ...], int]
    # The file that defines each function, where that is known.
    files: dict[str, str]


def named_stacks(profile: Profile, with_idle: bool = False) -> NamedStacks:
    """Return the profile's paths with their weights. Idle samples count only if `with_idle`."""
    names = distinct_names(frame for each in profile.locations for frame in each.frames)
    weights: dict[tuple[str, ...], int] = {}
    path_of = path_maker(profile, names)
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            path = path_of(stack)
            weights[path] = weights.get(path, 0) + weight
    return NamedStacks(weights, {name: home for (_, home), name in names.items() if home})


def path_maker(profile: Profile, names: Names) -> Callable[[Stack], tuple[str, ...]]:
    """Return a function that gives the names in a stack, root first."""
    return step_maker(profile, names, lambda name, _location, _is_inlined: name)


def step_maker(
    profile: Profile, names: Names, step: Callable[[str, int | None, bool], Step]
) -> Callable[[Stack], tuple[Step, ...]]:
    """Return a function that gives a stack's path, with a step in place of each name.

    `step` makes one from a name, the index of its location and whether it was inlined. The mark of
    a truncated stack has no location. The returned function handles millions of frames, so all that
    can be is computed ahead, for each location.
    """
    # Fillers are labels such as [unknown]. Several in a row say no more than one, and are merged.
    # Stacks that another tool has named stay as it wrote them.
    filler_names = {OTHER}
    if profile.origin in ("recording", "perfcore"):
        filler_names = {name for name in names.values() if is_label(name)}
    by_location, fillers = list[tuple[Step, ...]](), set[Step]()
    for index, location in enumerate(profile.locations):
        outward = [names[frame.function, frame.home] for frame in reversed(location.frames)]
        steps = tuple(step(name, index, depth > 0) for depth, name in enumerate(outward))
        fillers.update(s for s, name in zip(steps, outward, strict=True) if name in filler_names)
        by_location.append(steps)
    has_inlined = any(len(steps) > 1 for steps in by_location)
    steps_at = by_location.__getitem__
    step_at = [steps[0] for steps in by_location].__getitem__
    labels, truncated = profile.root_labels, Ending.TRUNCATED
    mark = step(TRUNCATED, None, False)

    def path_of(stack: Stack) -> tuple[Step, ...]:
        outward = stack.locations[::-1]
        path = tuple(
            chain.from_iterable(map(steps_at, outward)) if has_inlined else map(step_at, outward)
        )
        if fillers and not fillers.isdisjoint(path):
            pairs = zip(path, (None, *path), strict=False)
            path = tuple(each for each, last in pairs if each != last or each not in fillers)
        if stack.ending is truncated:
            return (*path[:labels], mark, *path[labels:])
        return path

    return path_of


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
