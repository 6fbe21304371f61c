"""A function's instructions, from the files that a profile was named from."""

import math
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from guestprof.analysis.places import Site
from guestprof.arch.disassembly import disassemble
from guestprof.binary.image import Image
from guestprof.binary.symbols import Symbol
from guestprof.errors import GuestprofError
from guestprof.profile.model import Frame, Profile
from guestprof.symbolize.demangle import demangle
from guestprof.symbolize.names import Namer

# An assembly label runs up to the next one, which may be a long way.
_LONGEST_FUNCTION = 1 << 17
_SYMBOL_32 = struct.Struct("<4xI8x")
_SHARE_ALIKE = 0.9


class ListedInstruction(NamedTuple):
    # In its file. Without one, as it ran.
    address: int
    text: str
    # Innermost first.
    frames: tuple[Frame, ...]
    own: int
    total: int


class Listing(NamedTuple):
    """A function's instructions in one place. Where it was inlined, they need not be adjacent."""

    title: str
    instructions: list[ListedInstruction]


def listings(
    profile: Profile,
    functions: Collection[str],
    sites: Sequence[Site],
    warn: Callable[[str], None],
) -> list[Listing]:
    """One for each symbol that the sites lie in, hottest first. `functions` names their frames."""
    by_file = defaultdict[str, list[Site]](list)
    for site in sites:
        if site.mapping is not None:
            path, _, bias = profile.mappings[site.mapping]
            by_file[path].append(site._replace(address=site.address - bias))
    found: list[Listing] = []
    for path, inside in by_file.items():
        try:
            with closing(_recorded_image(profile, path)) as image:
                found += _listings_in(image, functions, inside)
        except GuestprofError as error:
            warn(f"{error.cause} For instructions, give the file that was recorded with --elf.")
    return sorted(found, key=lambda each: -sum(row.total for row in each.instructions))


def _recorded_image(profile: Profile, path: str) -> Image:
    if not Path(path).is_file():
        raise GuestprofError(f"{path} is not there.")
    image = Image(Path(path))
    if not image.code or not _is_unchanged(profile, path, image):
        image.close()
        reason = "has changed since the recording" if image.code else "holds no code"
        raise GuestprofError(f"{path} {reason}.")
    return image


def _is_unchanged(profile: Profile, path: str, image: Image) -> bool:
    """Without a build ID, its symbols and its bytes must both be as they were recorded."""
    mappings = {index: each for index, each in enumerate(profile.mappings) if each.path == path}
    if build_id := next(iter(mappings.values())).build_id:
        return image.build_id == build_id
    alike = compared = 0
    for address, is_return, mapping, code, frames in profile.locations:
        if mapping is None or mapping not in mappings:
            continue
        bias = mappings[mapping].bias
        symbol = image.symbols.at(address - is_return - bias)
        if not frames[-1].function.startswith("[") and symbol is None:
            return False
        if code is not None:
            start, recorded = profile.code[code].address - bias, profile.code[code].data
            for at, data in image.code_in(start, start + len(recorded)):
                alike += sum(a == b for a, b in zip(data, recorded[at - start :], strict=False))
                compared += len(data)
    # A guest may patch its code, but in a newer file any difference is more likely an edit.
    is_newer = image.path.stat().st_mtime > (profile.recording.start_time or math.inf) + 1
    return alike >= (1 if is_newer else _SHARE_ALIKE) * compared


def _listings_in(image: Image, functions: Collection[str], sites: list[Site]) -> Iterator[Listing]:
    by_symbol = defaultdict[Symbol, list[Site]](list)
    for site in sites:
        if symbol := image.symbols.at(site.address):
            by_symbol[symbol].append(site)
    namer, switched = Namer(image), _with_mode_bit(image)
    for symbol, inside in by_symbol.items():
        end = min(symbol.end, symbol.start + _LONGEST_FUNCTION)
        spelled = [
            each
            for start, code in image.code_in(symbol.start, end)
            for each in disassemble(
                image.machine, image.bits, symbol.start in switched, code, start
            )
        ]
        starts, weights = [each.address for each in spelled], defaultdict[int, list[Site]](list)
        for site in inside:
            if site.address < end:
                weights[bisect_right(starts, site.address) - 1].append(site)
        rows = []
        for index, (address, _, text, target) in enumerate(spelled):
            frames, here = namer.frames(address), weights.get(index, [])
            if here or any(frame.function in functions for frame in frames):
                own, total = sum(each.own for each in here), sum(each.total for each in here)
                text += _named_target(image, target, symbol)
                rows.append(ListedInstruction(address, text, frames, own, total))
        if rows:
            yield Listing(f"{demangle(symbol.name)} in {image.path.name}", rows)


def _with_mode_bit(image: Image) -> set[int]:
    """The functions whose symbols ask for the CPU's other instruction set."""
    if not (image.has_mode_bit and (section := image.section(".symtab"))):
        return set()
    table = section[1][: len(section[1]) // _SYMBOL_32.size * _SYMBOL_32.size]
    return {value - 1 for (value,) in _SYMBOL_32.iter_unpack(table) if value & 1}


def _named_target(image: Image, target: int | None, inside: Symbol) -> str:
    if target is None or not (symbol := image.symbols.at(target)) or symbol == inside:
        return ""
    offset = target - symbol.start
    return f" <{demangle(symbol.name)}{f'+{offset:#x}' * bool(offset)}>"
