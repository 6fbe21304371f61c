"""A profile's stacks as function names, which is what every view starts from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from pathlib import PurePosixPath
from typing import NamedTuple, TypeVar

from guestprof.profile.model import OTHER, TRUNCATED, Ending, Frame, Profile, Stack

# A function and its home, to the name that is shown.
Names = dict[tuple[str, str | None], str]
Step = TypeVar("Step", bound=Hashable)


class NamedStacks(NamedTuple):
    # Root first, inlined frames included.
    weights: dict[tuple[str, ...], int]
    # The file that defines each function, where that is known.
    files: dict[str, str]


def named_stacks(profile: Profile, with_idle: bool = False) -> NamedStacks:
    names = distinct_names(frame for each in profile.locations for frame in each.frames)
    weights: dict[tuple[str, ...], int] = {}
    path_of = path_maker(profile, names)
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            path = path_of(stack)
            weights[path] = weights.get(path, 0) + weight
    return NamedStacks(weights, {name: home for (_, home), name in names.items() if home})


def path_maker(profile: Profile, names: Names) -> Callable[[Stack], tuple[str, ...]]:
    """The result gives a stack's names, root first."""
    return step_maker(profile, names, lambda name, _location, _is_inlined: name)


def step_maker(
    profile: Profile, names: Names, step: Callable[[str, int | None, bool], Step]
) -> Callable[[Stack], tuple[Step, ...]]:
    """The same, with a `step` for each name. The result runs millions of frames, so has no loop."""
    # A run of these says no more than one does. Another tool's stacks stay as it wrote them.
    filler_names = {OTHER}
    if profile.origin in ("recording", "perfcore"):
        filler_names = {name for name in names.values() if name[:1] + name[-1:] == "[]"}
    by_location, fillers = list[tuple[Step, ...]](), set[Step]()
    for index, location in enumerate(profile.locations):
        outward = [names[frame.function, frame.home] for frame in reversed(location.frames)]
        steps = tuple(step(name, index, depth > 0) for depth, name in enumerate(outward))
        fillers.update(s for s, name in zip(steps, outward, strict=True) if name in filler_names)
        by_location.append(steps)
    has_inlined = any(len(steps) > 1 for steps in by_location)
    steps_at, step_at = by_location.__getitem__, [steps[0] for steps in by_location].__getitem__
    labels, truncated, mark = profile.root_labels, Ending.TRUNCATED, step(TRUNCATED, None, False)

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


def shown_names(profile: Profile) -> dict[Frame, str]:
    frames = {frame for each in profile.locations for frame in each.frames}
    names = distinct_names(frames)
    return {frame: names[frame.function, frame.home] for frame in frames}


def distinct_names(frames: Iterable[Frame]) -> Names:
    """Functions that share a name get as much of their files' paths as tells them apart."""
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
            p
            for p in paths.values()
            if not any(q != p and q[-len(p) :] == p for q in paths.values())
        }
        length = 1
        while len({parts[-length:] for parts in whole}) < len(whole):
            length += 1
        for home in all_homes:
            is_shared = home and len(whole) > 1
            place = "/".join(paths[home][-length:]) if home else ""
            names[function, home] = f"{function} ({place})" if is_shared else function
    return names
