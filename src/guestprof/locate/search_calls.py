"""Searching for the bias of a file that has no code: a list of symbols, or a debug half."""

from collections.abc import Sequence

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image, Piece
from guestprof.decisions import DecisionLog
from guestprof.locate import match_calls, matching
from guestprof.locate.match_calls import CallTally
from guestprof.locate.matching import Verdict
from guestprof.locate.mismatches import Evidence, Refusal
from guestprof.locate.placement import Placement
from guestprof.machine import CODE_WINDOW, PAGE, Read

_CALLS_WANTED = 16


class CallSearch:
    """Places and checks files with no code, by build ID or by where the guest's calls land."""

    def __init__(self, read: Read, evidence: Evidence) -> None:
        self._read, self._evidence = read, evidence
        self._tallies: dict[tuple[Image, int, range | None], CallTally] = {}
        self._log = DecisionLog(__name__)
        # Why the last search found nothing: a clause for each file.
        self.reasons: list[str] = []

    def search(
        self, images: Sequence[Image], address: int, window: bytes, isa: InstructionSet | None
    ) -> Placement | None:
        """Return a new placement of one of `images` that covers `address`, if any fits."""
        self.reasons = []
        targets = self._calls_near(isa, address) if isa and images else set()
        for image in images:
            reason = (
                f"the {len(targets)} call targets near it suggest no bias at which "
                f"{image.path.name} covers it"
            )
            for bias in match_calls.likely_biases(image, targets):
                if not image.holds(address - bias):
                    continue
                if placement := self._try(image, bias, targets, isa):
                    placement.witness = Piece(address & -CODE_WINDOW, window)
                    self._evidence.placed_without_code.add(image)
                    return placement
                reason = f"{image.path.name} was refused at bias {bias:#x}"
            self.reasons.append(reason)
        return None

    def _calls_near(self, isa: InstructionSet, address: int) -> set[int]:
        """Return the targets of the calls in a page, and in its neighbours if there are few."""
        targets: set[int] = set()
        for distance in (0, PAGE, -PAGE):
            page = (address & -PAGE) + distance
            if len(targets) < _CALLS_WANTED:
                targets |= match_calls.call_targets(isa, page, self._read(page, PAGE))
        return targets

    def _try(
        self, image: Image, bias: int, targets: set[int], isa: InstructionSet | None
    ) -> Placement | None:
        """Place the file at a bias if its build ID, or else the guest's calls, bear that out."""
        if by_build_id := matching.compare_build_ids(image, bias, self._read):
            fits, reason, weight = by_build_id.fits, by_build_id.reason, float("inf")
            if by_build_id.verdict is Verdict.OTHER_BUILD:
                self._evidence.other_builds.add(image)
        elif isa:
            # The calls nearby are at hand, and may save reading calls from all over the guest.
            calls = match_calls.tally(image, bias, targets)
            if not calls.is_chance:
                calls = self._tally_guest(isa, image, bias)
            fits, weight = calls.proves(was_searched_for=bias != 0), calls.hits
            reason = calls.describe(was_searched_for=bias != 0)
        else:
            fits, weight = False, 0
            reason = "no build ID is in memory, and the code of this CPU mode cannot be decoded"
        if not fits:
            self._evidence.note_refusal(image, Refusal(bias, reason, weight))
            return None
        self._log.debug("Accepted bias %#x for %s: %s.", bias, image.path.name, reason)
        return Placement(image, bias, is_certain=by_build_id is not None, isa=isa)

    def bears_out(self, placement: Placement, isa: InstructionSet | None) -> bool:
        """Return whether the guest agrees with a placement at a bias that the user gave."""
        image, bias = placement.image, placement.bias
        if by_build_id := matching.compare_build_ids(image, bias, self._read):
            fits, reason = by_build_id.fits, by_build_id.reason
        elif isa:
            calls = self._tally_guest(isa, image, bias)
            fits, reason = calls.hits > 0 and not calls.contradicts, calls.describe()
        else:
            return False
        outcome = "fits" if fits else "does not fit, but is used as asked"
        self._log.debug("The given bias %#x of %s %s: %s.", bias, image.path.name, outcome, reason)
        return fits

    def has_module(self, placement: Placement, module: range) -> bool:
        """Return whether a module of a placed list of symbols is where the list says.

        A list from another boot is right about the kernel at some bias, but not about its modules.
        """
        image, bias = placement.image, placement.bias
        calls = self._tally_guest(placement.isa, image, bias, module) if placement.isa else None
        is_there = bias == 0 if calls is None else calls.proves()
        self._log.debug(
            "%s the module that %s lists at %#x: %s.",
            "Accepted" if is_there else "Refused",
            image.path.name,
            module.start,
            "unchecked, it is trusted only at bias 0" if calls is None else calls.describe,
            key=(placement, module),
        )
        return is_there

    def forget_guest(self) -> None:
        """Forget the calls that were read, as when the guest has rebooted."""
        self._tallies.clear()

    def _tally_guest(
        self, isa: InstructionSet, image: Image, bias: int, module: range | None = None
    ) -> CallTally:
        """Tally calls from all over the guest's code.

        That is slow, so it is repeated only while it sees no calls into the file's own code.
        """
        known = self._tallies.get(key := (image, bias, module))
        if known is None or not (module or any(known)):
            known = match_calls.tally_guest(isa, image, bias, self._read, module)
            self._tallies[key] = known
        return known
