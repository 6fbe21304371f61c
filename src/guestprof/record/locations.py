"""Giving each address that turns up in a stack its place and its names in the recording."""

from guestprof.binary.image import Image
from guestprof.locate.placement import Placement
from guestprof.machine import CODE_WINDOW, CodeAddress
from guestprof.profile.model import UNKNOWN, USER, CodeSample, Frame, Location, Mapping
from guestprof.profile.sink import Sink
from guestprof.symbolize.names import Namer, symbol_frames

# Code is kept so that a file can be matched later. A few pieces will do beside a build ID.
_CODE_KEPT_PER_FILE = 8
_CODE_KEPT_OTHERWISE = 4096
# Under ASLR, new addresses in unknown code never stop coming.
_MOST_REMEMBERED = 1 << 17

# A file, its bias, and whether it is in user mode.
_Place = tuple[Image, int, bool]


class Locations:
    """Defines each address in the sink once, and returns the sink's number for it.

    `window` is the piece of the guest's code that holds the address, or empty if it was not read.
    """

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._known: dict[tuple[object, ...], int] = {}
        self._namers: dict[Image, Namer] = {}
        self._mappings: dict[_Place, int] = {}
        self._first_biases: dict[Image, int] = {}
        self._windows: dict[tuple[int, bytes], int] = {}
        self._windows_kept: dict[_Place | bool, int] = {}

    @property
    def programs(self) -> list[Image]:
        """The files that have been seen in user mode."""
        return list(self._first_biases)

    @property
    def images(self) -> list[Image]:
        """The files that have been asked for names."""
        return list(self._namers)

    def namer(self, image: Image) -> Namer:
        if image not in self._namers:
            self._namers[image] = Namer(image)
        return self._namers[image]

    def placed(self, at: CodeAddress, placement: Placement, window: bytes, is_user: bool) -> int:
        """Return the location of an address in a file that the locator has placed."""
        return self._in_file(at, (placement.image, placement.bias, is_user), window)

    def in_program(self, at: CodeAddress, images: list[Image], bias: int, window: bytes) -> int:
        """Return the location of an address in a program or library, which is one of `images`.

        A file is recorded at the first bias that it was seen at, whichever process runs it.
        """
        first = self._first_biases.setdefault(images[0], bias)
        if self._sink.wants_exact_addresses:
            first = bias
        moved = at._replace(address=at.address - bias + first)
        if len(images) == 1:
            return self._in_file(moved, (images[0], first, True), window)
        if (known := self._known.get(key := (moved, *images))) is None:
            self._first_biases = dict.fromkeys(images, first) | self._first_biases
            frames = _agreed([self._frames(image, at.lookup - bias) for image in images])
            known = self._add(key, Location(*moved, None, None, frames), True)
        return known

    def labelled(self, at: CodeAddress, label: str, window: bytes, is_user: bool) -> int:
        """Return the location of an address that no file has, with `label` for its name.

        Such code is told apart by its bytes, since many programs may share an address.
        """
        code = self._keep_code(at, window, is_user)
        if (known := self._known.get(key := (at, label, code))) is None:
            known = self._add(key, Location(*at, None, code, (Frame(label),)), is_user)
        return known

    def _in_file(self, at: CodeAddress, place: _Place, window: bytes) -> int:
        if (known := self._known.get(key := (at, place))) is None:
            image, bias, is_user = place
            references = self._mapping(place), self._keep_code(at, window, place)
            frames = self._frames(image, at.lookup - bias)
            known = self._add(key, Location(*at, *references, frames), is_user)
        return known

    def _add(self, key: tuple[object, ...], location: Location, is_user: bool) -> int:
        if len(self._known) >= _MOST_REMEMBERED:
            self._known.clear()
        self._known[key] = self._sink.add_location(location, is_user)
        return self._known[key]

    def _frames(self, image: Image, address: int) -> tuple[Frame, ...]:
        if self._sink.wants_lines:
            frames = self.namer(image).frames(address)
        else:
            frames = symbol_frames(image, image.symbols.at(address))
        if frames[-1].function == UNKNOWN:
            return (Frame(f"[{storable(image.path.name)}]"),)
        return frames

    def _keep_code(self, at: CodeAddress, window: bytes, owner: _Place | bool) -> int | None:
        """Store a piece of code if its owner still has room, and return its number if it has one.

        The owner of code that no file has is whether it is user mode's, so that neither privilege
        crowds the other out.
        """
        address, kept = at.lookup & -CODE_WINDOW, self._windows_kept.get(owner, 0)
        # A stripped file may be followed by a list of symbols, which is placed by the code's calls.
        has_id = isinstance(owner, tuple) and bool(owner[0].build_id and owner[0].symbols)
        has_room = kept < (_CODE_KEPT_PER_FILE if has_id else _CODE_KEPT_OTHERWISE)
        if window and has_room and (address, window) not in self._windows:
            self._windows[address, window] = self._sink.add_code(CodeSample(address, window))
            self._windows_kept[owner] = kept + 1
        return self._windows.get((address, window))

    def _mapping(self, place: _Place) -> int:
        if place not in self._mappings:
            image, bias, _ = place
            mapping = Mapping(storable(str(image.path)), image.build_id, bias)
            self._mappings[place] = self._sink.add_mapping(mapping)
        return self._mappings[place]


def storable(name: str) -> str:
    """Return a file's name with each byte that is not UTF-8 replaced, so that JSON can hold it."""
    return name.encode(errors="replace").decode()


def _agreed(answers: list[tuple[Frame, ...]]) -> tuple[Frame, ...]:
    """Return as much of an address's frames as several possible files agree on."""
    if len(set(answers)) == 1:
        return answers[0]
    names = {frames[-1].function for frames in answers}
    return (Frame(names.pop() if len(names) == 1 else USER),)
