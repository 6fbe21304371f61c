"""Deciding what to copy while the guest waits.

The unwinder runs later and cannot ask for more. So it sends back what it lacked, and later samples
bring that along.
"""

from guestprof.capture.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, StackCopy

FIRST_DEPTH = 16 * 1024
GREATEST_DEPTH = 256 * 1024

# An epilogue leaves what it has popped just below the stack pointer, and tables still point there.
_BELOW_SP = 128
_MOST_STACKS = 4
_MOST_LINKS = 256


class StackCopier:
    def __init__(self) -> None:
        self._depth = FIRST_DEPTH
        self._links: list[int] = []

    def deepen(self, depth: int) -> None:
        self._depth = min(max(self._depth, depth), GREATEST_DEPTH)

    def add_link(self, address: int) -> None:
        """The word at `address` points into another stack, as at the top of an interrupt stack."""
        if address not in self._links:
            self._links = [*self._links[-_MOST_LINKS:], address]

    def copy(self, memory: GuestMemory, state: CpuState) -> StackCopy:
        pieces = [self._copy_from(memory, state, state.sp)]
        for start, data in pieces:
            end = start + len(data) - state.bits // 8
            for link in self._links:
                if start <= link <= end and len(pieces) < _MOST_STACKS:
                    at = link - start
                    sp = int.from_bytes(data[at : at + state.bits // 8], "little")
                    if not any(0 <= sp - other < len(held) for other, held in pieces):
                        pieces.append(self._copy_from(memory, state, sp))
        return tuple(pieces)

    def _copy_from(self, memory: GuestMemory, state: CpuState, sp: int) -> tuple[int, bytes]:
        start = max(sp - _BELOW_SP, 0)
        data = memory.read(state.paging, start, self._depth)
        if not data and start < sp & -PAGE:  # The page below is a guard page.
            start = sp & -PAGE
            data = memory.read(state.paging, start, self._depth)
        return start, data
