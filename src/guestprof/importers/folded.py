"""Folded stacks: `root;child;leaf 42`."""

import re
from itertools import repeat

import numpy as np

from guestprof.importers.builder import Numbering
from guestprof.importers.source import Source
from guestprof.importers.weighted_lines import (
    WeightedLines,
    clean,
    read_weighted_lines,
    weight_column,
)
from guestprof.profile.model import UNKNOWN, Ending, Frame, Location, Profile, Samples, Stack

_MARKS = ("_[k]", "_[i]", "_[j]", "_[w]")
# A line of a log that happens to end in a number: a time stamp, `word: ...`, or a sentence.
_LOG_LINE = re.compile(rb"\[ *\d+\.\d+\]|[^ ]{1,40}: |(?:[\w,.:'=-]{1,40} +){2}[\w,.:'=-]+(?: |$)")
_SECOND_WEIGHT = re.compile(r"(.*\S)\s+\d+(?:\.\d*)?", re.S)


def read_folded(source: Source) -> Profile | None:
    """None if it does not look like folded stacks."""
    lines = read_weighted_lines(source, _may_be_noise, trusts_flat=True)
    if not lines.weights or (
        source.skipped > len(lines.weights) and all(len(key) == 1 for key in lines.weights)
    ):
        return None
    names = _names(lines, source)
    in_kernel = {index for index, name in enumerate(names) if name.endswith("_[k]")}
    inlined = {index for index, name in enumerate(names) if name.endswith("_[i]")}
    empty = {index for index, name in enumerate(names) if not name}
    frames = [Frame((name[:-4] if name.endswith(_MARKS) else name) or UNKNOWN) for name in names]
    # Nothing says where an interrupt came, so every frame counts as a call.
    locations = [Location(0, True, None, None, (frame,)) for frame in frames]
    keys = list(lines.weights)
    if empty:
        keys = [tuple(each for each in key if each not in empty) or key[:1] for key in keys]
    if inlined:
        groups = Numbering[tuple[int, ...]]({(index,): index for index in range(len(names))})
        keys = [key if inlined.isdisjoint(key) else _grouped(key, inlined, groups) for key in keys]
        locations = [Location(0, True, None, None, tuple(frames[i] for i in g)) for g in groups]
        in_kernel = {number for group, number in groups.items() if group[-1] in in_kernel}
    zeros = np.zeros(len(keys), np.int64)
    is_user = np.array([key[0] not in in_kernel for key in keys], np.int64) if in_kernel else zeros
    weights = weight_column(list(lines.weights.values()))
    return Profile(
        Samples(zeros, zeros, is_user, zeros, zeros - 1, np.arange(len(keys)), zeros, weights),
        list(map(Stack._make, zip(keys, repeat(Ending.WHOLE)))),
        locations,
        origin="folded",
        lacks=frozenset(("time_ns", "cpu") if in_kernel else ("time_ns", "cpu", "privilege")),
        kernel_locations=frozenset(in_kernel) if in_kernel else None,
    )


def _may_be_noise(stack: bytes) -> object:
    return b";" not in stack and _LOG_LINE.match(stack)


def _names(lines: WeightedLines, source: Source) -> list[str]:
    names = list(map(clean, lines.pieces))
    if all(_SECOND_WEIGHT.fullmatch(names[key[0]]) for key in lines.weights):
        source.warnings.append(
            f"{source.name} has two weights on every line, as a differential file has. "
            "The second was read."
        )
        for leaf in {key[0] for key in lines.weights}:
            names[leaf] = names[leaf].rsplit(None, 1)[0]
    return names


def _grouped(
    key: tuple[int, ...], inlined: set[int], groups: Numbering[tuple[int, ...]]
) -> tuple[int, ...]:
    """An inlined frame shares a location with the function that it is in."""
    result, start = [], 0
    for end, piece in enumerate(key, 1):
        if piece not in inlined or end == len(key):
            result.append(groups[key[start:end]])
            start = end
    return tuple(result)
