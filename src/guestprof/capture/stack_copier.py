"""Copying a vCPU's stacks while the guest waits, as far as the capture policy asks."""

from bisect import bisect_left, bisect_right

from guestprof.arch.linking import OTHER_ROOT, OTHER_SCHEME, OTHER_SP
from guestprof.capture.policy import CapturePolicy
from guestprof.guest.memory import GuestMemory, Places
from guestprof.machine import PAGE, CpuState, Paging, Privilege, StackCopy

# An epilogue leaves what it has popped just below the stack pointer, and tables still point there.
_BELOW_SP = 128
# For one sample, this many stacks of the kernel's are copied at most, and as many of user mode's.
_MOST_STACKS = 4
# A variable may be one member of a structure that has all the saved registers.
_AROUND_VARIABLE = 320
# No supported CPU has user addresses from here on.
_END_OF_USER_SPACE = 1 << 56


class StackCopier:
    """Copies the stack that a vCPU is on, and those that the policy's links lead to."""

    def __init__(self, policy: CapturePolicy) -> None:
        self.policy = policy
        # The address space and first page that `look_ahead` expects, and where that stack lies.
        self._expected: tuple[Paging | None, int | None, Places] = None, None, []

    def look_ahead(self, memory: GuestMemory, state: CpuState) -> None:
        """Walk the page tables just before a hold, for the stack that it is likely to find."""
        page = (state.sp - _BELOW_SP) & -PAGE
        self._expected = state.paging, page, memory.locate(state.paging, page, self.policy.depth)

    def copy(self, memory: GuestMemory, state: CpuState) -> StackCopy:
        """Return each stack with its address, beginning with the one that the vCPU is on."""
        pieces = [self._copy_from(memory, state.paging, state.sp)]
        if state.system:
            pieces += self._interrupted_stacks(memory, state, has_own=bool(pieces[0][1]))
        most = _MOST_STACKS + len(self.policy.variables)
        for address in self.policy.variables:
            start = max(address - _AROUND_VARIABLE, address & -PAGE)
            pieces.append((start, memory.read(state.paging, start, 2 * _AROUND_VARIABLE)))
        word, known = state.bits // 8, self.policy.links
        for start, data in pieces:  # The list grows as links are followed.
            last = start + len(data) - word
            links = known[bisect_left(known, start) : bisect_right(known, last)]
            if not links and len(data) < self.policy.depth - PAGE:
                # The stack ends at a guard page. Until we know better, its top word may be a link.
                top = int.from_bytes(data[-word:], "little")
                if top > PAGE and top.bit_length() == start.bit_length():
                    links = (last,)
            for link in links:
                sp = int.from_bytes(data[link - start : link - start + word], "little")
                is_copied = any(0 <= sp - other < len(held) for other, held in pieces)
                if not is_copied and len(pieces) < most:
                    pieces.append(self._copy_from(memory, state.paging, sp))
        if self.policy.user_links and state.privilege is Privilege.KERNEL and not state.halted:
            pieces += self._user_stacks(memory, state, pieces)
        return tuple(pieces)

    def _interrupted_stacks(
        self, memory: GuestMemory, state: CpuState, *, has_own: bool
    ) -> list[tuple[int, bytes]]:
        """Copy the stack of the code that a handler has interrupted, if the CPU shows where."""
        system = dict(state.system)
        if OTHER_SP in system:
            return [self._copy_from(memory, state.paging, system[OTHER_SP])]
        if OTHER_ROOT in system and not has_own:
            space = Paging(system[OTHER_SCHEME], system[OTHER_ROOT])
            return [self._copy_from(memory, space, state.sp)]
        return []

    def _user_stacks(
        self, memory: GuestMemory, state: CpuState, kernel: list[tuple[int, bytes]]
    ) -> list[tuple[int, bytes]]:
        """Copy from each word of the kernel's stacks that may be user mode's stack pointer."""
        word = state.bits // 8
        pointers = dict.fromkeys(
            int.from_bytes(data[at : at + word], "little")
            for start, data in kernel
            for offset in self.policy.user_links
            for at in range((offset - start) % PAGE, len(data), PAGE)
        )
        likely = [sp for sp in pointers if PAGE < sp < _END_OF_USER_SPACE][:_MOST_STACKS]
        return [self._copy_from(memory, state.paging, sp) for sp in likely]

    def _copy_from(self, memory: GuestMemory, space: Paging | None, sp: int) -> tuple[int, bytes]:
        start = sp - _BELOW_SP
        expected_space, page, places = self._expected
        if start & -PAGE != page or space != expected_space:
            places = memory.locate(space, start & -PAGE, self.policy.depth)
        if places:
            return start, memory.fetch(places, start % PAGE)
        return sp & -PAGE, memory.read(
            space, sp & -PAGE, self.policy.depth
        )  # A guard page lies below.
