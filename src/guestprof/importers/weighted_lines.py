"""Parsing lines of `piece;piece;piece WEIGHT`, as folded stacks and tracing-flame have.

Files run to hundreds of megabytes, so nothing here loops over frames in Python, and each
distinct piece is kept once. What a piece means is for the callers to say.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.importers.builder import Numbering
from guestprof.importers.source import DEEPEST_STACK, Source, text_of
from guestprof.profile.model import Column
from guestprof.profile.packed_stacks import PackedStacks

_LINE = re.compile(rb"(.*\S)[ \t]+\+?((?:\d{1,30}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})?)", re.S)
_COMMENT_SIGN = ord("#")
_LARGEST_SUM = (1 << 63) - 1
# Equal stacks are added up before they are split, as far as this many bytes of them allow.
_HELD_BYTES = 16 << 20
# The pieces of so many stacks still fit in the processor's cache.
_SPLIT_AT_ONCE = 64
# The bracket of an escape code, raw or spelled out, is never closed.
_ESCAPE = re.compile(r"(?:\x1b|\\x1b)\[")


class WeightedLines(NamedTuple):
    """A file's distinct pieces, its stacks of their indexes, and each stack's summed weight.

    In a very large file, equal stacks that lie far apart may not have been added up.
    """

    pieces: list[str]
    stacks: PackedStacks
    weights: list[float]


def read_weighted_lines(
    source: Source, is_doubtful: Callable[[bytes], bool], *, trusts_flat: bool
) -> WeightedLines:
    """Read all lines, and add up the weights of equal stacks.

    A stack for which `is_doubtful` holds is skipped as console noise, unless another stack has it
    as a frame. With `trusts_flat`, it is also kept in a file that is wholly made of single frames.
    """
    numbers = Numbering[bytes]()
    parts, lengths, weights = list[NDArray[np.int32]](), list[int](), list[float]()
    # For each doubtful stack: its first line's number, its number of lines, and its weight.
    doubtful: dict[bytes, tuple[int, int, float]] = {}
    for held in _sum_in_batches(source, is_doubtful, doubtful):
        stacks = list(held)
        for first in range(0, len(stacks), _SPLIT_AT_ONCE):
            rows = [
                each.split(b";", DEEPEST_STACK) for each in stacks[first : first + _SPLIT_AT_ONCE]
            ]
            depths = list(map(len, rows))
            source.check_depth(max(depths))
            pieces = map(numbers.__getitem__, chain.from_iterable(rows))
            parts.append(np.fromiter(pieces, np.int32, sum(depths)))
            lengths += depths
        weights += held.values()
    is_flat = trusts_flat and not source.skipped_lines and sum(lengths) == len(lengths)
    singles = []
    for stack, (line, count, weight) in doubtful.items():
        if stack in numbers or is_flat:
            singles.append(numbers[stack])
            weights.append(weight)
        else:
            source.skip(line, "it looks like console output, and no stack has it as a frame", count)
    if sum(weights) > _LARGEST_SUM:
        raise source.limit_error("its weights add up to more than 2**63")
    outward = np.concatenate([*parts, np.array(singles, np.int32)])
    packed = PackedStacks(outward, np.array(lengths + [1] * len(singles), np.int64))
    return _with_brackets_joined(WeightedLines(list(map(text_of, numbers)), packed, weights))


def _sum_in_batches(
    source: Source,
    is_doubtful: Callable[[bytes], bool],
    doubtful: dict[bytes, tuple[int, int, float]],
) -> Iterator[dict[bytes, float]]:
    """Yield the summed weights of unsplit stacks, a batch at a time, and fill in `doubtful`."""
    held: dict[bytes, float] = {}
    size = 0
    weight: float
    for first, lines in source.batches():
        for number, line in enumerate(lines, first):
            stack, _, digits = line.rpartition(b" ")
            # The fast path: a short integer, after a stack that starts with no space and no `#`.
            if digits.isdigit() and len(digits) < 19 and stack and stack[0] > _COMMENT_SIGN:
                weight = int(digits)
            elif not (line := line.strip()) or _is_comment(line):
                continue
            elif parts := _LINE.fullmatch(line):
                stack, weight = parts[1], _weight_of(parts[2])
            else:
                source.skip(number, "it is not a stack followed by a weight")
                continue
            if (before := held.get(stack)) is not None:
                held[stack] = before + weight
            elif is_doubtful(stack):
                start, count, before = doubtful.get(stack, (number, 0, 0))
                doubtful[stack] = start, count + 1, before + weight
            else:
                held[stack] = weight
                size += len(stack)
        if size > _HELD_BYTES:
            yield held
            held, size = {}, 0
    yield held


def _is_comment(line: bytes) -> bool:
    return line.startswith(b"#")


def _weight_of(text: bytes) -> float:
    if text.isdigit():
        return int(text)
    value = float(text)
    return int(value) if value.is_integer() else value


def weight_column(weights: Sequence[float]) -> Column:
    """Return the weights as an array of integers, or of floats if the file has fractions."""
    column: Column = np.array(weights, np.int64 if isinstance(sum(weights), int) else np.float64)
    return column


def _with_brackets_joined(lines: WeightedLines) -> WeightedLines:
    """Rejoin pieces that were split inside brackets: the `;` of `[u8; 4]` is part of a name.

    A bracket that is never closed joins nothing.
    """
    # How many more brackets each piece opens than it closes.
    balances = [
        piece.count("[") - piece.count("]") - len(_ESCAPE.findall(piece)) if "[" in piece
        else -piece.count("]")
        for piece in lines.pieces
    ]  # fmt: skip
    opening = {index for index, balance in enumerate(balances) if balance > 0}
    if not opening:
        return lines
    numbers = Numbering[tuple[int, ...]]({(index,): index for index in range(len(balances))})

    def joined(key: tuple[int, ...]) -> tuple[int, ...]:
        result: list[int] = []
        # Where each bracket that is still open began.
        starts: list[int] = []
        # Where each bracket that was closed began and ended.
        ends: dict[int, int] = {}
        for at, piece in enumerate(root_first := key[::-1]):
            if balance := balances[piece]:
                starts += [at] * balance
                for _ in range(min(-balance, len(starts))):
                    ends[starts.pop()] = at
        at = 0
        while at < len(root_first):
            end = ends.get(at, at) + 1
            result.append(root_first[at] if end == at + 1 else numbers[root_first[at:end]])
            at = end
        return tuple(result[::-1])

    rows = [key if opening.isdisjoint(key) else joined(key) for key in lines.stacks.rows()]
    pieces = [";".join(map(lines.pieces.__getitem__, parts)) for parts in numbers]
    return WeightedLines(pieces, PackedStacks.of(rows), lines.weights)


def clean_piece(piece: str) -> str:
    """Strip spaces, and the byte order mark that `cat` leaves in the middle of joined files."""
    return piece.strip().removeprefix("\ufeff")
