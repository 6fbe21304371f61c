"""The ELF files that a guest was booted from, which are used without being given."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from guestprof.binary.image import Image, is_elf
from guestprof.decisions import DecisionLog
from guestprof.errors import GuestprofError
from guestprof.locate.given import GivenFile
from guestprof.notices import Notice

# So many of a file's names are compared with another's.
_NAMES_COMPARED = 256


def open_boot_files(
    paths: Sequence[Path], given: Sequence[GivenFile], machines: Collection[str]
) -> tuple[list[Image], list[Notice]]:
    """Open the ELF files among `paths`, and return them with a notice for each that is unusable.

    A file is left out if it is for another CPU, or if the user gave one in its place.
    """
    images, notices, log = list[Image](), [], DecisionLog(__name__)
    for path in paths:
        known = [*(each.image for each in given), *images]
        if not (path.is_file() and is_elf(path)) or any(is_same_file(path, i.path) for i in known):
            continue
        try:
            image = Image(path, needs_symbols=False)
        except GuestprofError as error:
            if not given:
                notices.append(Notice("kernel-file-unusable", error.cause, error.remedy))
            continue
        if image.machine not in machines or not image.code:
            log.debug("%s is not used: it has no code for this CPU.", path)
        elif other := next((i for i, _ in given if takes_place_of(i, image)), None):
            log.debug("%s is not used: %s was given in its place.", path, other.path.name)
        else:
            images.append(image)
            continue
        image.close()
    return images, notices


def is_same_file(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False


def takes_place_of(given: Image, other: Image) -> bool:
    """Return whether a given file is meant for the same kernel as another, whichever build it is.

    It is if the two are linked at one address, or have most of their names in common. Zero is where
    any program may be linked, and so shows nothing.
    """
    if given.build_id and given.build_id == other.build_id:
        return True
    if not (given.is_linked and given.code_ranges and other.code_ranges):
        return False
    start = given.code_ranges[0].start
    if start and start == other.code_ranges[0].start and not given.is_movable:
        return True
    starts = other.symbols.starts
    some = [other.symbols.at(at) for at in starts[:: len(starts) // _NAMES_COMPARED + 1]]
    return 2 * sum(bool(each and given.symbols.namesakes(each)) for each in some) > len(some)
