"""Comparing a vCPU's stacks at several moments, to tell which frames stayed where they were."""

from collections import Counter
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from guestprof.analysis.dumped_stack import StackFrame, VcpuStack
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER

# Two addresses with one of these names need not be in one function.
_LABELS = (UNKNOWN, USER, FIRMWARE)


class Motion(StrEnum):
    """What a frame did from one moment to another."""

    # It had the same address each time, as had its callers as far as they are known.
    STILL = "still"
    # It was the same function each time, called from the same place, but at several addresses.
    WITHIN = "within"
    MOVED = "moved"
    # Every other stack was truncated before it, or could not be lined up with this one.
    UNKNOWN = "unknown"


class FrameMotion(NamedTuple):
    """What a frame did, and in how many dumps that could be told, its own included."""

    motion: Motion
    compared: int


def commonest(stacks: Sequence[VcpuStack]) -> int:
    """Return the index of the last stack whose functions are those that were seen most often."""
    paths = [tuple(f.function for f in stack.frames if not f.is_inlined) for stack in stacks]
    counts = Counter(paths)
    return max(range(len(paths)), key=lambda index: (counts[paths[index]], index))


def motions(stacks: Sequence[VcpuStack], index: int = -1) -> list[FrameMotion]:
    """Return what each frame of one stack did, innermost first, as far as the others can tell."""
    others = list(stacks)
    stack = others.pop(index)
    verdicts = zip(*(_against(stack, other) for other in others), strict=True)
    found = []
    for each in verdicts:
        known = [motion for motion in each if motion is not Motion.UNKNOWN]
        strongest = (m for m in (Motion.MOVED, Motion.WITHIN, Motion.STILL) if m in known)
        found.append(FrameMotion(next(strongest, Motion.UNKNOWN), compared=len(known) + 1))
    return found


def _against(stack: VcpuStack, other: VcpuStack) -> list[Motion]:
    """Return what each frame of `stack` did between it and one other, innermost first."""
    ours, theirs = stack.frames[::-1], other.frames[::-1]
    if (starts := _lined_up(stack, other)) is None:
        return [Motion.UNKNOWN] * len(ours)
    # The other stack was cut before these frames.
    found = [Motion.UNKNOWN] * starts[0]
    for frame, its in zip(ours[starts[0] :], theirs[starts[1] :], strict=False):
        if Motion.WITHIN in found and not (frame.is_inlined and its.is_inlined):
            break  # Calls from two places are two calls, even to one function.
        if not _is_same_function(frame, its):
            break
        if frame.address == its.address:
            found.append(Motion.STILL)
        elif frame.function in _LABELS:
            break
        else:
            found.append(Motion.WITHIN)
    found += [Motion.MOVED] * (len(ours) - len(found))
    return found[::-1]


def _lined_up(stack: VcpuStack, other: VcpuStack) -> tuple[int, int] | None:
    """Return the depth in each stack, from its root, at which the two begin to overlap.

    A truncated stack's outermost frame is looked for in the other. The result is None if it is not
    there, or if recursion leaves it open where.
    """
    ours, theirs = stack.frames[::-1], other.frames[::-1]
    places = set()
    if other.is_truncated:
        places |= {(depth, 0) for depth in _depths_of(theirs[0], ours)}
    if stack.is_truncated:
        places |= {(0, depth) for depth in _depths_of(ours[0], theirs)}
    # Two stacks that were cut at the same place need no other evidence.
    if not (stack.is_truncated or other.is_truncated) or ours[0] == theirs[0]:
        return 0, 0
    return places.pop() if len(places) == 1 else None


def _depths_of(wanted: StackFrame, frames: Sequence[StackFrame]) -> list[int]:
    if wanted.function in _LABELS:
        return []
    return [depth for depth, frame in enumerate(frames) if _is_same_function(frame, wanted)]


def _is_same_function(one: StackFrame, other: StackFrame) -> bool:
    return (one.function, one.source.home) == (other.function, other.source.home)
