"""Taking one snapshot of every vCPU, whether or not the guest runs."""

from contextlib import suppress
from typing import NamedTuple

from guestprof.capture.policy import GREATEST_DEPTH, CapturePolicy
from guestprof.capture.stack_copier import StackCopier
from guestprof.capture.surveyor import Surveyor
from guestprof.capture.threads.saved_stack import SavedStacks
from guestprof.capture.threads.stopped import StoppedThreads, read_stopped
from guestprof.errors import GuestMovedError
from guestprof.guest.protocol import Guest
from guestprof.machine import PAGE, CpuState, Snapshot

# How often a snapshot is begun, if someone resumes the guest in the middle of it.
_MOST_TRIES = 20


class GuestSnapshot(NamedTuple):
    """All vCPUs at one time, and the state that the guest was found in."""

    run_state: str
    vcpus: list[Snapshot]
    # Only if the policy asks for a list of them, and says how to read it.
    threads: StoppedThreads | None = None


class SnapshotTaker:
    """Stops a guest and copies generously. Unlike an engine, it works with any `Guest`."""

    def __init__(self, guest: Guest, policy: CapturePolicy) -> None:
        self._guest = guest
        self._copier = StackCopier(policy)
        self._surveyor = Surveyor(guest.cpu, policy, is_rationed=False)
        for state in guest.states():
            # The first call loads a disassembler, which is too slow to do while the guest waits.
            guest.cpu.instruction_set(state.bits, state.variant)

    def take(self, time_ns: int, policy: CapturePolicy) -> GuestSnapshot:
        for _ in range(_MOST_TRIES - 1):
            with suppress(GuestMovedError):
                return self._take(time_ns, policy)
        return self._take(time_ns, policy)

    def _take(self, time_ns: int, policy: CapturePolicy) -> GuestSnapshot:
        guest = self._guest
        self._surveyor.set_policy(policy)
        with guest.stopped() as run_state:
            is_cheap = not guest.memory_is_slow
            self._copier.policy = policy.with_depth(GREATEST_DEPTH) if is_cheap else policy
            states = enumerate(guest.states())
            vcpus = [self._snapshot(time_ns, cpu, state) for cpu, state in states]
            threads = self._threads(policy)
        return GuestSnapshot(run_state, vcpus, threads)

    def _threads(self, policy: CapturePolicy) -> StoppedThreads | None:
        guest = self._guest
        if not (policy.lists_threads and policy.threads):
            return None
        stacks = SavedStacks(guest.cpu, policy, self._surveyor.of_stopped)
        vcpus = guest.states_with_special_registers()
        return read_stopped(policy.threads, guest.memory, vcpus, stacks, policy.kernel_space)

    def _snapshot(self, time_ns: int, cpu: int, state: CpuState) -> Snapshot:
        memory = self._guest.memory
        stack = self._copier.copy(memory, state)
        # After a switch of stacks, the way back may be in a register and in no word of the stack.
        isa = self._guest.cpu.instruction_set(state.bits, state.variant)
        for base in (state.registers[number] for number in isa.frame_bases) if isa else ():
            if base >= PAGE and not any(0 <= base - start < len(data) for start, data in stack):
                stack += self._copier.copy(memory, state._replace(sp=base))
        survey = self._surveyor.of_stopped(memory, state)
        code = memory.code_window(state)
        exact = self._guest.stop_is_exact or state.halted
        return Snapshot(time_ns, cpu, state, exact=exact, code=code, stack=stack, survey=survey)
