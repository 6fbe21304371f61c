"""Telling which thread a vCPU is running, for the engines that sample from Python."""

from contextlib import suppress

from guestprof.arch.register_names import register_values
from guestprof.capture.threads.reader import ThreadReader
from guestprof.guest.memory import GuestMemory
from guestprof.machine import CpuState, Paging, Privilege, ThreadLabel
from guestprof.recipes.steps import RecipeError
from guestprof.recipes.threads import ThreadRecipes


class Labeller:
    """Follows `current`, `id` and `name`. The library of engine `inside` does the same in C."""

    def __init__(self, recipes: ThreadRecipes) -> None:
        self._recipes, self._needs_registers = recipes, bool(recipes.registers_needed)
        # A program's page tables may lack the kernel. This is the latest space that had it.
        self._kernel_space: Paging | None = None

    def label(self, memory: GuestMemory, cpu: int, state: CpuState) -> ThreadLabel | None:
        """Return a vCPU's thread, or None if it has none or that cannot be read."""
        is_kernel = state.privilege is Privilege.KERNEL
        if self._needs_registers and not is_kernel:
            return None  # The registers are the program's.
        registers = register_values(state, {}) if self._needs_registers else {}
        for space in dict.fromkeys((state.paging, self._kernel_space or state.paging)):
            reader = ThreadReader(self._recipes, memory, space)
            with suppress(RecipeError):
                thread = reader.current(cpu, registers)
                self._kernel_space = space
                return reader.label(thread) if thread else None
        return None
