"""Telling which module a page of the kernel's code belongs to."""

from collections.abc import Iterable
from typing import NamedTuple

from guestprof.binary.image import Image
from guestprof.locate import matching
from guestprof.machine import PAGE, Read

# A kernel patches a few bytes in a hundred. Less evidence than this is in many modules.
_ALIKE, _LEAST_EVIDENCE = 0.9, 48
_MOST_PAGES = 8


class Section(NamedTuple):
    image: Image
    bias: int
    # In link addresses.
    addresses: range


def module_section(
    suggestions: Iterable[tuple[Image, int]], address: int, read: Read
) -> Section | None:
    """Of (module, bias) pairs, the one whose section at `address` is clearly in memory."""
    scores = {}
    for image, bias in suggestions:
        if span := image.code_range_at(address - bias):
            equal, compared = _agreement(section := Section(image, bias, span), address, read)
            if equal >= max(_LEAST_EVIDENCE, _ALIKE * compared):
                scores[section] = equal - 4 * (compared - equal)
    best = [each for each, score in scores.items() if score == max(scores.values())]
    if len({each.image.build_id or each.image.path.name for each in best}) != 1:
        return None
    return max(best, key=lambda each: each.image.has_lines)


def _agreement(section: Section, address: int, read: Read) -> tuple[int, int]:
    image, bias, span = section
    starts = range(span.start, span.stop, PAGE)
    here = starts[(address - bias - span.start) // PAGE]
    equal = compared = 0
    for start in dict.fromkeys([here, *starts[:: len(starts) // _MOST_PAGES + 1]]):
        same, seen = matching.agreement(
            image, start, read(start + bias, min(PAGE, span.stop - start))
        )
        equal, compared = equal + same, compared + seen
        if equal < matching.ALIKE * compared:
            break
    return equal, compared
