"""Naming a finished recording again, from files that it was not given."""

from collections.abc import Sequence
from dataclasses import replace

from guestprof.arch import cpu_named
from guestprof.locate.given import GivenFile, check_machines
from guestprof.locate.stored import StoredCode
from guestprof.notices import REQUESTS_FOR_A_FILE
from guestprof.profile.model import Location, Mapping, Profile
from guestprof.symbolize.names import Namer


def renamed(profile: Profile, files: Sequence[GivenFile]) -> Profile:
    """Return a recording with its locations named from `files`, and its notices brought up to date.

    The first file that matches a location names it. Any other location keeps the name that it had.
    """
    cpu, stored = cpu_named(profile.recording.cpu), StoredCode(profile)
    check_machines(files, cpu)
    named: dict[int, tuple[Mapping, Location]] = {}
    warnings = []
    for given in files:
        image, namer = given.image, Namer(given.image)
        biases, warning = stored.match(given, cpu.instruction_set(image.bits))
        if warning:
            warnings.append(warning)
        path = str(image.path).encode(errors="replace").decode()
        for index in biases.keys() - named.keys():
            location, bias = profile.locations[index], biases[index]
            frames = namer.frames(location.address - location.is_return - bias)
            named[index] = Mapping(path, image.build_id, bias), location._replace(frames=frames)
    # The mappings are numbered afresh, which drops those that no location has any more.
    numbers: dict[Mapping, int] = {}
    locations = []
    for index, old in enumerate(profile.locations):
        kept = None if old.mapping is None else profile.mappings[old.mapping]
        mapping, location = named.get(index, (kept, old))
        number = None if mapping is None else numbers.setdefault(mapping, len(numbers))
        locations.append(location._replace(mapping=number))
    earlier = profile.recording.notices
    if named:
        earlier = [notice for notice in earlier if notice.code not in REQUESTS_FOR_A_FILE]
    about = replace(profile.recording, notices=earlier + warnings)
    return replace(profile, locations=locations, mappings=list(numbers), recording=about)
