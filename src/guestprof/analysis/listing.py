"""A function's instructions with their weights, from the files that a profile was named from."""

import logging
import math
import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from guestprof.analysis.places import Site
from guestprof.arch.disassembly import disassemble
from guestprof.binary.image import Image
from guestprof.binary.symbols import Symbol
from guestprof.errors import GuestprofError
from guestprof.notices import Notice, Notify
from guestprof.profile.model import Frame, Profile
from guestprof.symbolize.demangle import demangle
from guestprof.symbolize.names import Namer

_logger = logging.getLogger(__name__)

# An assembly label runs up to the next one, which may be a long way. This is in bytes.
_LONGEST_FUNCTION = 1 << 17
# The field st_value of an Elf32_Sym.
_SYMBOL_VALUE_32 = struct.Struct("<4xI8x")
# A guest may patch its code, so only this share of the recorded bytes must equal the file's.
_LEAST_SHARE_EQUAL = 0.9


class ListedInstruction(NamedTuple):
    """One instruction, with the weight of the samples in it and in what it called."""

    # The address in its file, which is the address that it ran at less the file's bias.
    address: int
    text: str
    # Innermost first.
    frames: tuple[Frame, ...]
    own: int
    total: int


class Listing(NamedTuple):
    """A function's instructions in one symbol. Where it was inlined, they need not be adjacent."""

    # The symbol and its file, as in `memcpy in vmlinux`.
    title: str
    instructions: list[ListedInstruction]


class Lister:
    """Lists functions' instructions from a profile's files, each of which it opens only once.

    A file that is gone or has changed gives a warning and no listing.
    """

    def __init__(self, profile: Profile, notify: Notify) -> None:
        self._profile, self._notify = profile, notify
        self._namers: dict[str, Namer | None] = {}
        self._images: dict[str, Image] = {}

    def listings(
        self, functions: Collection[str], sites: Sequence[Site], most: int | None = None
    ) -> list[Listing]:
        """Return a listing for each symbol that the sites lie in, hottest first.

        It has the instructions that have a frame of one of `functions`. `most` limits how many
        symbols are listed from each file.
        """
        profile = self._profile
        by_file = defaultdict[str, list[Site]](list)
        in_16_bits = defaultdict[str, set[int]](set)
        for site in sites:
            if site.mapping is not None:
                mapping = profile.mappings[site.mapping]
                if site.address in profile.in_16_bits:
                    in_16_bits[mapping.path].add(site.address - mapping.bias)
                by_file[mapping.path].append(site._replace(address=site.address - mapping.bias))
        found: list[Listing] = []
        for path, linked_sites in by_file.items():
            if namer := self._namer(path):
                image = self._images[path]
                found += islice(
                    _listings_in(image, namer, functions, linked_sites, in_16_bits[path]), most
                )
        return sorted(found, key=lambda each: -sum(row.total for row in each.instructions))

    def _namer(self, path: str) -> Namer | None:
        if path not in self._namers:
            self._namers[path] = None
            try:
                self._images[path] = _recorded_image(self._profile, path)
                self._namers[path] = Namer(self._images[path])
            except GuestprofError as error:
                remedy = "For instructions, give the file that was recorded with --elf."
                self._notify(Notice("instructions-unavailable", error.cause, remedy))
        return self._namers[path]

    def close(self) -> None:
        for image in self._images.values():
            image.close()


def _recorded_image(profile: Profile, path: str) -> Image:
    """Open a file of the profile's, or raise GuestprofError if it is not as it was recorded."""
    if not Path(path).is_file():
        raise GuestprofError(f"{path} is not there.")
    image = Image(Path(path))
    if not image.code or not _is_unchanged(profile, path, image):
        image.close()
        reason = "has changed since the recording" if image.code else "holds no code"
        raise GuestprofError(f"{path} {reason}.")
    return image


def _is_unchanged(profile: Profile, path: str, image: Image) -> bool:
    """Return whether `image` is the file that was recorded at `path`.

    Without a build ID, its symbols and its bytes must both be as they were recorded.
    """
    mappings = {index: each for index, each in enumerate(profile.mappings) if each.path == path}
    if build_id := next(iter(mappings.values())).build_id:
        _logger.debug("%s had the build ID %s, and has %s.", path, build_id, image.build_id)
        return image.build_id == build_id
    equal = compared = 0
    for location in profile.locations:
        if location.mapping is None or location.mapping not in mappings:
            continue
        bias = mappings[location.mapping].bias
        function = location.frames[-1].function
        was_named = not function.startswith("[")
        if was_named and image.symbols.at(location.address - location.is_return - bias) is None:
            _logger.debug("%s has no symbol where %s was recorded.", path, function)
            return False
        if location.code is not None:
            recorded = profile.code[location.code]
            start = recorded.address - bias
            for at, data in image.code_in(start, start + len(recorded.data)):
                pairs = zip(data, recorded.data[at - start :], strict=False)
                equal += sum(in_file == in_guest for in_file, in_guest in pairs)
                compared += len(data)
    _logger.debug("%s has no build ID. It has %d of %d recorded bytes.", path, equal, compared)
    # In a file that is newer than the recording, any difference is more likely an edit.
    is_newer = image.path.stat().st_mtime > (profile.recording.start_time or math.inf) + 1
    return equal >= (1 if is_newer else _LEAST_SHARE_EQUAL) * compared


def _listings_in(
    image: Image, namer: Namer, functions: Collection[str], sites: list[Site], in_16_bits: set[int]
) -> Iterator[Listing]:
    """Yield a listing for each of the file's symbols that has sites, the hottest first.

    The sites have link addresses.
    """
    by_symbol = defaultdict[Symbol, list[Site]](list)
    for site in sites:
        if symbol := image.symbols.at(site.address):
            by_symbol[symbol].append(site)
    with_mode_bit = _functions_with_mode_bit(image)
    for symbol, inside in sorted(
        by_symbol.items(), key=lambda e: -sum(site.total for site in e[1])
    ):
        end = min(symbol.end, symbol.start + _LONGEST_FUNCTION)
        has_mode_bit = symbol.start in with_mode_bit
        bits = 16 if any(site.address in in_16_bits for site in inside) else image.bits
        instructions = [
            instruction
            for start, code in image.code_in(symbol.start, end)
            for instruction in disassemble(image.machine, bits, has_mode_bit, code, start)
        ]
        starts = [each.address for each in instructions]
        sites_by_index = defaultdict[int, list[Site]](list)
        for site in inside:
            if site.address < end:
                sites_by_index[bisect_right(starts, site.address) - 1].append(site)
        rows = []
        for index, instruction in enumerate(instructions):
            frames, here = namer.frames(instruction.address), sites_by_index.get(index, [])
            if here or any(frame.function in functions for frame in frames):
                rows.append(
                    ListedInstruction(
                        address=instruction.address,
                        text=instruction.text + _named_target(image, instruction.target, symbol),
                        frames=frames,
                        own=sum(site.own for site in here),
                        total=sum(site.total for site in here),
                    )
                )
        if rows:
            yield Listing(f"{demangle(symbol.name)} in {image.path.name}", rows)


def _functions_with_mode_bit(image: Image) -> set[int]:
    """Return the starts of the functions whose symbols ask for the CPU's other instruction set."""
    if not (image.has_mode_bit and (section := image.section(".symtab"))):
        return set()
    _, table = section
    whole_entries = table[: len(table) - len(table) % _SYMBOL_VALUE_32.size]
    return {value - 1 for (value,) in _SYMBOL_VALUE_32.iter_unpack(whole_entries) if value & 1}


def _named_target(image: Image, target: int | None, inside: Symbol) -> str:
    """Return ` <name+offset>` for a call or jump that leaves the symbol, and otherwise nothing."""
    if target is None or not (symbol := image.symbols.at(target)) or symbol == inside:
        return ""
    name, offset = demangle(symbol.name), target - symbol.start
    return f" <{name}+{offset:#x}>" if offset else f" <{name}>"
