"""Searching for the file that has some of a running kernel's bytes, and for its bias."""

from collections.abc import Iterator, Sequence

from guestprof.binary.image import Image
from guestprof.decisions import DecisionLog
from guestprof.locate import matching
from guestprof.locate.catalog import Catalog
from guestprof.locate.matching import FileComparison, Verdict
from guestprof.locate.mismatches import Evidence, Refusal
from guestprof.locate.modules import module_section
from guestprof.locate.placement import Placement
from guestprof.machine import CODE_WINDOW, PAGE, Read

# A window has to have this many bytes in common with a file to place it without other evidence.
_LEAST_OF_WINDOW = 32


class ByteSearch:
    """Places files that have code: first the given `images`, then what the catalog suggests."""

    def __init__(
        self, images: Sequence[Image], catalog: Catalog | None, read: Read, evidence: Evidence
    ) -> None:
        self._images, self._catalog, self._read, self._evidence = images, catalog, read, evidence
        self._log = DecisionLog(__name__, most=256)
        self._module_log = DecisionLog(__name__)
        # Why the last search found nothing: a clause for each place that it looked in.
        self.reasons: list[str] = []

    def search(self, address: int, window: bytes) -> Placement | None:
        """Return a new placement that covers `address`, whose window is `window`, if any fits."""
        self.reasons = []
        for image in self._images:
            refused = []
            for bias in self._biases(image, address, window):
                placement = self._try(image, bias, address, window)
                if placement and placement.covers(address):
                    return placement
                refused.append(bias)
            name = image.path.name
            if refused:
                self.reasons.append(
                    f"{name} has such code, but was refused at bias {refused[0]:#x}"
                )
            else:
                self.reasons.append(f"no piece of it is in {name}")
        return self._search_catalog(self._catalog, address, window) if self._catalog else None

    def _biases(self, image: Image, address: int, window: bytes) -> Iterator[int]:
        """Yield the biases at which a file may have the code at `address`, each once."""
        start, tried = address & -CODE_WINDOW, set()
        for bias in matching.candidate_biases(image, start, window):
            tried.add(bias)
            yield bias
        if 0 not in tried and (
            matching.is_blank_at(image, address)
            or matching.is_label_intact(image, address, start, window)
        ):
            yield 0
        # At the end of a window, the code that runs lies mostly in the next, and after padding.
        if address - start >= CODE_WINDOW - _LEAST_OF_WINDOW:
            ahead = self._read(address, CODE_WINDOW)
            yield from (
                b for b in matching.candidate_biases(image, address, ahead) if b not in tried
            )

    def _search_catalog(self, catalog: Catalog, address: int, window: bytes) -> Placement | None:
        """Look for a module that has the page, and then for a kernel in the sysroot."""
        start = address & -PAGE
        suggestions = [
            (image, start - at)
            for file, at in catalog.suggest(self._read(start, PAGE))
            if not (file.is_linked and (catalog.is_given(file) or file.is_library))
            if (not file.is_linked or (start - at) % PAGE == 0) and (image := catalog.image(file))
        ]
        modules = ((image, bias) for image, bias in suggestions if not image.is_linked)
        if section := module_section(modules, address, self._read, self._module_log):
            return Placement(section.image, section.bias, section=section.addresses)
        for image, bias in sorted(suggestions, key=lambda each: not each[0].has_lines):
            # A stripped kernel would hide a list of symbols that was given for it.
            is_kernel = image.is_linked and image.symbols and image.holds(address - bias)
            if is_kernel and (placement := self._try(image, bias, address, window)):
                return placement
        where = "the sysroot's kernels and modules" if catalog.has_sysroot else "the given modules"
        if suggestions:
            self.reasons.append(f"of {where}, {len(suggestions)} had a piece of it and none fitted")
        else:
            self.reasons.append(f"no piece of its page is in {where}")
        return None

    def _try(self, image: Image, bias: int, address: int, window: bytes) -> Placement | None:
        """Place the whole file at a bias, or failing that the one page that holds `address`."""
        name, comparison = image.path.name, matching.compare_file(image, bias, self._read)
        if comparison.fits:
            self._log.debug("Accepted bias %#x for %s: %s.", bias, name, comparison.reason)
            return Placement(image, bias, is_certain=comparison.verdict is Verdict.SAME_BUILD)
        if self._log.is_on:
            reason = self._why_refused(image, bias, comparison)
            self._evidence.note_refusal(image, Refusal(bias, reason, comparison.strength))
        if comparison.verdict is Verdict.OTHER_BUILD:
            self._evidence.other_builds.add(image)
        if image in self._evidence.other_builds:
            return None
        page = address & -PAGE
        if live := self._read(page, PAGE):
            if not matching.page_matches(image, bias, page, live):
                return None
            self._log.debug(
                "Accepted bias %#x for %s in the page at %#x alone, which is all but identical.",
                bias,
                name,
                page,
                subject=image,
            )
            return Placement(image, bias, page=page)
        # The guest has gone, and the sample's own bytes are all that there is to go by.
        equal, compared = matching.agreement(image, (address & -CODE_WINDOW) - bias, window)
        is_exact = bias % PAGE == 0 and equal == compared >= _LEAST_OF_WINDOW
        if comparison.verdict is not Verdict.UNSEEN or not is_exact:
            return None
        self._log.debug(
            "Accepted bias %#x for %s after all: the guest can no longer be read, and all %d "
            "compared bytes of a sample are the file's.",
            bias,
            name,
            compared,
        )
        return Placement(image, bias)

    def _why_refused(self, image: Image, bias: int, comparison: FileComparison) -> str:
        """Return, for the log, what spoke against a bias, and any signs that the file is stale.

        An edit moves the code after it by a few bytes, so a stale file tends to come close at a
        bias that is nearly the true one.
        """
        if comparison.verdict is not Verdict.UNLIKE or bias % PAGE == 0:
            return comparison.reason
        nearest = (bias + PAGE // 2) & -PAGE
        by_build_id = matching.compare_build_ids(image, nearest, self._read)
        if by_build_id:
            return f"{comparison.reason}; at bias {nearest:#x}, {by_build_id.reason}"
        return f"{comparison.reason}; a loader moves whole pages, so this may be an edited build"
