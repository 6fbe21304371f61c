"""Deciding what to copy while the guest waits.

The unwinder runs later and cannot ask for more. So it sends back what it lacked, and later samples
bring that along.
"""

from bisect import bisect_left, bisect_right, insort

from guestprof.guest.memory import GuestMemory, Places
from guestprof.machine import PAGE, CpuState, Paging, Privilege, StackCopy

FIRST_DEPTH = 16 * 1024
GREATEST_DEPTH = 256 * 1024

# An epilogue leaves what it has popped just below the stack pointer, and tables still point there.
_BELOW_SP = 128
_MOST_STACKS = 4
_MOST_LINKS = 256
_MOST_USER_LINKS = 4


class StackCopier:
    def __init__(self) -> None:
        self._depth = FIRST_DEPTH
        self._links: list[int] = []
        self._user_links: list[int] = []
        self._expected: tuple[Paging | None, int | None, Places] = None, None, []

    def deepen(self, depth: int) -> None:
        self._depth = min(max(self._depth, depth), GREATEST_DEPTH)

    def add_link(self, address: int) -> None:
        """The word at `address` points into another stack, as at the top of an interrupt stack."""
        if address not in self._links:
            if len(self._links) == _MOST_LINKS:
                self._links.clear()  # Those that matter will be asked for again.
            insort(self._links, address)

    def add_user_link(self, offset: int) -> None:
        """Every thread has its own kernel stack, so only the place within a page is the same."""
        if offset not in self._user_links and len(self._user_links) < _MOST_USER_LINKS:
            self._user_links.append(offset)

    def look_ahead(self, memory: GuestMemory, state: CpuState) -> None:
        """Walk the page tables just before a hold, for the stack that it is likely to find."""
        page = (state.sp - _BELOW_SP) & -PAGE
        self._expected = state.paging, page, memory.locate(state.paging, page, self._depth)

    def copy(self, memory: GuestMemory, state: CpuState) -> StackCopy:
        pieces = [self._copy_from(memory, state.paging, state.sp)]
        word = state.bits // 8
        for start, data in pieces:
            last = start + len(data) - word
            links = self._links[bisect_left(self._links, start) : bisect_right(self._links, last)]
            if not links and len(data) < self._depth - PAGE:
                # The stack ends at a guard page. Until we know better, its top word may be a link.
                top = int.from_bytes(data[-word:], "little")
                links = [last] if top > PAGE and top.bit_length() == start.bit_length() else []
            for link in links:
                sp = int.from_bytes(data[link - start : link - start + word], "little")
                is_copied = any(0 <= sp - other < len(held) for other, held in pieces)
                if not is_copied and len(pieces) < _MOST_STACKS:
                    pieces.append(self._copy_from(memory, state.paging, sp))
        if self._user_links and state.privilege is Privilege.KERNEL and not state.halted:
            pieces += self._user_stacks(memory, state, pieces)
        return tuple(pieces)

    def _user_stacks(
        self, memory: GuestMemory, state: CpuState, kernel: list[tuple[int, bytes]]
    ) -> list[tuple[int, bytes]]:
        word = state.bits // 8
        pointers = dict.fromkeys(
            int.from_bytes(data[at : at + word], "little")
            for start, data in kernel
            for offset in self._user_links
            for at in range((offset - start) % PAGE, len(data), PAGE)
        )
        likely = [sp for sp in pointers if PAGE < sp < 1 << 56][:_MOST_STACKS]
        return [self._copy_from(memory, state.paging, sp) for sp in likely]

    def _copy_from(self, memory: GuestMemory, space: Paging | None, sp: int) -> tuple[int, bytes]:
        start = sp - _BELOW_SP
        expected_space, page, places = self._expected
        if start & -PAGE != page or space != expected_space:
            places = memory.locate(space, start & -PAGE, self._depth)
        if places:
            return start, memory.fetch(places, start % PAGE)
        return sp & -PAGE, memory.read(space, sp & -PAGE, self._depth)  # A guard page lies below.
