"""Finding the PC that a trap interrupted, where the handler keeps it in no fixed place.

On CPUs with a link register, a trap leaves that PC in a system register. A handler may copy it to a
register that calls preserve, which each deeper function may in turn save in its own frame.
Following every such register in every walk would be slow, so the frames are gone through again when
one is needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

from guestprof.arch.linking import TRAP_PC
from guestprof.machine import Expression, reads_memory
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack


class Frame(NamedTuple):
    """A frame that a walk has gone through."""

    site: Site
    sites: Sites
    # The stack pointer at its function's first instruction.
    first_sp: int


class Recovery:
    """Reads registers as an outer frame has them. `frames` are those within it, innermost first."""

    def __init__(self, frames: Sequence[Frame], first: Registers, stack: Stack, sp: int) -> None:
        self._frames, self._first, self._stack, self._sp = frames, first, stack, sp

    def register(self, number: int, depth: int | None = None) -> int | None:
        """Return a preserved register as it was when the `depth` innermost frames were called."""
        for frame in reversed(self._frames[:depth]):
            place = frame.sites.place_of(frame.site, number)
            if place is None:
                return None
            if reads_memory(place):
                return self._stack.evaluate(place, {self._sp: frame.first_sp})
            number = place[0]
        return self._first.get(number)

    def trap_pc(self) -> int | None:
        """Return the PC from the outermost frame that has a copy, or else from the CPU itself."""
        for depth, frame in reversed(list(enumerate(self._frames))):
            if place := frame.sites.place_of(frame.site, TRAP_PC):
                return self._value_at(place, frame, depth)
            if depth and not frame.site.at.is_return:
                return None  # The register, and any deeper copy of it, is that of a later trap.
        return self._first.get(TRAP_PC)

    def _value_at(self, place: Expression, frame: Frame, depth: int) -> int | None:
        if reads_memory(place):
            return self._stack.evaluate(place, {self._sp: frame.first_sp})
        return self.register(place[0], depth)
