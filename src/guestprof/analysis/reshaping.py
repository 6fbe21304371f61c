"""Changes to a profile's stacks that leave every sample and its weight in place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import PurePosixPath

import numpy as np

from guestprof.analysis.filters import SplitKind
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks, shown_names
from guestprof.analysis.patterns import Matches
from guestprof.profile.model import HIDDEN, OTHER, UNKNOWN, Frame, Location, Profile, Stack

# The most frames in one round of recursion that is folded.
_LONGEST_CYCLE = 32


class _Editor:
    """Locations are only added, so indexes stay good and functions keep the names they had."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._locations = profile, list(profile.locations)
        self._added: dict[tuple[int | None, tuple[Frame, ...]], int] = {}
        self._in_kernel = set(profile.kernel_locations or ())

    def variant(self, index: int, frames: tuple[Frame, ...]) -> int:
        if frames == self._locations[index].frames:
            return index
        return self._add(index, self._locations[index]._replace(frames=frames))

    def label(self, name: str) -> int:
        return self._add(None, Location(0, True, None, None, (Frame(name),)))

    def _add(self, origin: int | None, location: Location) -> int:
        key = origin, location.frames
        if key not in self._added:
            self._added[key] = len(self._locations)
            self._locations.append(location)
            if origin in self._in_kernel:
                self._in_kernel.add(self._added[key])
        return self._added[key]

    def result(self, stacks: list[Stack]) -> Profile:
        kernel = None if self._profile.kernel_locations is None else frozenset(self._in_kernel)
        return replace(
            self._profile, stacks=stacks, locations=self._locations, kernel_locations=kernel
        )


def _with_frames(
    profile: Profile, frames_of: Callable[[int, Location], tuple[Frame, ...]]
) -> Profile:
    editor = _Editor(profile)
    numbers = [
        editor.variant(index, frames) if (frames := frames_of(index, location)) else -1
        for index, location in enumerate(profile.locations)
    ]
    stacks = []
    for locations, ending in profile.stacks:
        kept = tuple(each for each in map(numbers.__getitem__, locations) if each >= 0)
        stacks.append(Stack(kept or (editor.label(HIDDEN),), ending))
    return editor.result(stacks)


def without_frames(profile: Profile, hidden: Matches, drop_inlined: bool) -> Profile:
    def frames_of(index: int, location: Location) -> tuple[Frame, ...]:
        frames = location.frames[-1:] if drop_inlined else location.frames
        return tuple(frame for frame in frames if frame not in hidden.get(index, ()))

    return _with_frames(profile, frames_of)


def without_small(profiles: Sequence[Profile], share: float, with_idle: bool) -> list[Profile]:
    large: set[str] = set()
    for profile in profiles:
        stacks = named_stacks(profile, with_idle)
        least = least_weight(share, sum(stacks.weights.values()))
        large |= {row.name for row in hottest_functions(stacks) if row.total >= least}

    def merged(profile: Profile) -> Profile:
        other = Frame(OTHER)
        kept = {frame for frame, name in shown_names(profile).items() if name in large}
        return _with_frames(
            profile, lambda _, at: tuple(each if each in kept else other for each in at.frames)
        )

    return list(map(merged, profiles))


def least_weight(share: float, whole: float) -> float:
    """Exactly 7% passes a limit of 7%, though 0.07 * 100 is a little over 7."""
    return share * whole * (1 - 1e-12)


def without_recursion(profile: Profile) -> Profile:
    """`a a a` becomes `a`, and `a b a b` becomes `a b`. No self or total changes."""
    editor, names = _Editor(profile), shown_names(profile)
    by_location = [[names[frame] for frame in each.frames] for each in profile.locations]
    stacks = []
    for stack in profile.stacks:
        path = [name for index in stack.locations for name in by_location[index]]
        if len(set(path)) < len(path):
            frames = [
                (depth, frame)
                for depth, index in enumerate(stack.locations)
                for frame in profile.locations[index].frames
            ]
            kept = groupby(map(frames.__getitem__, _unrepeated(path)), key=lambda each: each[0])
            locations = (
                editor.variant(stack.locations[depth], tuple(frame for _, frame in group))
                for depth, group in kept
            )
            stack = Stack(tuple(locations), stack.ending)
        stacks.append(stack)
    return editor.result(stacks)


def _unrepeated(path: list[str]) -> list[int]:
    """The positions to keep: the first of each run of repeats, which is the innermost."""
    positions: list[int] = []
    kept: list[str] = []
    for position, name in enumerate(path):
        positions.append(position)
        kept.append(name)
        for length in range(1, min(len(kept) // 2, _LONGEST_CYCLE) + 1):
            if kept[-1 - length] == name and kept[-length:] == kept[-2 * length : -length]:
                del kept[-length:], positions[-length:]
                break
    return positions


def split(profile: Profile, labels: Sequence[SplitKind]) -> Profile:
    if not labels:
        return profile
    editor, samples = _Editor(profile), profile.samples
    cpus, cpu = np.unique(samples.cpu * ("cpu" in labels), return_inverse=True)
    shape = len(profile.stacks) or 1, len(profile.contexts), len(cpus) or 1
    keys = np.ravel_multi_index((samples.stack, samples.context, cpu), shape)
    used, numbers = np.unique(keys, return_inverse=True)
    stacks = []
    for index, context, place in np.transpose(np.unravel_index(used, shape)).tolist():
        program, thread = profile.contexts[context]
        texts = {
            "cpu": f"cpu{cpus[place]}",
            "program": PurePosixPath(program or "").name,
            "thread": thread,
        }
        roots = (editor.label(texts[label] or UNKNOWN) for label in reversed(labels))
        locations, ending = profile.stacks[index]
        stacks.append(Stack((*locations, *roots), ending))
    return replace(
        editor.result(stacks),
        samples=samples._replace(stack=numbers),
        root_labels=profile.root_labels + len(labels),
    )
