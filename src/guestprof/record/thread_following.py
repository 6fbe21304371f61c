"""Giving a recording's sampler the recipes for the kernel's threads, once the kernel is found."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from guestprof.arch.register_names import PC
from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.guest_os.threads.compiling import CompiledThreads
from guestprof.guest_os.threads.described import Describer, placed
from guestprof.locate.given import GivenFile
from guestprof.locate.placement import Placement
from guestprof.notices import Notice, info, note
from guestprof.record.feedback import PolicyFeedback

_FIRST_WAIT_S, _LONGEST_WAIT_S = 0.02, 30.0


class ThreadFollowing:
    """Compiles the description, and keeps its recipes in the capture policy.

    If the policy asks for all threads, a kernel that no description fits is an error. `tell` hears
    which description is used.
    """

    def __init__(
        self,
        wanted: str | Path | None,
        feedback: PolicyFeedback,
        tell: Callable[[Notice], None],
    ) -> None:
        self._feedback, self._tell = feedback, tell
        self._is_needed = feedback.policy.lists_threads or bool(feedback.policy.waiting_rate)
        self._describer = Describer(wanted, labels_only=not self._is_needed)
        self.compiled: CompiledThreads | None = None
        self._tried: set[Image] = set()
        # When to look for the kernel next, if it has been placed and the recipes have not.
        self._look_at: float | None = None
        self._wait_s = _FIRST_WAIT_S
        self._failure: GuestprofError | None = None

    def prepare(self, guest: GuestView, files: Sequence[GivenFile]) -> None:
        """Compile the description for the files that are at hand before sampling starts."""
        self._guest = guest
        has_names = any(image.symbols for image, _ in files)
        is_given = not (self._describer.is_automatic or self._describer.is_refused)
        if has_names and (self._is_needed or is_given):
            self._adopt(self._describer.require(guest, list(files)))
        else:
            self._try(files)

    def _try(self, files: Sequence[GivenFile]) -> None:
        self._tried.update(image for image, _ in files)
        try:
            if compiled := self._describer.compiled_for(self._guest, files):
                self._adopt(compiled)
        except GuestprofError as error:
            self._failure = error

    def _adopt(self, compiled: CompiledThreads) -> None:
        recipes = compiled.recipes
        if self._feedback.policy.waiting_rate:
            _require_for_waiting(compiled)
        is_special = max(recipes.registers_needed, default=0) >= PC
        if is_special and not self._feedback.policy.lists_threads:
            cause = "current reads a register that only a dump has."
            remedy = "Index an array with `cpu`, or use a general register."
            raise compiled.description.error(("current",), cause, remedy)
        self.compiled, self._failure = compiled, None
        self._tell(
            info("threads-described", f"Threads are described by {compiled.description.name}.")
        )

    def note_placement(self, placement: Placement) -> None:
        """Hear that a file has been found in the guest, as it is again after a reboot."""
        image = placement.image
        if placement.page is not None or placement.section is not None:
            return
        if not self.compiled and image not in self._tried:
            self._try([GivenFile(image)])
        if self.compiled and self.compiled.scope.image is image:
            self._look_at, self._wait_s = 0.0, _FIRST_WAIT_S

    def tend(self) -> None:
        """Hand the recipes over if the kernel has been placed, and a vCPU can see it."""
        if self._look_at is None or time.monotonic() < self._look_at:
            return
        try:
            self.place(patience=0)
        except GuestprofError as error:
            self._failure, self._look_at = error, time.monotonic() + self._wait_s
            self._wait_s = min(2 * self._wait_s, _LONGEST_WAIT_S)

    def place(self, patience: float) -> None:
        """Look for the kernel for some seconds, and hand the recipes over. Raises if it fails."""
        if self.compiled:
            recipes = placed(self.compiled, patience)
            self._look_at = self._failure = None
            self._feedback.follow_threads(recipes, self.compiled.scope.program.space)

    def notices(self) -> list[Notice]:
        """Return why a description that was meant for this kernel has named no threads."""
        error = self._failure
        if not (error or self.compiled) and self._is_needed:
            error = GuestprofError("No description fits the kernel.", "Give its file with --elf.")
        if not error:
            return []
        is_unasked = self._describer.is_automatic and not self._is_needed
        kind = note if is_unasked else Notice
        return [kind("threads-unnamed", f"Threads are not named: {error.cause}", error.remedy)]


def _require_for_waiting(compiled: CompiledThreads) -> None:
    recipes, description = compiled.recipes, compiled.description
    if not (recipes.lists and recipes.saved):
        cause = "--waiting needs a list of threads, and their saved registers."
        raise description.error((), cause, "Give array, or first and next, and also saved.")
    if recipes.registers_needed and not recipes.running:
        cause = "current reads a register, so --waiting cannot tell which threads are running."
        raise description.error(("current",), cause, 'Add a key such as running = "t->on_cpu".')
