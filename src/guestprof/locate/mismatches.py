"""Judging whether a file describes the running guest, and wording the warning if it does not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.binary.image import Image
from guestprof.decisions import DecisionLog
from guestprof.locate import matching
from guestprof.locate.placement import Placement
from guestprof.notices import (
    BUILD_ID_DIFFERS,
    FILE_MISMATCH,
    KERNEL_FILE_STRIPPED,
    NO_KERNEL_FILE,
    SYMBOLS_MISMATCH,
    Notice,
)

NO_FILE = Notice(
    NO_KERNEL_FILE, "The kernel's functions have no names.", "Give its ELF file with --elf."
)
REBUILD = "Give the file that this guest was built from."
SURE_OF_BIAS = "Give the whole ELF file, or if you are sure, add @BIAS."


class Refusal(NamedTuple):
    """A bias that was tried for a file and refused."""

    bias: int
    # A clause that follows a colon in the log.
    reason: str
    # Of two refusals, the one with more says more about the file.
    weight: float


@dataclass
class Evidence:
    """What the searches of one guest have shown for and against each file."""

    # The placements at a bias that the user gave.
    forced: set[Placement] = field(default_factory=set)
    # The placements that the guest's code has been seen to agree with.
    confirmed: set[Placement] = field(default_factory=set)
    # The files with no code that were placed at some time, even if the guest has rebooted since.
    placed_without_code: set[Image] = field(default_factory=set)
    # The files whose build ID differs from the one in the guest's memory.
    other_builds: set[Image] = field(default_factory=set)
    # The names of each file's functions that differ from the guest's.
    changed_functions: dict[Image, set[str]] = field(default_factory=dict)
    # The files that are linked where code ran that no file claimed.
    displaced: set[Image] = field(default_factory=set)
    # For each placed file, a run address at which it has only zeros and the guest ran code.
    written_to: dict[Image, int] = field(default_factory=dict)
    # The most telling refusal of each file. It is kept only while debug logging is on.
    closest: dict[Image, Refusal] = field(default_factory=dict)
    _log: DecisionLog = field(default_factory=lambda: DecisionLog(__name__))

    def note_refusal(self, image: Image, refusal: Refusal) -> None:
        """Log that a bias was refused, and keep the reason if it is the file's most telling."""
        if not self._log.is_on:
            return
        self._log.debug(
            "Refused bias %#x for %s: %s.",
            refusal.bias,
            image.path.name,
            refusal.reason,
            key=(image, refusal.bias),
            subject=image,
        )
        if image not in self.closest or refusal.weight > self.closest[image].weight:
            self.closest[image] = refusal

    def note_unclaimed(
        self, address: int, images: Sequence[Image], covering: Sequence[Placement]
    ) -> None:
        """Take note of a kernel's code that no file has, though `covering` are placed there."""
        self.displaced.update(each for each in images if each.is_linked and each.holds(address))
        for each in covering:
            if matching.is_blank_at(each.image, address - each.bias):
                self.written_to.setdefault(each.image, address)

    def notices(
        self,
        images: Sequence[Image],
        given: Collection[Image],
        placements: Sequence[Placement],
        *,
        saw_unknown_code: bool,
        saw_unknown_program: bool,
    ) -> list[Notice]:
        """Return the warnings about some files, of which the user chose those in `given`."""
        found, unseen = [], []
        has_kernel = any(each.page is None for each in self.confirmed)
        for image in images:
            own = [each for each in placements if each.image is image]
            if own and not image.symbols:
                found.append(_stripped(image))
            if image in self.written_to:
                found.append(_written_to(image, self.written_to[image]))
            is_suspect = image in self.other_builds or image in self.displaced
            # A loader that has done its work, or firmware that is not called, is never sampled.
            if not own and not is_suspect and (image not in given or not image.symbols):
                continue
            if not own and not is_suspect and image.code and has_kernel:
                unseen.append(image)
            elif notice := self._mismatch(image, own, saw_unknown_code=saw_unknown_code):
                found.append(notice)
        if len(unseen) > 1 and not (saw_unknown_code or saw_unknown_program):
            return found  # They are programs that did not run.
        if len(unseen) > 1:
            text = (
                f"{len(unseen)} files, such as {unseen[0].path.name}, match none of the code that "
                "was sampled. Either they did not run, or they are from another build."
            )
            return [*found, Notice(FILE_MISMATCH, text, REBUILD)]
        lone = (self._mismatch(each, [], saw_unknown_code=saw_unknown_code) for each in unseen)
        return [*found, *filter(None, lone)]

    def _mismatch(
        self, image: Image, placements: Sequence[Placement], *, saw_unknown_code: bool
    ) -> Notice | None:
        """Return the warning for a file that has these placements, or None if it needs none."""
        name = image.path.name
        if changed := sorted(self.changed_functions.get(image, ())):
            text = (
                f"{name} does not match the guest's code in {len(changed)} sampled "
                f"function(s), such as {changed[0]}; they are shown as [unknown]."
            )
            return Notice(FILE_MISMATCH, text, REBUILD)
        if any(each in self.forced and each not in self.confirmed for each in placements):
            text = (
                f"{name} does not match the guest's code at the bias that you gave, "
                "so its names may be wrong."
            )
            return Notice("bias-mismatch", text, "Leave out @BIAS to have it found.")
        if image in self.placed_without_code or any(each.page is None for each in placements):
            return None
        # The lines about single biases are limited, so this one may have been left out.
        if closest := self.closest.get(image):
            self._log.debug(
                "%s has not been placed. It came closest at bias %#x, where %s.",
                name,
                closest.bias,
                closest.reason,
                key=(image, closest.bias),
            )
        return self._never_placed(image, saw_unknown_code=saw_unknown_code)

    def _never_placed(self, image: Image, *, saw_unknown_code: bool) -> Notice | None:
        """Return the warning, if any is due, for a file that was not found whole at any bias."""
        name = image.path.name
        if image in self.other_builds:
            text = (
                f"{name} does not match the guest: its build ID differs, so none of "
                "its names are used."
            )
            return Notice(BUILD_ID_DIFFERS, text, REBUILD)
        if image.code and any(each.page is None for each in self.confirmed):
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


def _stripped(image: Image) -> Notice:
    name = image.path.name
    text = f"{name} has been stripped of its symbols, so its code is shown as [{name}]."
    return Notice(KERNEL_FILE_STRIPPED, text, "Give the file from before `strip` with --elf.")


def _written_to(image: Image, address: int) -> Notice:
    text = (
        f"The guest ran code at {address:#x}, where {image.path.name} has only zeros. Code that is "
        "written at run time is shown as [unknown]."
    )
    return Notice("code-written-at-run-time", text)
