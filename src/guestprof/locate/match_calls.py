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
_MOST_VOTERS, _MOST_BIASES = 64, 3
_MOST_PROBES, _PROBE = 48, 1024
# A call is at least this well aligned on a CPU whose instructions are aligned at all.
_RESTART_STEP = 2


class CallTally(NamedTuple):
    """How many call targets in a file's code are the start of a symbol, and how many are not."""

    hits: int
    misses: int

    @property
    def contradicts(self) -> bool:
        """Whether more calls miss than data among the code would explain."""
        return self.misses > _MISSES_PER_HIT * self.hits

    @property
    def is_chance(self) -> bool:
        """Whether most calls miss. This is a milder test than `contradicts`, for a few calls."""
        return self.misses > self.hits

    def proves(self, *, was_searched_for: bool = False) -> bool:
        """Return whether the calls show that the file is at this bias."""
        enough = _HITS_TO_SEARCH if was_searched_for else _HITS_TO_CHECK
        return self.hits >= enough and not self.contradicts

    def describe(self, *, was_searched_for: bool = False) -> str:
        """Return a clause for the debug log, which says what is lacking if this is no proof."""
        if not any(self):
            return "no call that was seen leads into its code"
        counts = f"{self.hits} of {self.hits + self.misses} call targets are starts of its symbols"
        if self.contradicts:
            return f"only {counts}, and nearly all must be"
        if not self.proves(was_searched_for=was_searched_for):
            return f"{counts}, which is too few to tell"
        return counts


def call_targets(isa: InstructionSet, address: int, code: bytes) -> set[int]:
    """Return the targets that the calls in `code` have fixed. The code runs at `address`."""
    if len(set(code)) < 2:  # It is unused or has been wiped.
        return set()
    targets, at = isa.far_call_targets(code, address), 0
    while at < len(code):
        for instruction in isa.decode(code[at:], address + at):
            at, target = instruction.end - address, instruction.target
            is_call = instruction.flow is Flow.CALL
            if is_call and target and not 0 <= target - instruction.end < _OWN_REACH:
                targets.add(target)
        at += _RESTART_STEP
    return targets


def tally(
    image: Image, bias: int, targets: Collection[int], module: range | None = None
) -> CallTally:
    """Tally the targets that lie in one module, or else in the file's own code.

    Targets that lie elsewhere say nothing.
    """
    linked = (target - bias for target in targets)
    inside = [at for at in linked if image.holds(at) and image.module_at(at) == module]
    hits = sum(bool((symbol := image.symbols.at(at)) and symbol.start == at) for at in inside)
    return CallTally(hits=hits, misses=len(inside) - hits)


def likely_biases(image: Image, targets: Collection[int]) -> Iterator[int]:
    """Yield zero, then the whole numbers of pages at which most of the targets are symbols."""
    yield 0
    voters = sorted(targets)[:: len(targets) // _MOST_VOTERS + 1]
    if len(voters) < _HITS_TO_CHECK:
        return
    # Each target votes for its distance from every symbol at the same offset within a page.
    pages, offsets = np.divmod(np.array(image.symbols.starts, np.uint64), np.uint64(PAGE))
    votes = [at // PAGE - pages[offsets == at % PAGE].astype(np.int64) for at in voters]
    distances, counts = np.unique(np.concatenate(votes), return_counts=True)
    for index in np.argsort(-counts)[:_MOST_BIASES]:
        if distances[index] and counts[index] >= max(_HITS_TO_CHECK, len(voters) // 2):
            yield int(distances[index]) * PAGE


def tally_guest(
    isa: InstructionSet, image: Image, bias: int, read: Read, module: range | None = None
) -> CallTally:
    """Tally calls that are read from all over the guest's copy of the file, or of one module.

    The last function is always among those read, since an edit moves all that follows it.
    """
    starts = image.symbols.starts
    if module:
        starts = starts[bisect_left(starts, module.start) : bisect_left(starts, module.stop)]
    else:
        starts = [each for each in starts if not image.module_at(each)]
    step = len(starts) // _MOST_PROBES + 1
    targets, read_to = set(), 0
    for start in reversed(starts[::-step]):
        if start + _PROBE // 2 >= read_to and (code := image.code_range_at(start)):
            read_to = min(start + _PROBE, code.stop)
            targets |= call_targets(isa, start + bias, read(start + bias, read_to - start))
    return tally(image, bias, targets, module)
