"""Naming a finished recording again, from files that it was not given."""

from collections.abc import Sequence
from dataclasses import replace

from guestprof.arch import cpu_named
from guestprof.binary.container import Container
from guestprof.locate.given import check_machines
from guestprof.locate.locator import NO_FILE, REBUILD, SURE_OF_BIAS, Given
from guestprof.locate.stored import StoredCode
from guestprof.profile.model import Location, Mapping, Profile
from guestprof.symbolize.names import Namer

# The ends of the warnings that ask for a file, which have been heeded once one matches.
_REQUESTS = (NO_FILE, REBUILD, SURE_OF_BIAS, Container.how_to_keep_symbols)


def renamed(profile: Profile, files: Sequence[Given]) -> Profile:
    """The first file that matches a location names it. Any other keeps the name that it had."""
    cpu, stored = cpu_named(profile.recording.cpu), StoredCode(profile)
    check_machines(files, cpu)
    named: dict[int, tuple[Mapping, Location]] = {}
    warnings = []
    for given in files:
        image, namer = given.image, Namer(given.image)
        biases, warning = stored.match(given, cpu.instruction_set(image.bits))
        warnings += [warning] if warning else []
        path = str(image.path).encode(errors="replace").decode()
        for index in biases.keys() - named.keys():
            location, bias = profile.locations[index], biases[index]
            frames = namer.frames(location.address - location.is_return - bias)
            named[index] = Mapping(path, image.build_id, bias), location._replace(frames=frames)
    numbers: dict[Mapping, int] = {}
    locations = []
    for index, old in enumerate(profile.locations):
        kept = None if old.mapping is None else profile.mappings[old.mapping]
        mapping, location = named.get(index, (kept, old))
        number = None if mapping is None else numbers.setdefault(mapping, len(numbers))
        locations.append(location._replace(mapping=number))
    earlier = [w for w in profile.recording.warnings if not (named and w.endswith(_REQUESTS))]
    about = replace(profile.recording, warnings=earlier + warnings)
    return replace(profile, locations=locations, mappings=list(numbers), recording=about)
