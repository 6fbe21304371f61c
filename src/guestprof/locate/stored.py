"""Matching a file with a finished recording, by the pieces of code and the build IDs in it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image
from guestprof.locate import match_calls, matching
from guestprof.locate.given import GivenFile
from guestprof.locate.mismatches import REBUILD, SURE_OF_BIAS
from guestprof.machine import PAGE, Privilege
from guestprof.notices import BUILD_ID_DIFFERS, FILE_MISMATCH, SYMBOLS_MISMATCH, Notice
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, CodeSample, Mapping, Profile

_MOST_SEARCHES = 48
_MOST_DECODED = 512
_SHARE_ALIKE = 0.9
# Less than this could be in any program.
_LEAST_EVIDENCE = 32
# A large kernel rewrites much of its small functions, and is slow to search for look-alikes. But
# when many pieces agree on one bias, its layout is the file's.
_LARGE, _MANY_PIECES, _LONGEST_PATCH = 1 << 20, 32, 16


class Match(NamedTuple):
    # The bias for each location that is the file's, by the location's index.
    biases: dict[int, int]
    warning: Notice | None


class _Group(NamedTuple):
    """Locations that ran as one program, so that a file has to explain them together."""

    mapping: Mapping | None
    locations: list[int]
    code: list[CodeSample]


class StoredCode:
    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._groups = list(_groups_of(profile))

    def match(self, given: GivenFile, isa: InstructionSet | None) -> Match:
        image, is_other_build = given.image, False
        biases, changed = dict[int, int](), set[str]()
        for group in self._groups:
            theirs = group.mapping and group.mapping.build_id
            # A bias from the user may be there to mend a recording that was given a wrong file.
            if theirs and image.build_id not in (None, theirs) and given.bias is None:
                is_other_build = True
                continue
            if not image.code:
                biases |= self._claim_without_code(given, group, isa)
                continue
            for bias in _biases_by_bytes(given, group):
                biases |= self._claim(image, bias, group, changed)
        name, warning = image.path.name, None
        if changed:
            warning = Notice(
                "functions-differ",
                f"{name} differs from the recorded code in {len(changed)} function(s), such as "
                f"{min(changed)}, which it does not name. The guest may have patched them.",
            )
        elif not biases and (image.code or is_other_build):
            reason = ": its build ID differs" if is_other_build else ""
            warning = Notice(
                BUILD_ID_DIFFERS if is_other_build else FILE_MISMATCH,
                f"{name} does not match the recording{reason}, so it names nothing.",
                REBUILD,
            )
        elif not biases:
            warning = Notice(
                SYMBOLS_MISMATCH,
                f"{name} does not match the calls in the recorded code, or they are too few to "
                "tell, so it names nothing.",
                SURE_OF_BIAS,
            )
        return Match(biases, warning)

    def _claim_without_code(
        self, given: GivenFile, group: _Group, isa: InstructionSet | None
    ) -> dict[int, int]:
        image, mapping, targets = given.image, group.mapping, set[int]()
        if mapping and _is_same_build(image, mapping) and given.bias in (None, mapping.bias):
            biases = [mapping.bias]
        else:
            for address, data in group.code[:: len(group.code) // _MOST_DECODED + 1]:
                targets |= match_calls.call_targets(isa, address, data) if isa else set()
            biases = _biases_by_calls(given, targets)

        @cache
        def is_there(bias: int, module: range | None) -> bool:
            return not module or match_calls.landings(image, bias, targets, module).prove()

        return {
            index: bias
            for bias in biases[:1]
            for index, address in self._held(image, bias, group)
            if is_there(bias, image.module_at(address))
        }

    def _held(self, image: Image, bias: int, group: _Group) -> Iterator[tuple[int, int]]:
        """The locations in the file's code, each with its link address."""
        for index in group.locations:
            location = self._profile.locations[index]
            if image.holds(address := location.address - location.is_return - bias):
                yield index, address

    def _claim(self, image: Image, bias: int, group: _Group, changed: set[str]) -> dict[int, int]:
        mapping = group.mapping
        is_certain = mapping and mapping.bias == bias and _is_same_build(image, mapping)
        is_vouched_for = (
            len(group.code) >= _MANY_PIECES and sum(map(len, image.code_ranges)) > _LARGE
        )
        seen, unseen, differing = [], [], set()
        for index, address in self._held(image, bias, group):
            location, symbol = self._profile.locations[index], image.symbols.at(address)
            if symbol is None:
                continue
            if is_certain or location.code is None:
                unseen.append(index)
                continue
            at, data = self._profile.code[location.code]
            start = max(symbol.start, at - bias)
            live = data[start + bias - at : symbol.end + bias - at]
            if (
                _is_patched_at_most(image, start, live, CodeSample(at - bias, data))
                if is_vouched_for
                else matching.function_matches(image, start, live)
            ):
                seen.append(index)
            else:
                differing.add(symbol.name)
        changed |= differing
        # Without bytes of its own, a location has only the rest of the file to vouch for it.
        return dict.fromkeys(seen if differing else seen + unseen, bias)


def _is_same_build(image: Image, mapping: Mapping) -> bool:
    return image.build_id is not None and image.build_id == mapping.build_id


def _is_patched_at_most(image: Image, start: int, live: bytes, piece: CodeSample) -> bool:
    equal, compared = matching.agreement(image, start, live)
    is_close = compared - equal <= _LONGEST_PATCH or equal >= matching.ALIKE * compared
    return is_close and matching.likeness(image, *piece) >= matching.ALIKE


def _explains(image: Image, bias: int, code: list[CodeSample]) -> bool:
    """Whether nearly all the pieces that the file would cover at this bias are like its code."""
    scores = [matching.agreement(image, address - bias, data) for address, data in code]
    covered = [(equal, compared) for equal, compared in scores if compared]
    alike = [equal for equal, compared in covered if equal >= matching.ALIKE * compared]
    # Code that an edit has moved still matches, a few bytes on. A loader moves whole pages.
    is_plausible = bias % PAGE == 0 or len(alike) == len(code) > 2
    return (
        is_plausible and sum(alike) >= _LEAST_EVIDENCE and len(alike) >= _SHARE_ALIKE * len(covered)
    )


def _biases_by_bytes(given: GivenFile, group: _Group) -> list[int]:
    image, mapping = given.image, group.mapping
    if given.bias is not None:
        return [given.bias] if _explains(image, given.bias, group.code) else []
    tried = {mapping.bias} if mapping else set()
    found = [bias for bias in tried if _explains(image, bias, group.code)]
    by_page = list({each.address // PAGE: each for each in group.code}.values())
    for address, data in by_page[:: len(by_page) // _MOST_SEARCHES + 1]:
        if any(image.code_in(address - bias, address + len(data) - bias) for bias in found):
            continue
        for bias in matching.candidate_biases(image, address, data):
            if bias not in tried and _explains(image, bias, group.code):
                found.append(bias)
                break
            tried.add(bias)
    return found


def _biases_by_calls(given: GivenFile, targets: set[int]) -> list[int]:
    image = given.image
    if given.bias is not None:
        return [] if match_calls.landings(image, given.bias, targets).contradict else [given.bias]
    biases = match_calls.likely_biases(image, targets)
    return [bias for bias in biases if match_calls.landings(image, bias, targets).prove(bias != 0)]


def _groups_of(profile: Profile) -> Iterator[_Group]:
    """By mapping. Code of no file goes by its label, and in user mode by its address space."""
    members: defaultdict[int | tuple[str, int], set[int]] = defaultdict(set)
    for index, location in enumerate(profile.locations):
        label = location.frames[-1].function
        if location.mapping is not None:
            members[location.mapping].add(index)
        elif label in (UNKNOWN, FIRMWARE):
            members[label, -1].add(index)
    samples = profile.samples
    in_user_mode = np.stack([samples.space, samples.stack])[:, samples.privilege == Privilege.USER]
    for space, stack in np.unique(in_user_mode, axis=1).T.tolist():
        for index in profile.stacks[stack].locations:
            if profile.locations[index].mapping is None:
                members[USER, space].add(index)
    for key, indexes in members.items():
        pieces = {profile.locations[index].code for index in indexes}
        yield _Group(
            profile.mappings[key] if isinstance(key, int) else None,
            sorted(indexes),
            sorted(profile.code[each] for each in pieces if each is not None),
        )
