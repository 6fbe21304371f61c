"""Naming a perfcore file. It has no code bytes, so a file is checked by where its calls are."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from guestprof.arch.disassembly import cpu_of_file
from guestprof.binary.image import Image, is_elf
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


def named_perfcore(profile: Profile, files: Sequence[GivenFile], sysroot: Path | None) -> Profile:
    """A given file stands for the object of its name, and any other for the kernel."""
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
    def __init__(
        self, profile: Profile, files: Sequence[GivenFile], sysroot: Path | None, opened: ExitStack
    ) -> None:
        self._profile, self._files, self._sysroot, self._opened = profile, files, sysroot, opened
        self._locations, self._mappings = list(profile.locations), list(profile.mappings)
        self._found: dict[Path, GivenFile | None] = {}
        self._namers: dict[Image, Namer] = {}
        self._missing: list[str] = []
        self._warnings: list[str] = []

    def name(self, number: int, indexes: list[int]) -> None:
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
        if missing := list(dict.fromkeys(self._missing)):
            more = f" and {len(missing) - _MOST_LISTED} more" * (len(missing) > _MOST_LISTED)
            self._warnings.append(
                f"There are no names for {', '.join(missing[:_MOST_LISTED])}{more}. Give each "
                "with --elf, or the guest's files (Build/ARCH/Root) with --sysroot."
            )
        about = self._profile.recording
        return replace(
            self._profile,
            locations=self._locations,
            mappings=self._mappings,
            recording=replace(
                about,
                notices=[
                    *about.notices,
                    *(Notice("perfcore-names", text) for text in dict.fromkeys(self._warnings)),
                ],
            ),
        )

    def _object(self, path: str, base: int, locations: list[Location]) -> tuple[Image, int] | None:
        name = path.rpartition("/")[2]
        places = [path] if "/" in path else [f"{folder}/{name}" for folder in _LIBRARY_FOLDERS]
        named = (each for each in self._files if _is_called(each.image, name))
        if not (given := next(named, None) or next(self._in_sysroot(places), None)):
            self._missing.append(name)
            return None
        bias = base * given.image.is_movable if given.bias is None else given.bias
        return self._checked(given, bias, locations)

    def _kernel(self, locations: list[Location]) -> tuple[Image, int] | None:
        names = {each.path.rpartition("/")[2] for each in self._profile.mappings}
        others = [f for f in self._files if not any(_is_called(f.image, name) for name in names)]
        called_so = [each for each in others if each.image.path.name.lower().startswith("kernel")]
        tried = called_so or [*others, *self._in_sysroot(_KERNEL_FILES)]
        for given in tried:
            bias = given.bias
            if bias is None:
                bias = _kernel_bias(given.image, locations, is_surely_it=len(tried) == 1)
            if bias is not None:
                return self._checked(given, bias, locations)
        if tried:
            name = tried[-1].image.path.name
            self._warnings.append(
                f"The kernel's base is not in the profile, and its calls do not show where {name} "
                f"ran, so that names nothing. If it is the right build, give --elf {name}@BASE."
            )
        else:
            self._missing.append("the kernel")
        return None

    def _checked(
        self, given: GivenFile, bias: int, found: list[Location]
    ) -> tuple[Image, int] | None:
        image, returns = given.image, _returns(found)
        if not image.code or 2 * _following_calls(image, bias, returns) >= len(returns):
            return image, bias
        is_refused = given.bias is None and len(returns) >= _ENOUGH_RETURNS
        outcome = "it names nothing" if is_refused else "its names may be wrong"
        self._warnings.append(
            f"The return addresses in {image.path.name} do not follow its calls, so {outcome}. "
            "Give the build that the guest ran."
        )
        return None if is_refused else (image, bias)

    def _in_sysroot(self, places: Sequence[str]) -> Iterator[GivenFile]:
        paths = [_inside(self._sysroot, place) for place in places] if self._sysroot else []
        for path in filter(None, paths):
            if path not in self._found:
                self._found[path] = None
                try:
                    image = self._opened.enter_context(closing(Image(path, _debug_half(path))))
                    self._found[path] = GivenFile(image, None)
                except GuestprofError as error:
                    self._warnings.append(error.cause)
            if given := self._found[path]:
                yield given
                return


def _is_called(image: Image, name: str) -> bool:
    return name in (image.path.name, image.path.name.removesuffix(".debug"))


def _debug_half(path: Path) -> list[Path]:
    return list(filter(is_elf, [path.with_name(f"{path.name}.debug")]))


def _inside(root: Path, place: str) -> Path | None:
    """The guest's ELF file at `place`. Its links, and `..`, are the guest's and never lead out."""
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
    """Spread over the file, since an edit moves only the code after it."""
    addresses = sorted({each.address for each in locations if each.is_return})
    return addresses[:: len(addresses) // _MOST_CHECKED + 1]


def _following_calls(image: Image, bias: int, returns: Sequence[int]) -> int:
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


def _kernel_bias(image: Image, locations: list[Location], is_surely_it: bool) -> int | None:
    """The one at which return addresses follow calls. KASLR moves a kernel by whole pages."""
    returns, middle = _returns(locations), sorted(e.address for e in locations)[len(locations) // 2]
    if image.code and image.is_movable and len(returns) > 1:
        low, high = middle - image.code[-1].end + PAGE & -PAGE, middle - image.code[0].start
        scores = Counter(
            {
                b: _following_calls(image, b, returns)
                for b in range(low, high + 1, PAGE)[:_MOST_BIASES]
            }
        )
        (bias, best), (_, second) = [*scores.most_common(2), (0, 0), (0, 0)][:2]
        if best >= max(0.8 * len(returns), 2 * second + 2):
            return bias
    bias = _BASE_WITHOUT_KASLR * image.is_movable
    fits = sum(image.holds(each.address - each.is_return - bias) for each in locations)
    is_likely = is_surely_it or not image.is_movable
    return bias if is_likely and 2 * fits > len(locations) else None
