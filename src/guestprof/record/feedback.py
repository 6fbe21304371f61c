"""Changing the capture policy as the unwinder finds out what samples lack."""

import logging
from collections.abc import Callable
from dataclasses import replace

from guestprof.capture.policy import CapturePolicy
from guestprof.machine import PAGE, Paging
from guestprof.recipes.threads import ThreadRecipes

_log = logging.getLogger(__name__)


class PolicyFeedback:
    """Holds a recording's policy, and gives each new one to `apply`."""

    def __init__(self, policy: CapturePolicy, apply: Callable[[CapturePolicy], None]) -> None:
        self.policy, self._apply = policy, apply
        self._witnesses_asked_for: set[int | None] = set()

    def lacked_depth(self, depth: int) -> None:
        """Have stacks copied well beyond `depth` bytes, where a walk needed a word."""
        policy = self.policy.with_depth(2 * depth)
        self._change(
            policy, "A stack was deeper than its copy, so %d bytes are copied.", policy.depth
        )

    def lacked_stack(self, link: int) -> None:
        """Have the stack copied that the word at the address `link` points into."""
        reason = "The word at %#x points into another stack, which is copied too from here on."
        self._change(self.policy.with_link(link), reason, link)

    def lacked_variable(self, address: int) -> None:
        """Have the memory copied around a variable by which a stub finds the saved registers."""
        reason = "A trap's stub keeps registers by way of %#x, which is copied too from here on."
        self._change(self.policy.with_variable(address), reason, address)

    def lacked_user_stack(self, saved_sp: int) -> None:
        """Have user stacks copied, given one address at which the kernel saved a stack pointer."""
        reason = "Kernel stacks hold user mode's stack pointer at %#x in a page, so it is followed."
        self._change(self.policy.with_user_link(saved_sp % PAGE), reason, saved_sp % PAGE)

    def survey(self, witness: int | None = None) -> None:
        """Have address spaces surveyed, with this page among the witnesses if one is given."""
        # The policy keeps only the latest witnesses, and each change throws all surveys away.
        if witness not in self._witnesses_asked_for:
            self._witnesses_asked_for.add(witness)
            reason = "Address spaces are surveyed, to tell which program each sample is of."
            self._change(self.policy.with_surveys(witness), reason)

    def follow_threads(self, recipes: ThreadRecipes, kernel_space: Paging | None) -> None:
        """Have the kernel's threads read by these recipes."""
        if recipes != self.policy.threads:
            policy = replace(self.policy, threads=recipes, kernel_space=kernel_space)
            self._change(policy, "Threads are read from the kernel at bias %#x.", recipes.bias)

    def _change(self, policy: CapturePolicy, reason: str, *values: int) -> None:
        if policy is not self.policy:
            _log.debug(reason, *values)
            self.policy = policy
            self._apply(policy)
