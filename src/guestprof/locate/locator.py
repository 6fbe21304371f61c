"""Keeping track of which file each piece of a running kernel's code comes from."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image
from guestprof.binary.symbols import Symbol
from guestprof.decisions import DecisionLog
from guestprof.locate import match_calls, matching
from guestprof.locate.catalog import Catalog
from guestprof.locate.given import GivenFile
from guestprof.locate.mismatches import Evidence
from guestprof.locate.nearby import NearbyFiles
from guestprof.locate.overlays import Overlays, is_loaded
from guestprof.locate.placement import LocatedAddress, Placement
from guestprof.locate.search_bytes import ByteSearch
from guestprof.locate.search_calls import CallSearch
from guestprof.machine import CODE_WINDOW, PAGE, Read
from guestprof.notices import Notice

_SEARCHES_PER_PAGE = 3
_MOST_WINDOWS, _MOST_SETTLED = 1 << 13, 1 << 15
# A function is compared in at least so many bytes, if it has them. A few at the edge of a page may
# all be one patched operand.
_LEAST_OF_FUNCTION = 128
# The log has a few unclaimed pages from each region, so that firmware cannot crowd out the kernel.
_LOGGED_REGION, _LOGGED_PER_REGION = 1 << 20, 3


class Locator:
    """Says which placed file an address lies in, and starts a search for code that is new.

    Code is known by its bytes, never by its address alone. `read` reads the guest's memory, and
    `on_placed` hears of each placement that a search finds. `booted` are those of the files that
    the user did not give, and `nearby` is searched for code that none of the files names.
    """

    def __init__(
        self,
        files: Sequence[GivenFile],
        read: Read,
        on_placed: Callable[[Placement], None],
        catalog: Catalog | None = None,
        *,
        booted: Collection[Image] = (),
        nearby: NearbyFiles | None = None,
    ) -> None:
        self.images = [given.image for given in files]
        self._read, self._on_placed, self._nearby = read, on_placed, nearby
        self._given = [image for image in self.images if image not in booted]
        self._had_names = any(image.symbols for image in self.images)
        # The latest comes first, as after a reboot, but files with no code come last.
        self.placements = [
            Placement(image, bias, is_certain=True) for image, bias in files if bias is not None
        ]
        self.placements.sort(key=lambda each: not each.image.code)
        # Goes up whenever an earlier answer may have become wrong.
        self.version = 0
        self._evidence = Evidence(forced=set(self.placements))
        self._overlays = Overlays(self.images)
        self._searches_by_page: dict[int, int] = {}
        # Answers of `find` that cannot change while the version is this one.
        self._settled_version, self._settled = 0, dict[int, LocatedAddress]()
        # One window of code holds many PCs.
        self._likeness = lru_cache(_MOST_WINDOWS)(matching.likeness)
        self._log = DecisionLog(__name__, most_per_subject=_LOGGED_PER_REGION)

        to_find = [image for image, bias in files if bias is None and image.is_linked]
        has_modules = not all(image.is_linked for image in self.images)
        if catalog and not (catalog.has_sysroot or has_modules):
            catalog = None  # It has nothing but the files that are searched anyway.
        with_code = [image for image in to_find if image.code and image.symbols]
        self._by_bytes = ByteSearch(with_code, catalog, read, self._evidence)
        self._without_code = [image for image in to_find if not image.code]
        # A stripped file would hide a list of symbols that was given for it.
        stripped = [image for image in to_find if not (image.symbols or self._without_code)]
        self._by_bytes_alone = ByteSearch(stripped, None, read, self._evidence)
        self._by_calls = CallSearch(read, self._evidence)
        for each in self.placements:
            name = each.image.path.name
            self._log.debug("%s is put at the given bias %#x, with no search.", name, each.bias)

    def identify(
        self,
        address: int,
        window: bytes,
        search: bool = True,
        isa: InstructionSet | None = None,
        *,
        may_be_firmware: bool = False,
    ) -> LocatedAddress | None:
        """Locate code that has been seen: `window` is the aligned piece of it that holds `address`.

        Without `search`, only a placed file can claim the code. Without `isa`, a file that has no
        code is found by its build ID alone. Code that `may_be_firmware` is looked for in nearby
        files only if there is no other, since nearly every guest starts with some.
        """
        if overlays := self._overlays.covering(address, self.placements):
            return self._identify_overlay(overlays, address, window)
        covering = [each for each in self.placements if each.image.code and each.covers(address)]
        for placement in covering:
            if window and not self._has_window(placement, address, window):
                continue
            self._evidence.confirmed.add(placement)
            self._prefer(placement, covering)
            return self._find_in(placement, address, window)
        # A kernel's tiny functions and trampolines can be patched past recognition.
        for placement in covering if search else ():
            if placement in self._evidence.forced or self._has_build_id_in_place(placement):
                self._log_named_though_unlike(placement, address, window)
                return self._find_in(placement, address)
        may_search = search and bool(window) and self._take_search(address & -PAGE)
        if may_search and (found := self._by_bytes.search(address, window)):
            return self._claim(self._add(found), address, window)
        if found := self._placed_without_code(address, isa):
            return self._find_in(found, address)
        if may_search and (found := self._search_without_code(address, window, isa)):
            return self._find_in(self._add(found), address)
        may_look_nearby = may_search and not (may_be_firmware and self._had_names)
        if may_look_nearby and (found := self._search_nearby(address, window, covering)):
            return self._claim(self._add(found), address, window)
        if may_search and (found := self._by_bytes_alone.search(address, window)):
            return self._claim(self._add(found), address, window)
        if search and window:
            self._evidence.note_unclaimed(address, self.images, covering)
        if may_search or (search and not window):
            self._log.debug(
                "No file claims the code at %#x: %s.",
                address,
                lambda: self._why_unclaimed(address, window),
                key=(address & -PAGE, bool(window)),
                subject=address // _LOGGED_REGION,
            )
        return None

    def _identify_overlay(
        self, overlays: list[Placement], address: int, window: bytes
    ) -> LocatedAddress | None:
        """Locate code where overlays take turns, and have the loaded one name return addresses."""
        loaded = next((each for each in overlays if is_loaded(each, address, window)), None)
        if loaded is None:
            return None
        if loaded is not next((each for each in self.placements if each in overlays), None):
            self.placements = [loaded, *(each for each in self.placements if each is not loaded)]
            self.version += 1
        return self._find_in(loaded, address)

    def find(self, address: int) -> LocatedAddress | None:
        """Locate a return address or a call's target, whose bytes came with no sample."""
        if self._settled_version != self.version or len(self._settled) > _MOST_SETTLED:
            self._settled_version, self._settled = self.version, {}
        if found := self._settled.get(address):
            return found
        placement = next((each for each in self.placements if each.covers(address)), None)
        found = self._find_in(placement, address) if placement else None
        if found and _is_settled(found, address):
            self._settled[address] = found
        return found

    def forget_page(self, page: int) -> None:
        """Allow new searches in a page, because other code has been loaded there."""
        self._searches_by_page.pop(page, None)

    def is_linked_at(self, address: int) -> bool:
        """Return whether any file, placed or not, would have code at `address` with no bias."""
        return any(image.is_linked and image.holds(address) for image in self.images)

    def notices(
        self,
        saw_unknown_code: bool,
        programs: Collection[Image] = (),
        *,
        saw_unknown_program: bool = True,
    ) -> list[Notice]:
        """Return a warning for each file that does not describe the guest.

        `programs` are the files that were seen in user mode, which are not judged here.
        """
        found = [notice for image in self.images for notice in image.notices]
        judged = [each for each in self.images if each not in programs]
        return found + self._evidence.notices(
            judged,
            self._given,
            self.placements,
            saw_unknown_code=saw_unknown_code,
            saw_unknown_program=saw_unknown_program,
        )

    def has_given_kernel(self, programs: Collection[Image]) -> bool:
        """Return whether the user gave any file but `programs`."""
        return any(image not in programs for image in self._given)

    def _has_window(self, placement: Placement, address: int, window: bytes) -> bool:
        """Return whether a placed file has the code that a sample brought, patched at most."""
        image, link_address = placement.image, address - placement.bias
        start = (address & -CODE_WINDOW) - placement.bias
        has_instruction = any(window[address % CODE_WINDOW :][:4])
        if has_instruction and matching.is_blank_at(image, link_address):
            return False
        return self._likeness(image, start, window) >= matching.ALIKE or (
            matching.is_label_intact(image, link_address, start, window)
        )

    def _claim(self, placement: Placement, address: int, window: bytes) -> LocatedAddress | None:
        """Locate a sample in the placement that it has just led to."""
        is_blank = matching.is_blank_at(placement.image, address - placement.bias)
        if is_blank and not placement.is_certain:
            self._evidence.note_unclaimed(address, self.images, [placement])
            return None
        return self._find_in(placement, address, window)

    def _search_nearby(
        self, address: int, window: bytes, covering: list[Placement]
    ) -> Placement | None:
        """Search the nearby files, unless one that is placed at the address still fits."""
        if not self._nearby or any(
            matching.compare_file(each.image, each.bias, self._read).fits for each in covering
        ):
            return None
        return self._nearby.search(address, window, self._read)

    def _add(self, placement: Placement) -> Placement:
        """Take on a placement that a search has found, and return the one that is to be used."""
        if known := self._known_by_build_id(placement):
            self._prefer(known, self.placements)
            return known
        if placement.image not in self.images:
            self.images.append(placement.image)
        self.placements.insert(0, placement)
        self.placements.sort(key=lambda each: not each.image.code)
        self._evidence.confirmed.add(placement)
        self.version += 1
        self._on_placed(placement)
        return placement

    def _known_by_build_id(self, found: Placement) -> Placement | None:
        """Return the placement by build ID that `found` repeats, if that ID cannot be read now.

        A late sample may bring page tables that are gone. What it finds then is weaker evidence,
        and would have every function compared with memory that has been freed since.
        """
        note = found.image.loaded_note
        if found.is_certain or not note or self._read(note.start + found.bias, len(note.data)):
            return None
        alike = (each for each in self.placements if each.image is found.image)
        return next((each for each in alike if each.is_certain and each.bias == found.bias), None)

    def _prefer(self, placement: Placement, covering: list[Placement]) -> None:
        """Put a placement whose bytes have just matched ahead of others that cover the address."""
        if placement is not covering[0]:
            self.placements.remove(placement)
            self.placements.insert(0, placement)
            self.version += 1

    def _has_build_id_in_place(self, placement: Placement) -> bool:
        """Return whether the build ID that a placement was found by is still in the guest."""
        note = placement.image.loaded_note
        return (
            placement.is_certain
            and note is not None
            and self._read(note.start + placement.bias, len(note.data)) == note.data
        )

    def _take_search(self, page: int) -> bool:
        """Count a search in a page, and return whether the page has any left."""
        self._searches_by_page[page] = self._searches_by_page.get(page, 0) + 1
        return self._searches_by_page[page] <= _SEARCHES_PER_PAGE

    def _find_in(
        self, placement: Placement, address: int, window: bytes = b""
    ) -> LocatedAddress | None:
        """Locate an address that a placement covers, unless its function differs in the guest."""
        image, link_address = placement.image, address - placement.bias
        module = image.module_at(link_address)
        if module and not self._by_calls.has_module(placement, module):
            return None
        symbol = image.symbols.at(link_address)
        if symbol is None:
            self._log.debug(
                "The code at %#x is in %s, which has no symbol for its link address %#x.",
                address,
                image.path.name,
                link_address,
                key=address & -PAGE,
                subject=image,
            )
        if symbol is None or placement.is_certain:
            return LocatedAddress(placement, symbol)
        page = address & -PAGE
        start = max(symbol.start + placement.bias, page)
        is_same = placement.checked.get(start)
        if not is_same and window:
            window_start = (address & -CODE_WINDOW) - placement.bias
            if matching.is_label_intact(image, link_address, window_start, window):
                is_same = placement.checked[start] = True
        if is_same is None:
            is_same = self._check_function(placement, symbol, page)
        if is_same is None:
            # Until the function can be read, the rest of the file has to vouch for it.
            is_same = image not in self._evidence.changed_functions
        else:
            placement.checked[start] = is_same
        return LocatedAddress(placement, symbol) if is_same else None

    def _check_function(self, placement: Placement, symbol: Symbol, page: int) -> bool | None:
        """Return whether the guest has the file's function in a page, or None if it cannot tell."""
        image, bias, changed = placement.image, placement.bias, self._evidence.changed_functions
        first, last = symbol.start + bias, symbol.end + bias
        start, end = max(first, page), min(last, page + PAGE)
        if placement.page is None and end - start < _LEAST_OF_FUNCTION:
            wider = max(first, end - _LEAST_OF_FUNCTION), min(last, start + _LEAST_OF_FUNCTION)
            if self._read(wider[0], 1):
                start, end = wider
        live = self._read(start, end - start)
        if not live:
            return None
        if placement.isa:
            targets = match_calls.call_targets(placement.isa, start, live)
            if not (calls := match_calls.tally(image, bias, targets)).is_chance:
                return True
            reason = calls.describe()
        else:
            if matching.function_matches(image, start - bias, live):
                return True
            equal, compared = matching.agreement(image, start - bias, live)
            reason = f"only {equal} of its {compared} bytes are the file's"
        # The tables that it was read through may have been freed or reused meanwhile.
        if self._read(start, end - start) != live:
            return None
        changed.setdefault(image, set()).add(symbol.name)
        self._log.debug(
            "The code at %#x is not named %s from %s: %s.",
            start,
            symbol.name,
            image.path.name,
            reason,
        )
        return False

    def _placed_without_code(self, address: int, isa: InstructionSet | None) -> Placement | None:
        """Return the placement of a file with no code that covers `address` and still holds."""
        evidence = self._evidence
        for placement in [each for each in self.placements if not each.image.code]:
            if not placement.covers(address):
                continue
            if placement in evidence.forced:
                if placement not in evidence.confirmed and self._by_calls.bears_out(placement, isa):
                    evidence.confirmed.add(placement)
                return placement
            assert placement.witness
            live = self._read(placement.witness.start, len(placement.witness.data))
            same = sum(a == b for a, b in zip(live, placement.witness.data, strict=False))
            if same >= matching.ALIKE * len(live):
                return placement
            self._log.debug(
                "Dropped bias %#x for %s: the code that it was found by has been replaced, as "
                "after a reboot.",
                placement.bias,
                placement.image.path.name,
            )
            self.placements.remove(placement)
            self._by_calls.forget_guest()
            self._searches_by_page.clear()
            self.version += 1
        return None

    def _search_without_code(
        self, address: int, window: bytes, isa: InstructionSet | None
    ) -> Placement | None:
        images = self._without_code
        # Decoding is slow, and most code outside a file that is placed is a module's.
        if self._searches_by_page.get(address & -PAGE, 0) > 1:
            placed = {each.image for each in self.placements}
            images = [each for each in images if each not in placed]
        return self._by_calls.search(images, address, window, isa)

    def _log_named_though_unlike(self, placement: Placement, address: int, window: bytes) -> None:
        image, bias = placement.image, placement.bias

        def why() -> str:
            if placement not in self._evidence.forced:
                return "the build ID is still in place, so the code is taken to be patched"
            return f"that bias was given; {_where_in_file(image, address, window)}"

        self._log.debug(
            "The code at %#x does not match %s at bias %#x, but is named from it because %s.",
            address,
            image.path.name,
            bias,
            why,
            key=(placement, address & -PAGE),
            subject=placement,
        )

    def _why_unclaimed(self, address: int, window: bytes) -> str:
        """Return, for the log, why the searches that were just made found no file."""
        if not window:
            return "its bytes could not be read from the guest"
        if not any(image.symbols for image in self.images) and not self._by_bytes.reasons:
            return "there is no file to compare it with (give one with --elf or --symbols)"
        reasons = [*self._by_bytes.reasons, *self._by_calls.reasons]
        for placement in (each for each in self.placements if each in self._evidence.forced):
            image, bias = placement.image, placement.bias
            reasons.append(
                f"at the given bias {bias:#x}, the code of {image.path.name} is "
                f"{image.describe_code(bias)}"
            )
            if image.code:
                reasons.append(_where_in_file(image, address, window))
        return "; ".join(reasons) or "it lies outside the files that have been placed"


def _is_settled(found: LocatedAddress, address: int) -> bool:
    """Return whether an answer awaits no further look at the guest's memory."""
    placement, symbol = found
    if placement.image.module_at(address - placement.bias):
        return False
    if symbol is None or placement.is_certain:
        return True
    return placement.checked.get(max(symbol.start + placement.bias, address & -PAGE), False)


def _where_in_file(image: Image, address: int, window: bytes) -> str:
    """Return a clause for the log that says at which bias the file has a sample's code."""
    bias = next(matching.candidate_biases(image, address & -CODE_WINDOW, window), None)
    if bias is None:
        return "the file has such code at no bias"
    return f"the file has such code at bias {bias:#x}"
