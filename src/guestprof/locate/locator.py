"""Which file each piece of the guest's code comes from."""

from collections.abc import Callable, Collection, Sequence

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image, Piece
from guestprof.locate import match_calls, matching
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import GivenFile
from guestprof.locate.matching import Verdict
from guestprof.locate.mismatches import REBUILD, SURE_OF_BIAS
from guestprof.locate.modules import module_section
from guestprof.locate.placement import LocatedAddress, Placement
from guestprof.machine import CODE_WINDOW, PAGE, Read
from guestprof.notices import (
    BUILD_ID_DIFFERS,
    FILE_MISMATCH,
    SYMBOLS_MISMATCH,
    Notice,
)

_SEARCHES_PER_PAGE = 3
_CALLS_WANTED = 16


class Locator:
    """Code is known by its bytes, never by its address alone."""

    def __init__(
        self,
        files: Sequence[GivenFile],
        read: Read,
        on_placed: Callable[[Placement], None],
        catalog: Catalog | None = None,
    ) -> None:
        self.images = [given.image for given in files]
        self._to_find = [image for image, bias in files if bias is None and image.is_linked]
        has_more = catalog and (catalog.has_sysroot or not all(i.is_linked for i in self.images))
        self._catalog = catalog if has_more else None
        self._read = read
        self._on_placed = on_placed
        # The latest comes first, as after a reboot, but files with no code come last.
        self.placements = [
            Placement(image, bias, None, True) for image, bias in files if bias is not None
        ]
        self.placements.sort(key=lambda each: not each.image.code)
        self._forced = set(self.placements)
        self._confirmed: set[Placement] = set()
        self._searches: dict[int, int] = {}
        self._stale: set[Image] = set()
        self._changed_functions: dict[Image, set[str]] = {}
        self._surveys: dict[tuple[Image, int, range | None], match_calls.Landings] = {}
        self._witnessed: set[Image] = set()
        # Goes up whenever an earlier answer may have become wrong.
        self.version = 0

    def identify(
        self, address: int, window: bytes, search: bool = True, isa: InstructionSet | None = None
    ) -> LocatedAddress | None:
        """For code that has been seen: `window` is the aligned piece of it that holds `address`.

        Without `isa`, a file that has no code is found by its build ID alone.
        """
        start = address & -CODE_WINDOW
        covering = [each for each in self.placements if each.image.code and each.covers(address)]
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
        # A kernel's tiny functions and trampolines can be patched past recognition.
        for placement in covering if search else ():
            if placement in self._forced or (
                placement.is_certain and self._is_still_there(placement)
            ):
                return self._find_in(placement, address)
        may_search = search and bool(window) and self._take_search(address & -PAGE)
        if may_search and (placement_found := self._search(address, window)):
            return self._find_in(placement_found, address)
        without_code = self._placed_without_code(address, isa) or (
            may_search and self._search_without_code(address, window, isa)
        )
        return self._find_in(without_code, address) if without_code else None

    def find(self, address: int) -> LocatedAddress | None:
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

    def _find_in(self, placement: Placement, address: int) -> LocatedAddress | None:
        image, bias, isa = placement.image, placement.bias, placement.isa
        if module := image.module_at(address - bias):
            # A list from another boot is right about the kernel at some bias, but not its modules.
            is_there = self._survey(isa, image, bias, module).prove() if isa else bias == 0
            if not is_there:
                return None
        symbol = image.symbols.at(address - bias)
        if symbol is None or placement.is_certain:
            return LocatedAddress(placement, symbol)
        page = address & -PAGE
        start = max(symbol.start + placement.bias, page)
        if start not in placement.checked:
            live = self._read(start, min(symbol.end + placement.bias, page + PAGE) - start)
            # With the guest gone, the rest of the file has to vouch for it.
            is_same = (
                _is_function(placement, start, live)
                if live
                else placement.image not in self._changed_functions
            )
            placement.checked[start] = is_same
            if not is_same:
                self._changed_functions.setdefault(placement.image, set()).add(symbol.name)
        return LocatedAddress(placement, symbol) if placement.checked[start] else None

    def forget_page(self, page: int) -> None:
        """Other code is there now, so it is worth another search."""
        self._searches.pop(page, None)

    def _take_search(self, page: int) -> bool:
        self._searches[page] = self._searches.get(page, 0) + 1
        return self._searches[page] <= _SEARCHES_PER_PAGE

    def _search(self, address: int, window: bytes) -> Placement | None:
        for image in (each for each in self._to_find if each.code):
            for bias in matching.candidate_biases(image, address & -CODE_WINDOW, window):
                placement = self._try(image, bias, address, window)
                if placement and placement.covers(address):
                    return self._place(placement)
        return self._search_catalog(self._catalog, address, window) if self._catalog else None

    def _search_catalog(self, catalog: Catalog, address: int, window: bytes) -> Placement | None:
        start = address & -PAGE
        suggestions = [
            (image, start - at)
            for listing, at in catalog.suggest(self._read(start, PAGE))
            if not (listing.is_linked and (catalog.is_given(listing) or listing.is_library))
            if (not listing.is_linked or (start - at) % PAGE == 0)
            and (image := catalog.image(listing))
        ]
        modules = (each for each in suggestions if not each[0].is_linked)
        if section := module_section(modules, address, self._read):
            return self._place(Placement(section.image, section.bias, section=section.addresses))
        for image, bias in sorted(suggestions, key=lambda each: not each[0].has_lines):
            # A stripped kernel would hide a list of symbols that was given for it.
            is_kernel = image.is_linked and image.symbols and image.holds(address - bias)
            if is_kernel and (placement := self._try(image, bias, address, window)):
                return self._place(placement)
        return None

    def _place(self, placement: Placement) -> Placement:
        if placement.image not in self.images:
            self.images.append(placement.image)
        self.placements.insert(0, placement)
        self.placements.sort(key=lambda each: not each.image.code)
        self._confirmed.add(placement)
        self.version += 1
        self._on_placed(placement)
        return placement

    def _placed_without_code(self, address: int, isa: InstructionSet | None) -> Placement | None:
        for placement in [each for each in self.placements if not each.image.code]:
            if not placement.covers(address):
                continue
            if placement in self._forced:
                if placement not in self._confirmed:
                    self._check_forced(placement, isa)
                return placement
            assert placement.witness
            live = self._read(placement.witness.start, len(placement.witness.data))
            same = sum(a == b for a, b in zip(live, placement.witness.data, strict=False))
            if same >= matching.ALIKE * len(live):
                return placement
            # Other code is there now, as after a reboot.
            self.placements.remove(placement)
            self._surveys.clear()
            self._searches.clear()
            self.version += 1
        return None

    def _check_forced(self, placement: Placement, isa: InstructionSet | None) -> None:
        image, bias = placement.image, placement.bias
        verdict = matching.compare_build_ids(image, bias, self._read)
        if verdict is None and isa:
            calls = self._survey(isa, image, bias)
            verdict = Verdict.ALIKE if calls.hits and not calls.contradict else None
        if verdict in (Verdict.SAME_BUILD, Verdict.ALIKE):
            self._confirmed.add(placement)

    def _survey(
        self, isa: InstructionSet, image: Image, bias: int, module: range | None = None
    ) -> match_calls.Landings:
        """It is slow, so it is repeated only while it sees no calls into the file's own code."""
        known = self._surveys.get(key := (image, bias, module))
        if known is None or not (module or any(known)):
            known = self._surveys[key] = match_calls.survey(isa, image, bias, self._read, module)
        return known

    def _search_without_code(
        self, address: int, window: bytes, isa: InstructionSet | None
    ) -> Placement | None:
        placed = {each.image for each in self.placements}
        images = [each for each in self._to_find if not each.code]
        # Decoding is slow, and most code outside a file that is placed is a module's.
        if self._searches.get(address & -PAGE, 0) > 1:
            images = [each for each in images if each not in placed]
        targets = self._calls_near(isa, address) if isa and images else set()
        for image in images:
            for bias in match_calls.likely_biases(image, targets):
                if not image.holds(address - bias):
                    continue
                verdict = matching.compare_build_ids(image, bias, self._read)
                if verdict is Verdict.OTHER_BUILD:
                    self._stale.add(image)
                elif verdict or (
                    isa
                    and not match_calls.landings(image, bias, targets).is_chance
                    and self._survey(isa, image, bias).prove(was_searched_for=bias != 0)
                ):
                    witness = Piece(address & -CODE_WINDOW, window)
                    self._witnessed.add(image)
                    return self._place(
                        Placement(image, bias, None, bool(verdict), {}, isa, witness)
                    )
        return None

    def _calls_near(self, isa: InstructionSet, address: int) -> set[int]:
        targets: set[int] = set()
        for distance in (0, PAGE, -PAGE):
            page = (address & -PAGE) + distance
            if len(targets) < _CALLS_WANTED:
                targets |= match_calls.call_targets(isa, page, self._read(page, PAGE))
        return targets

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
        return any(image.is_linked and image.holds(address) for image in self.images)

    def notices(self, saw_unknown_code: bool, programs: Collection[Image] = ()) -> list[Notice]:
        """Return a warning for each file that does not describe the guest.

        `programs` are the files that were seen in user mode, which are not judged here.
        """
        found = [notice for image in self.images for notice in image.notices]
        for image in self.images:
            if image not in programs and (notice := self._mismatch(image, saw_unknown_code)):
                found.append(notice)
        return found

    def _mismatch(self, image: Image, saw_unknown_code: bool) -> Notice | None:
        name = image.path.name
        placements = [each for each in self.placements if each.image is image]
        if changed := sorted(self._changed_functions.get(image, ())):
            text = (
                f"{name} does not match the guest's code in {len(changed)} sampled "
                f"function(s), such as {changed[0]}; they are shown as [unknown]."
            )
            return Notice(FILE_MISMATCH, text, REBUILD)
        if any(each in self._forced and each not in self._confirmed for each in placements):
            text = (
                f"{name} does not match the guest's code at the bias that you gave, "
                "so its names may be wrong."
            )
            return Notice("bias-mismatch", text, "Leave out @BIAS to have it found.")
        if image in self._witnessed or any(each.page is None for each in placements):
            return None
        if image in self._stale:
            text = (
                f"{name} does not match the guest: its build ID differs, so none of "
                "its names are used."
            )
            return Notice(BUILD_ID_DIFFERS, text, REBUILD)
        if image.code and any(each.page is None for each in self._confirmed):
            text = (
                f"{name} matches none of the code that was sampled. Either it did "
                "not run, or it is from another build."
            )
            return Notice(FILE_MISMATCH, text, REBUILD)
        if saw_unknown_code and not image.code:
            text = (
                f"{name} does not match the calls in the code that was sampled, "
                "which is shown as [unknown]."
            )
            return Notice(SYMBOLS_MISMATCH, text, SURE_OF_BIAS)
        if saw_unknown_code:
            text = f"{name} does not match the code that was sampled, which is shown as [unknown]."
            return Notice(FILE_MISMATCH, text, REBUILD)
        return None


def _is_function(placement: Placement, start: int, live: bytes) -> bool:
    image, bias = placement.image, placement.bias
    if placement.isa is None:
        return matching.function_matches(image, start - bias, live)
    calls = match_calls.landings(image, bias, match_calls.call_targets(placement.isa, start, live))
    return not calls.is_chance
