"""Mending samples that catch a vCPU half-way through a change of privilege.

An emulator writes the mode and the PC one after the other. A program's PC in kernel mode would have
that program taken for a kernel, and its names given to whatever else is linked at that address.
"""

from guestprof.arch.descriptor import Cpu
from guestprof.guest.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, Privilege

# More kernel-mode samples in a row on user mode's pages mean a kernel that protects nothing.
_MOST_ACCIDENTS_IN_A_ROW = 8
_MOST_REMEMBERED = 1 << 14


class PrivilegeChecker:
    """Checks each sample's privilege against what the page tables allow at its PC."""

    def __init__(self, cpu: Cpu, memory: GuestMemory) -> None:
        self._cpu, self._memory = cpu, memory
        # The pages on which a sample's privilege has agreed with the tables.
        self._kernel_pages: set[int] = set()
        self._user_pages: set[int] = set()
        # How many of the latest kernel-mode samples were on user mode's pages.
        self._accidents_in_a_row = 0

    def corrected(self, state: CpuState) -> CpuState | None:
        """Return the state with its privilege corrected from the PC.

        The result is None if it is in doubt, and no sample has yet shown where the kernel lies.
        """
        page, is_user_mode = state.pc & -PAGE, state.privilege is Privilege.USER
        agreed = self._user_pages if is_user_mode else self._kernel_pages
        if state.paging is not None and not state.halted and page not in agreed:
            is_user_page = self._cpu.user_may_run(self._memory.read_physical, state.paging, page)
            if is_user_page is None:
                return state
            if is_user_page != is_user_mode:
                return self._with_other_privilege(state)
            if len(agreed) >= _MOST_REMEMBERED:
                agreed.clear()
            agreed.add(page)
        if not (is_user_mode or state.halted):
            self._accidents_in_a_row = 0
        return state

    def _with_other_privilege(self, state: CpuState) -> CpuState | None:
        if state.privilege is Privilege.USER:
            return state._replace(privilege=Privilege.KERNEL)
        self._accidents_in_a_row += 1
        if self._accidents_in_a_row > _MOST_ACCIDENTS_IN_A_ROW:
            return state
        return state._replace(privilege=Privilege.USER) if self._kernel_pages else None
