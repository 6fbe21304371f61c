"""Mending samples that catch QEMU half-way through a change of privilege.

QEMU writes the mode and the PC one after the other. A program's PC in kernel mode would have that
program taken for a kernel, and its names given to whatever else is linked at that address.
"""

from guestprof.arch.descriptor import Cpu
from guestprof.guest.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, Privilege

# So many kernel-mode samples in a row on user mode's pages mean a kernel that protects nothing.
_NO_ACCIDENT = 8
_MOST_REMEMBERED = 1 << 14


class ModeChecker:
    def __init__(self, cpu: Cpu, memory: GuestMemory) -> None:
        self._cpu, self._memory = cpu, memory
        self._kernel_pages: set[int] = set()
        self._user_pages: set[int] = set()
        self._in_a_row = 0

    def settled(self, state: CpuState) -> CpuState | None:
        """With the privilege that its PC has. None while it is too early to tell."""
        page, is_user = state.pc & -PAGE, state.privilege is Privilege.USER
        agreed = self._user_pages if is_user else self._kernel_pages
        if state.paging is None or state.halted or page in agreed:
            self._in_a_row *= is_user or state.halted
            return state
        is_users = self._cpu.user_may_run(self._memory.read_physical, state.paging, page)
        if is_users is None:
            return state
        if is_users == is_user:
            if len(agreed) >= _MOST_REMEMBERED:
                agreed.clear()
            agreed.add(page)
            self._in_a_row *= is_user
            return state
        if is_user:
            return state._replace(privilege=Privilege.KERNEL)
        self._in_a_row += 1
        if self._in_a_row > _NO_ACCIDENT:
            return state
        return state._replace(privilege=Privilege.USER) if self._kernel_pages else None
