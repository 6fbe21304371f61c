"""Telling which module a page of the kernel's code belongs to."""

from collections.abc import Iterable
from typing import NamedTuple

from guestprof.binary.image import Image
from guestprof.decisions import DecisionLog
from guestprof.locate import matching
from guestprof.machine import PAGE, Read

# A kernel patches a few bytes in a hundred. Fewer equal bytes than this are in many modules.
_ALIKE, _LEAST_EVIDENCE = 0.9, 48
_MOST_PAGES = 8
# In a section's score, one byte that differs outweighs this many that are equal.
_PENALTY = 4


class Section(NamedTuple):
    """One section of a module's code, at a bias."""

    image: Image
    bias: int
    # Its link addresses.
    addresses: range


def module_section(
    suggestions: Iterable[tuple[Image, int]], address: int, read: Read, log: DecisionLog
) -> Section | None:
    """Return the section that is clearly in memory at `address`, from (module, bias) pairs.

    Return None if none matches, or if different modules match equally well.
    """
    scores, tallies = {}, {}
    for image, bias in suggestions:
        if not (addresses := image.code_range_at(address - bias)):
            continue
        section = Section(image, bias, addresses)
        equal, compared = tallies[section] = _agreement(section, address, read)
        if equal >= max(_LEAST_EVIDENCE, _ALIKE * compared):
            scores[section] = equal - _PENALTY * (compared - equal)
        else:
            log.debug(
                "Refused the module %s at %#x: only %d of %d compared bytes match.",
                image.path.name,
                addresses.start + bias,
                equal,
                compared,
                key=section,
                subject=address & -PAGE,
            )
    if not scores:
        return None
    top_score = max(scores.values())
    best = [each for each, score in scores.items() if score == top_score]
    if len({each.image.build_id or each.image.path.name for each in best}) != 1:
        names = ", ".join(sorted({each.image.path.name for each in best}))
        log.debug(
            "The page at %#x matches %s equally well, so none is used.", address & -PAGE, names
        )
        return None
    chosen = max(best, key=lambda each: each.image.has_lines)
    log.debug(
        "Accepted the module %s at %#x: %d of %d compared bytes match.",
        chosen.image.path.name,
        chosen.addresses.start + chosen.bias,
        *tallies[chosen],
    )
    return chosen


def _agreement(section: Section, address: int, read: Read) -> tuple[int, int]:
    """Count equal and compared bytes in the page of `address`, and in a few more while they fit."""
    image, bias, addresses = section
    starts = addresses[::PAGE]
    here = starts[(address - bias - addresses.start) // PAGE]
    equal = compared = 0
    for start in dict.fromkeys([here, *starts[:: len(starts) // _MOST_PAGES + 1]]):
        live = read(start + bias, min(PAGE, addresses.stop - start))
        same, seen = matching.agreement(image, start, live)
        equal, compared = equal + same, compared + seen
        if equal < matching.ALIKE * compared:
            break
    return equal, compared
