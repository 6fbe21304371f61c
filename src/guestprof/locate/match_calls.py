"""Matching a file that has symbols and no code: the guest's calls must land on its symbols."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image
from guestprof.machine import PAGE, Flow, Read

# One bias in thousands would get a few hits by chance, so a search needs more than a check does.
_HITS_TO_CHECK, _HITS_TO_SEARCH = 3, 6
# Data among the code may look like a call.
_MISSES_PER_HIT = 0.02
# Retpolines and the like call a place just ahead.
_OWN_REACH = 32
_MOST_VOTERS = 64
_MOST_PROBES, _PROBE = 48, 1024
# A call is at least this well aligned on a CPU whose instructions are aligned at all.
_RESTART_STEP = 2


class Landings(NamedTuple):
    hits: int
    misses: int

    @property
    def contradict(self) -> bool:
        return self.misses > _MISSES_PER_HIT * self.hits

    @property
    def is_chance(self) -> bool:
        """A milder test than `contradict`, for a few calls."""
        return self.misses > self.hits

    def prove(self, was_searched_for: bool = False) -> bool:
        enough = _HITS_TO_SEARCH if was_searched_for else _HITS_TO_CHECK
        return self.hits >= enough and not self.contradict


def call_targets(isa: InstructionSet, address: int, code: bytes) -> set[int]:
    if len(set(code)) < 2:  # Unused or wiped.
        return set()
    targets, at = set(), 0
    while at < len(code):
        for instruction in isa.decode(code[at:], address + at):
            at, target = instruction.end - address, instruction.target
            is_call = instruction.flow is Flow.CALL
            if is_call and target and not 0 <= target - instruction.end < _OWN_REACH:
                targets.add(target)
        at += _RESTART_STEP
    return targets


def landings(
    image: Image, bias: int, targets: Collection[int], module: range | None = None
) -> Landings:
    """Of the calls into one module, or else into the file's own code. Others say nothing."""
    linked = (target - bias for target in targets)
    inside = [at for at in linked if image.holds(at) and image.module_at(at) == module]
    hits = sum(bool((symbol := image.symbols.at(at)) and symbol.start == at) for at in inside)
    return Landings(hits, len(inside) - hits)


def likely_biases(image: Image, targets: Collection[int]) -> Iterator[int]:
    """Zero, then the whole numbers of pages at which most of the targets are symbols."""
    yield 0
    voters = sorted(targets)[:: len(targets) // _MOST_VOTERS + 1]
    if len(voters) < _HITS_TO_CHECK:
        return
    pages, offsets = np.divmod(np.array(image.symbols.starts, np.uint64), np.uint64(PAGE))
    votes = [at // PAGE - pages[offsets == at % PAGE].astype(np.int64) for at in voters]
    distances, counts = np.unique(np.concatenate(votes), return_counts=True)
    for index in np.argsort(-counts)[:3]:
        if distances[index] and counts[index] >= max(_HITS_TO_CHECK, len(voters) // 2):
            yield int(distances[index]) * PAGE


def survey(
    isa: InstructionSet, image: Image, bias: int, read: Read, module: range | None = None
) -> Landings:
    """Of calls from all over the guest's code. An edit moves what follows it, so the end counts."""
    starts = image.symbols.starts
    if module:
        starts = starts[bisect_left(starts, module.start) : bisect_left(starts, module.stop)]
    else:
        starts = [each for each in starts if not image.module_at(each)]
    targets, read_to = set(), 0
    for start in starts[:: -(len(starts) // _MOST_PROBES + 1)][::-1]:
        if start + _PROBE // 2 >= read_to and (span := image.code_range_at(start)):
            read_to = min(start + _PROBE, span.stop)
            targets |= call_targets(isa, start + bias, read(start + bias, read_to - start))
    return landings(image, bias, targets, module)
