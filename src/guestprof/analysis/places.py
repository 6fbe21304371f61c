"""Weight by where the code is: source lines, addresses and modules."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.named import shown_names
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, Frame, Location, Profile

Key = TypeVar("Key", bound=Hashable)


class LineWeight(NamedTuple):
    """`total` also has what the line called. The line is 0 where it is not known."""

    name: str
    file: str | None
    line: int
    own: int
    total: int


class AddressWeight(NamedTuple):
    address: int
    # The file whose code it is, and the address that it has there.
    module: str | None
    link_address: int | None
    name: str
    file: str | None
    line: int
    own: int


class Site(NamedTuple):
    """Where one function's weight lies. Code of no file has no mapping."""

    mapping: int | None
    # As it ran. For a call, of its last byte.
    address: int
    own: int
    total: int


def weigh(
    profile: Profile, with_idle: bool, keys: Sequence[Sequence[Key]]
) -> tuple[Counter[Key], Counter[Key]]:
    """Self and total weights. Each location has its keys, innermost first."""
    own, total = Counter[Key](), Counter[Key]()
    for (locations, _), weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            own[keys[locations[0]][0]] += weight
            code = locations[: len(locations) - profile.root_labels]
            for key in set(chain.from_iterable(map(keys.__getitem__, code))):
                total[key] += weight
    return own, total


def line_weights(profile: Profile, with_idle: bool) -> list[LineWeight]:
    names = shown_names(profile)
    keys = [[(names[f], f.file, f.line) for f in each.frames] for each in profile.locations]
    own, total = weigh(profile, with_idle, keys)
    rows = [LineWeight(*key, own[key], weight) for key, weight in total.items()]
    return sorted(rows, key=lambda row: (-row.own, -row.total, row.name, row.file or "", row.line))


def hottest_lines(profile: Profile, with_idle: bool) -> list[tuple[Frame, int]]:
    """Inlined code counts for the function that it was written in."""
    own, _ = weigh(profile, with_idle, [each.frames[:1] for each in profile.locations])
    return sorted(own.items(), key=lambda row: (-row[1], row[0].function, row[0].line))


def address_weights(profile: Profile, with_idle: bool) -> list[AddressWeight]:
    """Only where samples were taken, and not the calls that led there."""
    names = shown_names(profile)

    def key(location: Location) -> AddressWeight:
        frame, module, link_address = location.frames[0], None, None
        if location.mapping is not None:
            module, _, bias = profile.mappings[location.mapping]
            link_address = location.address - bias
        return AddressWeight(
            location.address, module, link_address, names[frame], frame.file, frame.line, 0
        )

    own, _ = weigh(profile, with_idle, [[key(each)] for each in profile.locations])
    rows = [row._replace(own=weight) for row, weight in own.items()]
    return sorted(rows, key=lambda row: (-row.own, row.address, row.name))


def sites_of(name: str, profile: Profile, with_idle: bool) -> list[Site]:
    """The addresses at which a function ran, or waited for a call or an interrupt to end."""
    names = shown_names(profile)
    keys = [
        [(each.mapping, each.address - each.is_return, names[f] == name) for f in each.frames]
        for each in profile.locations
    ]
    own, total = weigh(profile, with_idle, keys)
    return [Site(*key[:2], own[key], weight) for key, weight in total.items() if key[2]]


def module_weights(profile: Profile, with_idle: bool) -> list[FunctionWeight]:
    """A row's `file` is the module's path. Code of no file goes by its label."""

    def key(location: Location) -> tuple[str, str | None]:
        if location.mapping is None:
            label = location.frames[-1].function
            return label if label in (FIRMWARE, USER) else UNKNOWN, None
        path = profile.mappings[location.mapping].path
        return path.rpartition("/")[2], path

    own, total = weigh(profile, with_idle, [[key(each)] for each in profile.locations])
    rows = [FunctionWeight(key[0], own[key], weight, key[1]) for key, weight in total.items()]
    return sorted(rows, key=lambda row: (-row.own, -row.total, row.name))
