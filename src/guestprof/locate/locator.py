"""Which file each piece of the guest's code comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.binary.image import Image
from guestprof.binary.symbols import Symbol
from guestprof.locate import matching
from guestprof.locate.matching import Verdict
from guestprof.machine import CODE_WINDOW, PAGE, Read

_SEARCHES_PER_PAGE = 3


class Given(NamedTuple):
    """A file from the user, who may also have said where it runs."""

    image: Image
    bias: int | None = None


@dataclass(eq=False)
class Placement:
    """A file at a bias: all of it, or one page that is mapped a second time."""

    image: Image
    bias: int
    page: int | None = None
    # Its build ID matched, or the user gave the bias, so functions need no check of their own.
    is_certain: bool = False
    checked: dict[int, bool] = field(default_factory=dict)

    def covers(self, address: int) -> bool:
        in_page = self.page is None or address & -PAGE == self.page
        return in_page and self.image.piece_at(address - self.bias) is not None


class Found(NamedTuple):
    placement: Placement
    symbol: Symbol | None


class Locator:
    """Code is known by its bytes, never by its address alone."""

    def __init__(
        self, files: Sequence[Given], read: Read, on_placed: Callable[[Placement], None]
    ) -> None:
        self.images = [given.image for given in files]
        self._to_find = [given.image for given in files if given.bias is None]
        self._read = read
        self._on_placed = on_placed
        # The latest comes first, as after a reboot.
        self.placements = [
            Placement(image, bias, None, True) for image, bias in files if bias is not None
        ]
        self._forced = set(self.placements)
        self._confirmed: set[Placement] = set()
        self._searches: dict[int, int] = {}
        self._stale: set[Image] = set()
        self._changed_functions: dict[Image, set[str]] = {}
        # Goes up whenever an earlier answer may have become wrong.
        self.version = 0

    def identify(self, address: int, window: bytes, search: bool = True) -> Found | None:
        """For code that has been seen: `window` is the aligned piece of it that holds `address`."""
        start = address & -CODE_WINDOW
        covering = [each for each in self.placements if each.covers(address)]
        for placement in covering:
            if (
                window
                and matching.likeness(placement.image, start - placement.bias, window)
                < matching.ALIKE
            ):
                continue
            self._confirmed.add(placement)
            self._prefer(placement, covering)
            return self._find_in(placement, address)
        # Tiny functions and trampolines can be patched past recognition.
        for placement in covering:
            if placement in self._forced or (
                placement.is_certain and self._is_still_there(placement)
            ):
                return self._find_in(placement, address)
        return self._search(address, window) if search and window else None

    def find(self, address: int) -> Found | None:
        """For a return address or a call's target, whose bytes came with no sample."""
        placement = next((each for each in self.placements if each.covers(address)), None)
        return self._find_in(placement, address) if placement else None

    def _prefer(self, placement: Placement, covering: list[Placement]) -> None:
        if placement is not covering[0]:
            self.placements.remove(placement)
            self.placements.insert(0, placement)
            self.version += 1

    def _is_still_there(self, placement: Placement) -> bool:
        note = placement.image.loaded_note
        return (
            note is not None
            and self._read(note.start + placement.bias, len(note.data)) == note.data
        )

    def _find_in(self, placement: Placement, address: int) -> Found | None:
        symbol = placement.image.symbols.at(address - placement.bias)
        if symbol is None or placement.is_certain:
            return Found(placement, symbol)
        page = address & -PAGE
        start = max(symbol.start + placement.bias, page)
        if start not in placement.checked:
            live = self._read(start, min(symbol.end + placement.bias, page + PAGE) - start)
            # With the guest gone, the rest of the file has to vouch for it.
            is_same = (
                matching.function_matches(placement.image, start - placement.bias, live)
                if live
                else placement.image not in self._changed_functions
            )
            placement.checked[start] = is_same
            if not is_same:
                self._changed_functions.setdefault(placement.image, set()).add(symbol.name)
        return Found(placement, symbol) if placement.checked[start] else None

    def forget_page(self, page: int) -> None:
        """Other code is there now, so it is worth another search."""
        self._searches.pop(page, None)

    def _search(self, address: int, window: bytes) -> Found | None:
        page = address & -PAGE
        if self._searches.get(page, 0) >= _SEARCHES_PER_PAGE:
            return None
        self._searches[page] = self._searches.get(page, 0) + 1
        for image in self._to_find:
            for bias in matching.candidate_biases(image, address & -CODE_WINDOW, window):
                placement = self._try(image, bias, address, window)
                if placement and placement.covers(address):
                    self.placements.insert(0, placement)
                    self._confirmed.add(placement)
                    self.version += 1
                    self._on_placed(placement)
                    return self._find_in(placement, address)
        return None

    def _try(self, image: Image, bias: int, address: int, window: bytes) -> Placement | None:
        verdict = matching.compare_whole(image, bias, self._read)
        if verdict in (Verdict.SAME_BUILD, Verdict.ALIKE):
            return Placement(image, bias, None, verdict is Verdict.SAME_BUILD)
        if verdict is Verdict.OTHER_BUILD:
            self._stale.add(image)
        if image in self._stale:
            return None
        page = address & -PAGE
        if live := self._read(page, PAGE):
            return (
                Placement(image, bias, page)
                if matching.page_matches(image, bias, page, live)
                else None
            )
        # The guest has gone, and the sample's own bytes are all that there is to go by.
        equal, compared = matching.agreement(image, (address & -CODE_WINDOW) - bias, window)
        is_exact = verdict is Verdict.UNSEEN and bias % PAGE == 0 and equal == compared >= 32
        return Placement(image, bias) if is_exact else None

    def is_linked_at(self, address: int) -> bool:
        return any(image.piece_at(address) for image in self.images)

    def warnings(self, saw_unknown_code: bool) -> list[str]:
        """About files that do not describe the guest."""
        rebuild = "Give the file that this guest was built from."
        found = []
        for image in self.images:
            placements = [each for each in self.placements if each.image is image]
            if changed := sorted(self._changed_functions.get(image, ())):
                found.append(
                    f"{image.path.name} does not match the guest's code in {len(changed)} sampled "
                    f"function(s), such as {changed[0]}; they are shown as [unknown]. {rebuild}"
                )
            elif any(each in self._forced and each not in self._confirmed for each in placements):
                found.append(
                    f"{image.path.name} does not match the guest's code at the bias that you gave, "
                    "so its names may be wrong. Leave out @BIAS to have it found."
                )
            elif any(each.page is None for each in placements):
                continue
            elif image in self._stale:
                found.append(
                    f"{image.path.name} does not match the guest: its build ID differs, so none of "
                    f"its names are used. {rebuild}"
                )
            elif saw_unknown_code:
                found.append(
                    f"{image.path.name} does not match the code that was sampled, which is shown "
                    f"as [unknown]. {rebuild}"
                )
        return found
