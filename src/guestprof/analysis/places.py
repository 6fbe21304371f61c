"""Weight by where the code is: by source line, by address and by module."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

from guestprof.analysis.host import is_host_location
from guestprof.analysis.named import shown_names
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, Frame, Location, Profile

Key = TypeVar("Key", bound=Hashable)

_HOST_MODULE = "[host]"


class LineWeight(NamedTuple):
    """The weight of one source line of the function `name`."""

    name: str
    file: str | None
    # It is 0 where the line is not known.
    line: int
    own: int
    # This also has what the line called.
    total: int


class AddressWeight(NamedTuple):
    """The weight of the samples that were taken at one address, in the function `name`."""

    address: int
    # The file whose code it is, and the address that it has there.
    module: str | None
    link_address: int | None
    name: str
    file: str | None
    line: int
    own: int


class ModuleWeight(NamedTuple):
    """The weight of one file of code: the kernel, a program or a library."""

    # The file's name. Code of no file goes by its label, such as `[user]`.
    name: str
    own: int
    total: int
    # The file's path.
    file: str | None


class Site(NamedTuple):
    """An address at which some of one function's weight lies."""

    # An index into the profile's mappings, or None for code of no file.
    mapping: int | None
    # The address as it ran. For a call, it is that of the instruction's last byte.
    address: int
    own: int
    total: int


def _weights_by_key(
    profile: Profile, with_idle: bool, keys: Sequence[Sequence[Key]]
) -> tuple[Counter[Key], Counter[Key]]:
    """Return the self and total weight of each key.

    `keys` has those of each of the profile's locations, innermost first.
    """
    own, total = Counter[Key](), Counter[Key]()
    for (locations, *_), weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            own[keys[locations[0]][0]] += weight
            without_labels = locations[: len(locations) - profile.root_labels]
            for key in set(chain.from_iterable(map(keys.__getitem__, without_labels))):
                total[key] += weight
    return own, total


def line_weights(profile: Profile, with_idle: bool) -> list[LineWeight]:
    """Return the weight of each source line, hottest self first."""
    names = shown_names(profile)
    keys = [
        [(names[frame], frame.file, frame.line) for frame in location.frames]
        for location in profile.locations
    ]
    own, total = _weights_by_key(profile, with_idle, keys)
    rows = [LineWeight(*key, own=own[key], total=weight) for key, weight in total.items()]
    return sorted(rows, key=lambda row: (-row.own, -row.total, row.name, row.file or "", row.line))


def hottest_lines(profile: Profile, with_idle: bool) -> list[tuple[Frame, int]]:
    """Return each innermost frame with its self weight, hottest first.

    Inlined code counts for the function that it was written in.
    """
    own, _ = _weights_by_key(profile, with_idle, [each.frames[:1] for each in profile.locations])
    return sorted(own.items(), key=lambda row: (-row[1], row[0].function, row[0].line))


def address_weights(profile: Profile, with_idle: bool) -> list[AddressWeight]:
    """Return the addresses at which samples were taken, hottest first. Calls are not listed."""
    names = shown_names(profile)

    def weightless_row(location: Location) -> AddressWeight:
        frame = location.frames[0]
        mapping = None if location.mapping is None else profile.mappings[location.mapping]
        return AddressWeight(
            address=location.address,
            module=mapping.path if mapping else None,
            link_address=location.address - mapping.bias if mapping else None,
            name=names[frame],
            file=frame.file,
            line=frame.line,
            own=0,
        )

    own = Counter[AddressWeight]()
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            leaf, *outer = (profile.locations[each] for each in stack.locations[:2])
            row = weightless_row(leaf)
            if outer and is_host_location(leaf):
                # The host's work is listed at the guest's address that it was done for.
                caller = weightless_row(outer[0])
                row = caller._replace(name=f"{caller.name} {row.name}")
            own[row] += weight
    rows = [row._replace(own=weight) for row, weight in own.items()]
    return sorted(rows, key=lambda row: (-row.own, row.address, row.name))


def sites_by_function(profile: Profile, with_idle: bool) -> dict[str, list[Site]]:
    """Return the addresses at which each function ran, or waited for a call or an interrupt."""
    names = shown_names(profile)
    keys = [
        [(names[frame], each.mapping, each.address - each.is_return) for frame in each.frames]
        for each in profile.locations
    ]
    own, total = _weights_by_key(profile, with_idle, keys)
    sites = defaultdict[str, list[Site]](list)
    for key, weight in total.items():
        name, mapping, address = key
        sites[name].append(Site(mapping, address, own=own[key], total=weight))
    return sites


def module_weights(profile: Profile, with_idle: bool) -> list[ModuleWeight]:
    """Return the weight of each file of code, hottest self first."""

    def name_and_path(location: Location) -> tuple[str, str | None]:
        if is_host_location(location):
            return _HOST_MODULE, None
        if location.mapping is None:
            label = location.frames[-1].function
            return label if label in (FIRMWARE, USER) else UNKNOWN, None
        path = profile.mappings[location.mapping].path
        return path.rpartition("/")[2], path

    keys = [[name_and_path(each)] for each in profile.locations]
    own, total = _weights_by_key(profile, with_idle, keys)
    rows = [
        ModuleWeight(name, own=own[name, path], total=weight, file=path)
        for (name, path), weight in total.items()
    ]
    return sorted(rows, key=lambda row: (-row.own, -row.total, row.name))
