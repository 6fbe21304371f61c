"""Making a snapshot of a thread that is not running, from the registers that it has saved."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import cast

from guestprof.arch.descriptor import Cpu
from guestprof.arch.register_names import PC
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.stack_copier import StackCopier
from guestprof.capture.threads.reader import ThreadReader
from guestprof.guest.memory import GuestMemory
from guestprof.machine import CpuState, Privilege, Snapshot, Survey
from guestprof.recipes.steps import RecipeError

# So much of each thread's stack is copied at most, as there may be thousands.
_GREATEST_DEPTH = 64 * 1024


class SavedStacks:
    """Copies what the unwinder needs of sleeping threads, as a policy asks."""

    def __init__(
        self,
        cpu: Cpu,
        policy: CapturePolicy,
        survey: Callable[[GuestMemory, CpuState], Survey | None],
    ) -> None:
        self._cpu, self._survey = cpu, survey
        depth = min(policy.depth, _GREATEST_DEPTH)
        self._copier = StackCopier(CapturePolicy(depth=depth, user_links=policy.user_links))

    def snapshot(
        self, reader: ThreadReader, thread: int, saved: Mapping[int, int], vcpu: CpuState
    ) -> Snapshot | None:
        """Return a thread's snapshot. `vcpu` is in the kernel's mode, which the thread shares."""
        memory, bits = reader.memory, reader.recipes.bits
        if not (isa := self._cpu.instruction_set(bits, vcpu.variant)):
            return None
        pc, sp = saved[PC] & ~isa.mode_bit, saved[isa.sp]
        # The unwinder takes None for a register whose value is not known.
        registers = cast(tuple[int, ...], tuple(map(saved.get, range(len(vcpu.registers)))))
        state = CpuState(
            pc, sp, registers, bits, Privilege.KERNEL, False, reader.space, vcpu.variant
        )
        with suppress(RecipeError):
            if reader.space and (root := reader.value(reader.recipes.space, thread)):
                own = reader.space._replace(root=root)
                if (top := memory.read(own, sp, 64)) and top == memory.read(reader.space, sp, 64):
                    state = state._replace(paging=own)
        stack = self._copier.copy(memory, state)
        survey = self._survey(memory, state) if state.paging != reader.space else None
        # A halted vCPU's PC is named by the instruction before it, as a return address has to be.
        before = memory.read(state.paging, pc - isa.longest_call, isa.longest_call)
        is_return = bool(isa.calls_ending_at(before, pc))
        state = state._replace(halted=is_return)
        return Snapshot(0, 0, state, True, memory.code_window(state), stack, survey)
