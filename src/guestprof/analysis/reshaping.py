"""Changes to a profile's stacks that leave every sample and its weight in place."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import PurePosixPath

import numpy as np

from guestprof.analysis.filters import SplitKind
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.host import frame_name, require_host
from guestprof.analysis.named import named_stacks, shown_names
from guestprof.analysis.patterns import Matches
from guestprof.profile.model import HIDDEN, OTHER, UNKNOWN, Frame, Location, Profile, Stack

# The most frames in one round of recursion that is folded.
_LONGEST_CYCLE = 32
# In place of the index of the location that a new one is made from.
_ANY_IN_KERNEL = -1


def label_location(name: str) -> Location:
    """Return a location that stands for no code, and only puts a name into a stack."""
    return Location(address=0, is_return=True, mapping=None, code=None, frames=(Frame(name),))


class _LocationEditor:
    """Adds the locations that reshaped stacks need to a copy of a profile's.

    None is changed or removed, so indexes stay valid and functions keep the names that they had.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile, self._locations = profile, list(profile.locations)
        self._added: dict[tuple[int | None, tuple[Frame, ...]], int] = {}
        self._in_kernel = set(profile.kernel_locations or ())

    def variant(self, index: int, frames: tuple[Frame, ...]) -> int:
        """Return the index of a location that is like that at `index`, but has these frames."""
        if frames == self._locations[index].frames:
            return index
        return self._add(index, self._locations[index]._replace(frames=frames))

    def label(self, name: str) -> int:
        """Return the index of a location that has only this name."""
        return self._add(None, label_location(name))

    def label_beside(self, index: int, name: str) -> int:
        """Return the index of a label that is the kernel's if the location at `index` is."""
        if index not in self._in_kernel:
            return self.label(name)
        return self._add(_ANY_IN_KERNEL, label_location(name))

    def _add(self, origin: int | None, location: Location) -> int:
        key = origin, location.frames
        if key not in self._added:
            self._added[key] = len(self._locations)
            self._locations.append(location)
            if origin in self._in_kernel or origin == _ANY_IN_KERNEL:
                self._in_kernel.add(self._added[key])
        return self._added[key]

    def result(self, stacks: list[Stack]) -> Profile:
        """Return the profile with the new stacks and all the locations."""
        kernel = None if self._profile.kernel_locations is None else frozenset(self._in_kernel)
        return replace(
            self._profile, stacks=stacks, locations=self._locations, kernel_locations=kernel
        )


def _with_frames(
    profile: Profile, frames_of: Callable[[int, Location], tuple[Frame, ...]]
) -> Profile:
    """Return the profile with the frames that `frames_of` gives for each location and its index.

    A location that is left with none is taken out of its stacks. An empty stack becomes `[hidden]`.
    """
    editor = _LocationEditor(profile)
    numbers = [
        editor.variant(index, frames) if (frames := frames_of(index, location)) else -1
        for index, location in enumerate(profile.locations)
    ]
    stacks = []
    for locations, ending, reason in profile.stacks:
        kept = tuple(each for each in map(numbers.__getitem__, locations) if each >= 0)
        stacks.append(Stack(kept or (editor.label(HIDDEN),), ending, reason))
    return editor.result(stacks)


def without_frames(profile: Profile, hidden: Matches, *, drop_inlined: bool) -> Profile:
    """Return the profile without the hidden frames, and without inlined ones if asked."""

    def frames_of(index: int, location: Location) -> tuple[Frame, ...]:
        frames = location.frames[-1:] if drop_inlined else location.frames
        return tuple(frame for frame in frames if frame not in hidden.get(index, ()))

    return _with_frames(profile, frames_of)


def without_small(profiles: Sequence[Profile], share: float, with_idle: bool) -> list[Profile]:
    """Return the profiles with `[other]` for each function that reaches `share` in none of them."""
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
    """Return the least weight that counts as `share` of `whole`.

    It allows for rounding: 7 of 100 must reach 7%, though 0.07 * 100 is a little over 7.
    """
    return share * whole * (1 - 1e-12)


def without_recursion(profile: Profile) -> Profile:
    """Return the profile with recursion folded, which changes no function's self or total.

    `a a a` becomes `a`, and `a b a b` becomes `a b`.
    """
    editor, names = _LocationEditor(profile), shown_names(profile)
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
            stack = stack._replace(locations=tuple(locations))
        stacks.append(stack)
    return editor.result(stacks)


def _unrepeated(path: list[str]) -> list[int]:
    """Return the positions to keep: those of the first round of each repetition.

    `path` is innermost first, so that round is the innermost.
    """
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


def with_host_frames(profile: Profile) -> Profile:
    """Return the profile with a last frame on each sample in which the host was at work."""
    require_host(profile)
    if profile.shows_host:
        return profile
    editor, samples = _LocationEditor(profile), profile.samples
    # Each combination of stack and activity that occurs becomes a stack of its own.
    count = len(profile.host_activities)
    used, numbers = np.unique(samples.stack * count + samples.host, return_inverse=True)
    stacks = []
    for key in used.tolist():
        stack, activity = profile.stacks[key // count], profile.host_activities[key % count]
        if activity:
            label = editor.label_beside(stack.locations[0], frame_name(activity))
            stack = stack._replace(locations=(label, *stack.locations))
        stacks.append(stack)
    return replace(editor.result(stacks), samples=samples._replace(stack=numbers), shows_host=True)


def split(profile: Profile, labels: Sequence[SplitKind]) -> Profile:
    """Return the profile with frames beneath each stack that name its vCPU, program or thread.

    `labels` says which, outermost first.
    """
    if not labels:
        return profile
    editor, samples = _LocationEditor(profile), profile.samples
    sample_cpus = samples.cpu if "cpu" in labels else np.zeros_like(samples.cpu)
    cpus, cpu = np.unique(sample_cpus, return_inverse=True)
    # Each combination of stack, context and vCPU that occurs becomes a stack of its own.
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
        locations, ending, reason = profile.stacks[index]
        stacks.append(Stack((*locations, *roots), ending, reason))
    return replace(
        editor.result(stacks),
        samples=samples._replace(stack=numbers),
        root_labels=profile.root_labels + len(labels),
    )
