"""Matching a file with a finished recording, by the pieces of code and the build IDs in it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image
from guestprof.decisions import DecisionLog
from guestprof.locate import match_calls, matching
from guestprof.locate.given import GivenFile
from guestprof.locate.mismatches import REBUILD, SURE_OF_BIAS
from guestprof.machine import PAGE, Privilege
from guestprof.notices import BUILD_ID_DIFFERS, FILE_MISMATCH, SYMBOLS_MISMATCH, Notice
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, CodeSample, Mapping, Profile

_MOST_SEARCHES = 48
_MOST_DECODED = 512
_SHARE_ALIKE = 0.9
# Fewer equal bytes than this could be in any program.
_LEAST_EVIDENCE = 32
# No loader moves a file by less than this, unless by whole pages.
_LARGEST_EDIT = 1 << 16
# A large kernel rewrites much of its small functions, and is slow to search for look-alikes. But
# when many pieces agree on one bias, its layout is the file's.
_LARGE, _MANY_PIECES, _LONGEST_PATCH = 1 << 20, 32, 16


class Match(NamedTuple):
    """What one file explains of a recording."""

    # The bias for each location that is the file's, by the location's index.
    biases: dict[int, int]
    warning: Notice | None


class _Group(NamedTuple):
    """Locations that ran as one program, so that a file has to explain them together."""

    # The file that they were recorded with, if any.
    mapping: Mapping | None
    # What the debug log calls them.
    title: str
    locations: list[int]
    code: list[CodeSample]


class StoredCode:
    """The code that a recording holds, ready to be matched with files."""

    def __init__(self, profile: Profile) -> None:
        self._profile = profile
        self._groups = list(_groups_of(profile))
        self._log = DecisionLog(__name__, most=96, most_per_subject=16)

    def match(self, given: GivenFile, isa: InstructionSet | None) -> Match:
        """Return the locations that are in a file. `isa` is needed only if it has no code."""
        image, is_other_build = given.image, False
        biases, changed, odd_bias = dict[int, int](), set[str](), None
        for group in self._groups:
            recorded_id = group.mapping and group.mapping.build_id
            # A bias from the user may be there to mend a recording that was given a wrong file.
            if recorded_id and image.build_id not in (None, recorded_id) and given.bias is None:
                is_other_build = True
                reason = (
                    f"the build ID differs (the file has {image.build_id}, "
                    f"and the recording has {recorded_id})"
                )
                self._log_unmatched(image, group, reason)
            elif image.code:
                for bias in self._biases_by_bytes(given, group):
                    biases |= self._claim(image, bias, group, changed)
                    if bias % PAGE and given.bias is None and not _was_recorded_at(group, bias):
                        odd_bias = bias
            else:
                biases |= self._claim_without_code(given, group, isa)
        self._log.debug(
            "%s accounts for %d of the recording's %d addresses.",
            image.path.name,
            len(biases),
            len(self._profile.locations),
            key=image,
        )
        if changed:
            return Match(biases, _functions_differ(image, changed))
        if biases and odd_bias is not None:
            return Match(biases, _odd_bias(image, odd_bias))
        return Match(biases, None if biases else _no_match(image, is_other_build=is_other_build))

    def _biases_by_bytes(self, given: GivenFile, group: _Group) -> list[int]:
        """Return each bias at which the file explains some of the group's code."""
        image, mapping = given.image, group.mapping
        if given.bias is not None:
            return [given.bias] if self._explains(image, given.bias, group) else []
        tried = {mapping.bias} if mapping else set()
        found = [bias for bias in tried if self._explains(image, bias, group)]
        by_page = list({each.address // PAGE: each for each in group.code}.values())
        for address, data in by_page[:: len(by_page) // _MOST_SEARCHES + 1]:
            if any(image.code_in(address - bias, address + len(data) - bias) for bias in found):
                continue
            for bias in matching.candidate_biases(image, address, data):
                if bias not in tried and self._explains(image, bias, group):
                    found.append(bias)
                    break
                tried.add(bias)
        if not tried and not found:
            reason = "no piece of that code is in the file"
            self._log_unmatched(image, group, reason if by_page else "none of it was recorded")
        return found

    def _explains(self, image: Image, bias: int, group: _Group) -> bool:
        """Return whether nearly all the pieces that the file covers at a bias are like its code."""
        scores = [matching.agreement(image, address - bias, data) for address, data in group.code]
        covered = [(equal, compared) for equal, compared in scores if compared]
        alike = [equal for equal, compared in covered if equal >= matching.ALIKE * compared]
        is_near_link_address = abs(bias) < _LARGEST_EDIT and not _was_recorded_at(group, bias)
        fits, reason = False, f"{len(alike)} of the {len(covered)} recorded pieces there match"
        if not covered:
            reason = f"its code is then {image.describe_code(bias)}, where none was recorded"
        elif len(alike) < _SHARE_ALIKE * len(covered):
            reason = f"only {reason}, and {_SHARE_ALIKE:.0%} must"
        elif sum(alike) < _LEAST_EVIDENCE:
            reason += f", but in only {sum(alike)} bytes, which could be in any program"
        # Code that an edit has moved still matches, a few bytes on. A loader moves whole pages.
        elif bias % PAGE and not (len(alike) == len(group.code) > 2 and not is_near_link_address):
            reason += ", but a loader moves whole pages, so this looks like an edited build"
        else:
            fits = True
        self._log_bias(image, bias, group, reason, fits=fits)
        return fits

    def _claim(self, image: Image, bias: int, group: _Group, changed: set[str]) -> dict[int, int]:
        """Return the bias by location where the function matches. Add the others to `changed`."""
        mapping = group.mapping
        is_certain = mapping and mapping.bias == bias and _is_same_build(image, mapping)
        is_vouched_for = (
            len(group.code) >= _MANY_PIECES and sum(map(len, image.code_ranges)) > _LARGE
        )
        checked, unchecked, differing = [], [], set()
        for index, address in self._locations_in(image, bias, group):
            location, symbol = self._profile.locations[index], image.symbols.at(address)
            if symbol is None:
                continue
            if is_certain or location.code is None:
                unchecked.append(index)
                continue
            at, data = self._profile.code[location.code]
            start = max(symbol.start, at - bias)
            live = data[start + bias - at : symbol.end + bias - at]
            if is_vouched_for:
                is_same = _is_patched_at_most(image, start, live, CodeSample(at - bias, data))
            else:
                is_same = matching.function_matches(image, start, live)
            if is_same:
                checked.append(index)
                continue
            differing.add(symbol.name)
            if self._log.is_on:
                self._log.debug(
                    "The code at %#x is not named %s from %s: only %d of its %d bytes are the "
                    "file's.",
                    location.address,
                    symbol.name,
                    image.path.name,
                    *matching.agreement(image, start, live),
                    key=(image, symbol),
                )
        changed |= differing
        # Without bytes of its own, a location has only the rest of the file to vouch for it.
        return dict.fromkeys(checked if differing else checked + unchecked, bias)

    def _claim_without_code(
        self, given: GivenFile, group: _Group, isa: InstructionSet | None
    ) -> dict[int, int]:
        """Return the bias by location, for a file that is known by its build ID or by calls."""
        image, mapping, targets = given.image, group.mapping, set[int]()
        if mapping and _is_same_build(image, mapping) and given.bias in (None, mapping.bias):
            bias = mapping.bias
            self._log_bias(image, bias, group, "the recording has its build ID", fits=True)
        else:
            if isa:
                for address, data in group.code[:: len(group.code) // _MOST_DECODED + 1]:
                    targets |= match_calls.call_targets(isa, address, data)
            if (by_calls := self._bias_by_calls(given, group, targets)) is None:
                return {}
            bias = by_calls

        @cache
        def is_there(module: range | None) -> bool:
            if not module:
                return True
            calls = match_calls.tally(image, bias, targets, module)
            self._log.debug(
                "%s the module that %s lists at %#x: %s.",
                "Accepted" if calls.proves() else "Refused",
                image.path.name,
                module.start,
                calls.describe(),
            )
            return calls.proves()

        return {
            index: bias
            for index, address in self._locations_in(image, bias, group)
            if is_there(image.module_at(address))
        }

    def _bias_by_calls(self, given: GivenFile, group: _Group, targets: set[int]) -> int | None:
        """Return the first bias that the calls prove, or a given one that they do not refute."""
        image = given.image
        if given.bias is not None:
            calls = match_calls.tally(image, given.bias, targets)
            reason = f"it was given, and {calls.describe()}"
            self._log_bias(image, given.bias, group, reason, fits=not calls.contradicts)
            return None if calls.contradicts else given.bias
        for bias in match_calls.likely_biases(image, targets):
            calls = match_calls.tally(image, bias, targets)
            fits = calls.proves(was_searched_for=bias != 0)
            self._log_bias(
                image, bias, group, calls.describe(was_searched_for=bias != 0), fits=fits
            )
            if fits:
                return bias
        return None

    def _locations_in(self, image: Image, bias: int, group: _Group) -> Iterator[tuple[int, int]]:
        """Yield the index and the link address of each location that lies in the file's code."""
        for index in group.locations:
            location = self._profile.locations[index]
            if image.holds(address := location.address - location.is_return - bias):
                yield index, address

    def _log_bias(self, image: Image, bias: int, group: _Group, reason: str, *, fits: bool) -> None:
        message = (
            "Accepted bias %#x for %s in %s: %s." if fits else "Refused bias %#x for %s in %s: %s."
        )
        self._log.debug(message, bias, image.path.name, group.title, reason, subject=image)

    def _log_unmatched(self, image: Image, group: _Group, reason: str) -> None:
        self._log.debug(
            "%s does not match %s: %s.", image.path.name, group.title, reason, subject=image
        )


def _functions_differ(image: Image, changed: set[str]) -> Notice:
    return Notice(
        "functions-differ",
        f"{image.path.name} differs from the recorded code in {len(changed)} function(s), such as "
        f"{min(changed)}, which it does not name. The guest may have patched them.",
    )


def _odd_bias(image: Image, bias: int) -> Notice:
    text = (
        f"{image.path.name} matches the recording at bias {bias:#x}, which is no whole number of "
        "pages. If it is from before or after an edit, its names may be wrong."
    )
    return Notice("odd-bias", text, "If the guest's loader put it there, give that @BIAS.")


def _was_recorded_at(group: _Group, bias: int) -> bool:
    return group.mapping is not None and group.mapping.bias == bias


def _no_match(image: Image, *, is_other_build: bool) -> Notice:
    """Return the warning for a file that explains nothing in the recording."""
    name = image.path.name
    if is_other_build:
        text = f"{name} does not match the recording: its build ID differs, so it names nothing."
        return Notice(BUILD_ID_DIFFERS, text, REBUILD)
    if image.code:
        text = f"{name} does not match the recording, so it names nothing."
        return Notice(FILE_MISMATCH, text, REBUILD)
    text = (
        f"{name} does not match the calls in the recorded code, or they are too few to "
        "tell, so it names nothing."
    )
    return Notice(SYMBOLS_MISMATCH, text, SURE_OF_BIAS)


def _is_same_build(image: Image, mapping: Mapping) -> bool:
    return image.build_id is not None and image.build_id == mapping.build_id


def _is_patched_at_most(image: Image, start: int, live: bytes, piece: CodeSample) -> bool:
    """Return whether a function, and the piece that holds it, are close to the file's code."""
    equal, compared = matching.agreement(image, start, live)
    is_close = compared - equal <= _LONGEST_PATCH or equal >= matching.ALIKE * compared
    return is_close and matching.likeness(image, *piece) >= matching.ALIKE


def _groups_of(profile: Profile) -> Iterator[_Group]:
    """Group locations by mapping. Those of no file go by label, and in user mode by space too."""
    # A key is a mapping's index, or a label and the root of an address space.
    members: defaultdict[int | tuple[str, int | None], set[int]] = defaultdict(set)
    for index, location in enumerate(profile.locations):
        label = location.frames[-1].function
        if location.mapping is not None:
            members[location.mapping].add(index)
        elif label in (UNKNOWN, FIRMWARE):
            members[label, None].add(index)
    samples = profile.samples
    in_user_mode = np.stack([samples.space, samples.stack])[:, samples.privilege == Privilege.USER]
    for space, stack in np.unique(in_user_mode, axis=1).T.tolist():
        for index in profile.stacks[stack].locations:
            if profile.locations[index].mapping is None:
                members[USER, space].add(index)
    for key, indexes in members.items():
        if isinstance(key, int):
            mapping = profile.mappings[key]
            title = f"the code that was named from {PurePath(mapping.path).name}"
        else:
            mapping, title = None, f"the {key[0]} code"
        pieces = {profile.locations[index].code for index in indexes}
        code = sorted(profile.code[each] for each in pieces if each is not None)
        yield _Group(mapping, title, sorted(indexes), code)
