"""Reading folded stacks, whose lines look like `root;child;leaf 42`."""

import logging
import re

import numpy as np

from guestprof.importers.builder import Numbering, call_location, untimed_samples
from guestprof.importers.source import Source
from guestprof.importers.weighted_lines import (
    WeightedLines,
    clean_piece,
    read_weighted_lines,
    weight_column,
)
from guestprof.notices import FileNotice
from guestprof.profile.model import UNKNOWN, Frame, Profile
from guestprof.profile.packed_stacks import PackedStacks

_log = logging.getLogger(__name__)

# A name may end in a mark for kernel, inlined or JIT-compiled code, or for a waker's stack.
_KERNEL_MARK, _INLINED_MARK = "_[k]", "_[i]"
_MARKS = (_KERNEL_MARK, _INLINED_MARK, "_[j]", "_[w]")
# A line of a log that happens to end in a number: a time stamp, `word: ...`, or a sentence.
_LOG_LINE = re.compile(rb"\[ *\d+\.\d+\]|[^ ]{1,40}: |(?:[\w,.:'=-]{1,40} +){2}[\w,.:'=-]+(?: |$)")
_SEMICOLON = ord(";")
_ENDS_IN_WEIGHT = re.compile(r"(.*\S)\s+\d+(?:\.\d*)?", re.S)


def read_folded(source: Source) -> Profile | None:
    """Return the profile, or None if the text does not look like folded stacks."""
    lines = read_weighted_lines(source, _may_be_log_line, trusts_flat=True)
    is_mostly_other_text = (
        source.skipped_lines > len(lines.weights) and not (lines.stacks.lengths > 1).any()
    )
    if not lines.weights or is_mostly_other_text:
        _log.debug(
            "%s is refused as folded stacks: %d lines are skipped, and none of the %d distinct "
            "stacks has a caller.",
            source.name,
            source.skipped_lines,
            len(lines.weights),
        )
        return None
    names = _frame_names(lines, source)
    in_kernel = {index for index, name in enumerate(names) if name.endswith(_KERNEL_MARK)}
    inlined = {index for index, name in enumerate(names) if name.endswith(_INLINED_MARK)}
    empty = {index for index, name in enumerate(names) if not name}
    _log.debug(
        "Of the %d names in %s, %d are marked as the kernel's and %d as inlined.",
        len(names),
        source.name,
        len(in_kernel),
        len(inlined),
    )
    frames = [Frame(_without_mark(name) or UNKNOWN) for name in names]
    locations = list(map(call_location, frames))
    stacks = lines.stacks
    if empty:
        stacks = PackedStacks.of(
            [tuple(each for each in row if each not in empty) or row[:1] for row in stacks.rows()]
        )
    if inlined:
        groups = Numbering[tuple[int, ...]]({(index,): index for index in range(len(names))})
        stacks = PackedStacks.of(
            [
                row if inlined.isdisjoint(row) else _group_inlined(row, inlined, groups)
                for row in stacks.rows()
            ]
        )
        locations = [call_location(*(frames[index] for index in group)) for group in groups]
        in_kernel = {number for group, number in groups.items() if group[-1] in in_kernel}
    zeros = np.zeros(len(stacks), np.int64)
    is_user = zeros
    if in_kernel:
        is_user = np.isin(stacks.leaves, list(in_kernel), invert=True).astype(np.int64)
    samples = untimed_samples(
        stack=np.arange(len(stacks)),
        weight=weight_column(lines.weights),
        privilege=is_user,
        idle=zeros,
        context=zeros,
    )
    return Profile(
        samples,
        stacks,
        locations,
        origin="folded",
        lacks=frozenset(("time_ns", "cpu") if in_kernel else ("time_ns", "cpu", "privilege")),
        kernel_locations=frozenset(in_kernel) if in_kernel else None,
    )


def _may_be_log_line(stack: bytes) -> bool:
    return _SEMICOLON not in stack and _LOG_LINE.match(stack) is not None


def _without_mark(name: str) -> str:
    return name.rpartition("_[")[0] if name.endswith(_MARKS) else name


def _frame_names(lines: WeightedLines, source: Source) -> list[str]:
    """Return the name in each piece, without the first of a differential file's two weights."""
    names = list(map(clean_piece, lines.pieces))
    leaves = set(lines.stacks.leaves.tolist())
    if all(_ENDS_IN_WEIGHT.fullmatch(names[leaf]) for leaf in leaves):
        text = (
            f"{source.name} has two weights on every line, as a differential file has. "
            "The second was read."
        )
        source.notices.append(FileNotice("folded-two-weights", text, file_name=source.name))
        for leaf in leaves:
            names[leaf] = names[leaf].rsplit(None, 1)[0]
    return names


def _group_inlined(
    stack: tuple[int, ...], inlined: set[int], groups: Numbering[tuple[int, ...]]
) -> tuple[int, ...]:
    """Return the stack with each inlined frame joined to the function that it is in.

    Each such group becomes one location, and has its number in `groups`.
    """
    result, start = [], 0
    for end, piece in enumerate(stack, 1):
        if piece not in inlined or end == len(stack):
            result.append(groups[stack[start:end]])
            start = end
    return tuple(result)
