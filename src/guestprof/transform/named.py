"""A profile's stacks as function names, which is what every view starts from."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from guestprof.profile.model import TRUNCATED, UNKNOWN, Ending, Frame, Profile
from guestprof.profile.views import NamedStacks


def named_stacks(profile: Profile, with_idle: bool = False) -> NamedStacks:
    names = _distinct_names(frame for each in profile.locations for frame in each.frames)
    by_location = [
        tuple(names[frame.function, frame.home] for frame in reversed(location.frames))
        for location in profile.locations
    ]
    weights = Counter[tuple[str, ...]]()
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if not weight:
            continue
        path = [TRUNCATED] if stack.ending is Ending.TRUNCATED else []
        for location in reversed(stack.locations):
            frames = by_location[location]
            if frames != (UNKNOWN,) or path[-1:] != [UNKNOWN]:
                path += frames
        weights[tuple(path)] += weight
    return NamedStacks(weights, {name: home for (_, home), name in names.items() if home})


def _distinct_names(frames: Iterable[Frame]) -> dict[tuple[str, str | None], str]:
    """Functions that share a name get as much of their files' paths as tells them apart."""
    homes: defaultdict[str, set[str | None]] = defaultdict(set)
    for frame in frames:
        homes[frame.function].add(frame.home)
    names: dict[tuple[str, str | None], str] = {}
    for function, all_homes in homes.items():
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
