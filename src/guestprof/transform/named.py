"""A profile's stacks as function names, which is what every view starts from."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import PurePosixPath

from guestprof.profile.model import OTHER, TRUNCATED, UNKNOWN, Ending, Frame, Profile, Stack
from guestprof.profile.views import NamedStacks

# A function and its home, to the name that is shown.
Names = dict[tuple[str, str | None], str]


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
    """The result gives a stack's names, root first. It runs millions of frames, so has no loop."""
    by_location = [
        tuple(names[frame.function, frame.home] for frame in reversed(location.frames))
        for location in profile.locations
    ]
    has_inlined = any(len(frames) > 1 for frames in by_location)
    frames_at, name_at = by_location.__getitem__, [frames[0] for frames in by_location].__getitem__
    # A run of these says no more than one does. Another tool's stacks stay as it wrote them.
    fillers = {OTHER, UNKNOWN} if profile.origin == "recording" else {OTHER}
    fillers &= set(names.values())
    labels, truncated = profile.root_labels, Ending.TRUNCATED

    def path_of(stack: Stack) -> tuple[str, ...]:
        outward = stack.locations[::-1]
        path = tuple(
            chain.from_iterable(map(frames_at, outward)) if has_inlined else map(name_at, outward)
        )
        if fillers and not fillers.isdisjoint(path):
            pairs = zip(path, (None, *path), strict=False)
            path = tuple(name for name, last in pairs if name != last or name not in fillers)
        if stack.ending is truncated:
            return (*path[:labels], TRUNCATED, *path[labels:])
        return path

    return path_of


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
