"""Naming a perfcore file. It has no code bytes, so a file is checked by where its calls are."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from guestprof.arch.disassembly import cpu_of_file
from guestprof.binary.image import Image, is_elf
from guestprof.decisions import DecisionLog
from guestprof.errors import GuestprofError
from guestprof.locate.given import GivenFile
from guestprof.machine import PAGE
from guestprof.notices import Notice
from guestprof.profile.model import KERNEL, UNKNOWN, Location, Mapping, Profile
from guestprof.symbolize.names import Namer

_LIBRARY_FOLDERS = ("usr/lib", "usr/local/lib")
_KERNEL_FILES = ("boot/Kernel", "boot/Kernel.debug")
_BASE_WITHOUT_KASLR = 0x20_0020_0000
# A chain of frame pointers gives some stray words, so fewer return addresses prove nothing.
_ENOUGH_RETURNS = 8
_MOST_CHECKED, _MOST_BIASES, _MOST_LINKS = 48, 8192, 8
_MOST_LISTED = 3
# A searched-for bias has to put this share of the return addresses after calls.
_SHARE_AFTER_CALLS = 0.8

_logger = logging.getLogger(__name__)


def named_perfcore(profile: Profile, files: Sequence[GivenFile], sysroot: Path | None) -> Profile:
    """Return a profile from a perfcore file with its addresses named, and notices of what is not.

    A given file stands for the program or library of its name, and any other for the kernel.
    """
    with ExitStack() as opened:
        naming = _Naming(profile, files, sysroot, opened)
        groups = defaultdict[int, list[int]](list)
        for index, location in enumerate(profile.locations):
            if location.mapping is not None and location.address:
                groups[location.mapping].append(index)
        for number, indexes in groups.items():
            naming.name(number, indexes)
        return naming.result()


class _Naming:
    """Names a profile mapping by mapping. `opened` closes the files that come from the sysroot."""

    def __init__(
        self, profile: Profile, files: Sequence[GivenFile], sysroot: Path | None, opened: ExitStack
    ) -> None:
        self._profile, self._files, self._sysroot, self._opened = profile, files, sysroot, opened
        self._locations, self._mappings = list(profile.locations), list(profile.mappings)
        self._found: dict[Path, GivenFile | None] = {}
        self._namers: dict[Image, Namer] = {}
        self._missing: list[str] = []
        self._notices: list[Notice] = []
        self._log = DecisionLog(__name__)

    def name(self, number: int, indexes: list[int]) -> None:
        """Name the locations with these indexes, which all lie in the mapping `number`."""
        path, _, base = self._mappings[number]
        locations = [self._locations[index] for index in indexes]
        placed = self._kernel(locations) if path == KERNEL else self._object(path, base, locations)
        if not placed:
            return
        image, bias = placed
        self._mappings[number] = Mapping(str(image.path), image.build_id, bias)
        if image not in self._namers:
            self._namers[image] = Namer(image)
        for index, location in zip(indexes, locations, strict=True):
            frames = self._namers[image].frames(location.address - location.is_return - bias)
            if frames[-1].function != UNKNOWN:
                self._locations[index] = location._replace(frames=frames)

    def result(self) -> Profile:
        """Return the profile with the names and the notices that have been gathered."""
        notices = list(dict.fromkeys(self._notices))
        if missing := list(dict.fromkeys(self._missing)):
            listed = ", ".join(missing[:_MOST_LISTED])
            if len(missing) > _MOST_LISTED:
                listed += f" and {len(missing) - _MOST_LISTED} more"
            notices.append(
                Notice(
                    "perfcore-files-missing",
                    f"There are no names for {listed}.",
                    "Give each with --elf, or the guest's files (Build/ARCH/Root) with --sysroot.",
                )
            )
        about = self._profile.recording
        return replace(
            self._profile,
            locations=self._locations,
            mappings=self._mappings,
            recording=replace(about, notices=[*about.notices, *notices]),
        )

    def _object(self, path: str, base: int, locations: list[Location]) -> tuple[Image, int] | None:
        """Return the file and the bias for a program or library that the guest loaded at `base`."""
        name = path.rpartition("/")[2]
        places = [path] if "/" in path else [f"{folder}/{name}" for folder in _LIBRARY_FOLDERS]
        named = (each for each in self._files if _is_called(each.image, name))
        if not (given := next(named, None) or next(self._in_sysroot(places), None)):
            self._note_missing(name, places)
            return None
        bias = given.bias
        if bias is None:
            bias = base if given.image.is_movable else 0
        return self._checked(given, bias, locations)

    def _kernel(self, locations: list[Location]) -> tuple[Image, int] | None:
        """Return the kernel's file and its bias, which the profile does not state."""
        names = {each.path.rpartition("/")[2] for each in self._profile.mappings}
        others = [f for f in self._files if not any(_is_called(f.image, name) for name in names)]
        called_so = [each for each in others if each.image.path.name.lower().startswith("kernel")]
        tried = called_so or [*others, *self._in_sysroot(_KERNEL_FILES)]
        for given in tried:
            bias = given.bias
            if bias is None:
                bias = _searched_bias(given.image, locations)
            if bias is None:
                bias = _usual_bias(given.image, locations, is_surely_it=len(tried) == 1)
            if bias is not None:
                return self._checked(given, bias, locations)
        if not tried:
            self._note_missing("the kernel", _KERNEL_FILES)
            return None
        name = tried[-1].image.path.name
        self._notices.append(
            Notice(
                "perfcore-kernel-base-unknown",
                f"The kernel's base is not in the profile, and its calls do not show where {name} "
                "ran, so that names nothing.",
                f"If it is the right build, give --elf {name}@BASE.",
            )
        )
        return None

    def _note_missing(self, name: str, places: Sequence[str]) -> None:
        self._missing.append(name)
        if self._sysroot:
            where = f"the sysroot has no usable ELF file at {' or '.join(places)}"
        else:
            where = "there is no sysroot"
        self._log.debug("There is no file for %s: none that was given is it, and %s.", name, where)

    def _checked(
        self, given: GivenFile, bias: int, locations: list[Location]
    ) -> tuple[Image, int] | None:
        """Return the file and the bias, unless enough return addresses show them to be wrong."""
        image, returns = given.image, _returns(locations)
        name = image.path.name
        if not image.code:
            self._log.debug("Accepted bias %#x for %s unchecked, as it has no code.", bias, name)
            return image, bias
        following = _following_calls(image, bias, returns)
        fits = 2 * following >= len(returns)
        is_refused = not fits and given.bias is None and len(returns) >= _ENOUGH_RETURNS
        self._log.debug(
            "%s bias %#x for %s: %d of %d return addresses were seen to follow its calls.",
            "Refused" if is_refused else "Accepted",
            bias,
            name,
            following,
            len(returns),
            key=(image, fits, is_refused),
        )
        if not fits:
            outcome = "it names nothing" if is_refused else "its names may be wrong"
            self._notices.append(
                Notice(
                    "perfcore-file-refused" if is_refused else "perfcore-file-doubtful",
                    f"The return addresses in {name} do not follow its calls, so {outcome}.",
                    "Give the build that the guest ran.",
                )
            )
        return None if is_refused else (image, bias)

    def _in_sysroot(self, places: Sequence[str]) -> Iterator[GivenFile]:
        """Yield the first of these files of the guest that can be opened, if any can."""
        paths = [_inside(self._sysroot, place) for place in places] if self._sysroot else []
        for path in filter(None, paths):
            if path not in self._found:
                self._found[path] = None
                try:
                    image = self._opened.enter_context(closing(Image(path, _debug_half(path))))
                    self._found[path] = GivenFile(image, None)
                except GuestprofError as error:
                    self._notices.append(Notice("perfcore-file-unusable", error.cause))
            if given := self._found[path]:
                yield given
                return


def _is_called(image: Image, name: str) -> bool:
    return name in (image.path.name, image.path.name.removesuffix(".debug"))


def _debug_half(path: Path) -> list[Path]:
    """Return FILE.debug beside a file in a list, which is empty if there is none."""
    return list(filter(is_elf, [path.with_name(f"{path.name}.debug")]))


def _inside(root: Path, place: str) -> Path | None:
    """Return the guest's ELF file at `place`. Links and `..` are followed only within `root`."""
    for _ in range(_MOST_LINKS):
        place = os.path.normpath(f"/{place}").lstrip("/")
        try:
            if not (path := root / place).is_symlink():
                return path if path.is_file() and is_elf(path) else None
            place = os.path.join(os.path.dirname(place), os.readlink(path))
        except (OSError, ValueError):
            break
    return None


def _returns(locations: Collection[Location]) -> list[int]:
    """Return some return addresses from all over a file, since an edit moves only what follows."""
    addresses = sorted({each.address for each in locations if each.is_return})
    return addresses[:: len(addresses) // _MOST_CHECKED + 1]


def _following_calls(image: Image, bias: int, returns: Sequence[int]) -> int:
    """Count the return addresses that follow a call at a bias, and give up early if few do.

    If the file's code cannot be decoded, they all count.
    """
    cpu = cpu_of_file(image.machine, image.bits)
    if not (isa := cpu and cpu.instruction_set(image.bits)):
        return len(returns)
    count = 0
    for checked, address in enumerate(each - bias for each in returns):
        if checked >= _ENOUGH_RETURNS and count < checked // 4:
            break
        for start, code in image.code_in(address - isa.longest_call, address)[-1:]:
            targets = isa.calls_ending_at(code, address) if start + len(code) == address else []
            count += any(target is None or image.holds(target) for target in targets)
    return count


def _searched_bias(image: Image, locations: list[Location]) -> int | None:
    """Return the bias at which the kernel's return addresses follow calls, if one stands out.

    KASLR moves a kernel by whole pages.
    """
    returns = _returns(locations)
    if not (image.code and image.is_movable and len(returns) > 1):
        return None
    middle = sorted(each.address for each in locations)[len(locations) // 2]
    low, high = (middle - image.code[-1].end + PAGE) & -PAGE, middle - image.code[0].start
    biases = range(low, high + 1, PAGE)[:_MOST_BIASES]
    scores = Counter({bias: _following_calls(image, bias, returns) for bias in biases})
    (bias, best), (_, second), *_ = [*scores.most_common(2), (0, 0), (0, 0)]
    stands_out = best >= max(_SHARE_AFTER_CALLS * len(returns), 2 * second + 2)
    _logger.debug(
        "Tried %d biases for %s as the kernel. At the best, %#x, %d of %d return addresses follow "
        "calls, and at the next best %d do, which %s.",
        len(biases),
        image.path.name,
        bias,
        best,
        len(returns),
        second,
        "settles it" if stands_out else "settles nothing",
    )
    return bias if stands_out else None


def _usual_bias(image: Image, locations: list[Location], *, is_surely_it: bool) -> int | None:
    """Return the kernel's bias without KASLR, if most of the addresses then lie in the file.

    Any movable file might cover them, so such a file has to be surely the kernel.
    """
    name, bias = image.path.name, _BASE_WITHOUT_KASLR if image.is_movable else 0
    if image.is_movable and not is_surely_it:
        _logger.debug("%s is not taken for the kernel, as other files might be that too.", name)
        return None
    inside = sum(image.holds(each.address - each.is_return - bias) for each in locations)
    _logger.debug(
        "At the bias without KASLR, %#x, %s holds %d of the kernel's %d addresses, and needs most.",
        bias,
        name,
        inside,
        len(locations),
    )
    return bias if 2 * inside > len(locations) else None
