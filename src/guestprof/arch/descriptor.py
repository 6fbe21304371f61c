"""What a port to a CPU must provide."""

from abc import ABC, abstractmethod

from guestprof.arch import paging
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat, Use
from guestprof.machine import CpuState, Paging, Read


class Cpu(ABC):
    """One kind of CPU: how it maps memory, and what code it runs.

    Each also has a method `state`, which makes a `CpuState` of its own registers. Where those are
    to be had is for the package of a virtual machine monitor to know.
    """

    # Recordings hold this, so it cannot change.
    name: str
    # The machines of the ELF files whose code it can run.
    elf_machines: tuple[str, ...]
    # Whether it is usual for its kernels to leave a program's page tables at each trap.
    kernels_leave_user_space = False

    @abstractmethod
    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        """Return the format and the root of an address's tables, or None if it cannot be mapped."""

    @abstractmethod
    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        """Return the code that a mode runs, or None for a mode whose stacks are not walked."""

    def could_be_firmware(self, state: CpuState) -> bool:
        """Return whether the CPU is in a mode that firmware runs in and that kernels soon leave."""
        return state.paging is None

    def is_parked(self, state: CpuState, window: bytes) -> bool:
        """Return whether the CPU only waits, in a loop that an emulator runs instead of halting.

        `window` is the aligned piece of code that holds the PC.
        """
        return False

    def translate(
        self, read_physical: Read, space: Paging, address: int, size: int
    ) -> list[tuple[int, int]]:
        """Return the (physical address, size) pieces of a range, up to its first unmapped byte."""
        if not (found := self.page_tables(space, address)):
            return []
        tables, root = found
        return paging.translate(tables, read_physical, root, address, size)

    def user_may_run(self, read_physical: Read, space: Paging, address: int) -> bool | None:
        """Return whether user mode may run the code at an address, or None if it is not mapped."""
        if not (found := self.page_tables(space, address)):
            return None
        tables, root = found
        use = paging.use_at(tables, read_physical, root, address)
        return None if use is None else use >= Use.CODE

    def user_runs(self, read_physical: Read, space: Paging) -> list[tuple[int, int, Use]]:
        """Return (start, end, use) of user mode's code and constants, in order.

        Where the upper half of the root table maps the top of the address space, it is left out.
        """
        if not (found := self.page_tables(space, 0)):
            return []
        tables, root = found
        top = tables.levels[0]
        end = top.entries << top.shift
        is_one_piece = self.page_tables(space, end - 1) == found
        return paging.user_runs(tables, read_physical, root, end if is_one_piece else end // 2)
