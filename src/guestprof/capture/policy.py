"""What to copy with each sample, as one value.

Nothing slow may happen while a guest waits, so the unwinder runs later and cannot ask for more.
Instead, the recorder notes in the policy what a walk lacked, and later samples bring that along.
The policy holds only numbers and flags, so that a sampler in any language can follow it.
"""

from dataclasses import dataclass, replace
from typing import Self

from guestprof.machine import Paging
from guestprof.recipes.threads import ThreadRecipes

FIRST_DEPTH = 16 * 1024
GREATEST_DEPTH = 256 * 1024

_MOST_LINKS = 256
_MOST_USER_LINKS = _MOST_VARIABLES = 4
_MOST_WITNESSES = 16


@dataclass(frozen=True, kw_only=True)
class CapturePolicy:
    """What a source copies beside a vCPU's registers and the code at its PC.

    Each method returns a policy that copies more, or this very one if it covers that already.
    """

    stacks: bool = True
    # Whether each snapshot says what the host was doing. It is fixed for a recording.
    host: bool = False
    # How many bytes of each stack are copied.
    depth: int = FIRST_DEPTH
    # The addresses, in order, of words that point into another stack, as the top word of an
    # interrupt stack does. When such a word is copied, so is the stack that it points into.
    links: tuple[int, ...] = ()
    # The offsets within a page at which kernel stacks hold user mode's stack pointer. Every thread
    # has its own kernel stack, so only the offset is the same from one to the next.
    user_links: tuple[int, ...] = ()
    # The addresses of variables that lead to a stack, as a pointer to the current thread does. The
    # memory around each is copied, and `links` are followed from there too.
    variables: tuple[int, ...] = ()
    # Whether address spaces are surveyed, to tell which program each runs.
    surveys: bool = False
    # Pages that every survey has among its witnesses, as they tell similar programs apart.
    witnesses: tuple[int, ...] = ()
    # How to read the kernel's threads, and an address space in which the kernel has been seen.
    threads: ThreadRecipes | None = None
    kernel_space: Paging | None = None
    # How often a second the threads that are not running are sampled, or 0 for never.
    waiting_rate: float = 0.0
    # Whether a dump has every thread. This and the last are fixed for a recording.
    lists_threads: bool = False
    # The mean number of instructions between samples, or 0 to sample by time. This and the next are
    # fixed too.
    instruction_period: int = 0
    # Whether a guest that is paused at first is recorded from its very next instruction.
    starts_with_guest: bool = False

    def with_depth(self, depth: int) -> Self:
        depth = min(depth, GREATEST_DEPTH)
        return replace(self, depth=depth) if depth > self.depth else self

    def with_link(self, address: int) -> Self:
        if address in self.links:
            return self
        # A full list starts again. The links that matter will soon be lacked once more.
        kept = self.links if len(self.links) < _MOST_LINKS else ()
        return replace(self, links=tuple(sorted((*kept, address))))

    def with_user_link(self, offset: int) -> Self:
        if offset in self.user_links or len(self.user_links) == _MOST_USER_LINKS:
            return self
        return replace(self, user_links=(*self.user_links, offset))

    def with_variable(self, address: int) -> Self:
        if address in self.variables or len(self.variables) == _MOST_VARIABLES:
            return self
        return replace(self, variables=(*self.variables, address))

    def with_surveys(self, witness: int | None = None) -> Self:
        if witness is None or witness in self.witnesses:
            return self if self.surveys else replace(self, surveys=True)
        witnesses = (*self.witnesses, witness)[-_MOST_WITNESSES:]
        return replace(self, surveys=True, witnesses=witnesses)


# What a recording starts with, unless it asks for more.
FIRST_POLICY = CapturePolicy()
