"""One exact picture of all vCPUs, whether or not the guest runs."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import NamedTuple

from guestprof.capture.stack_copier import GREATEST_DEPTH, StackCopier
from guestprof.capture.surveyor import Surveyor
from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process import ProcessMemory
from guestprof.machine import PAGE, CpuState, Paging, Snapshot
from guestprof.vmm.qemu.memory import (
    memory_in_process,
    memory_through_monitor,
    memory_through_stub,
    open_process,
)
from guestprof.vmm.qemu.vm import Vm


class Still(NamedTuple):
    run_state: str
    snapshots: list[Snapshot]


class StillCamera:
    """Unlike an engine, it traces nothing, and either socket is enough."""

    def __init__(self, vm: Vm) -> None:
        self._vm = vm
        self.copier = StackCopier()
        self.surveyor = Surveyor(vm.cpu, is_thrifty=False)
        for state in self._states():
            vm.cpu.instruction_set(state.bits, state.variant)  # Too slow for a hold, at first.
        self._process: ProcessMemory | None = None
        with suppress(UnavailableError):
            self._process = open_process(vm)
        self._memory: GuestMemory | None = None

    def take(self, time_ns: int) -> Still:
        vm = self._vm
        with ctrl_z_put_off():
            # Firmware changes the memory map, so an earlier picture's may be out of date.
            memory = self._memory = self._open_memory()
            if not memory.is_slow:
                self.copier.deepen(GREATEST_DEPTH)
            run_state = vm.qmp.execute("query-status")["status"] if vm.qmp else None
            with vm.held():
                snapshots = [
                    self._snapshot(memory, time_ns, cpu, state)
                    for cpu, state in enumerate(self._states())
                ]
                return Still(run_state or self._run_state_from_stub(), snapshots)

    def _states(self) -> list[CpuState]:
        return [state for _, state in self._vm.observe()]

    def _snapshot(self, memory: GuestMemory, time_ns: int, cpu: int, state: CpuState) -> Snapshot:
        stack = self.copier.copy(memory, state)
        # After a switch of stacks, the way back may be in a register and in no word of the stack.
        isa = self._vm.cpu.instruction_set(state.bits, state.variant)
        for base in (state.registers[number] for number in isa.frame_bases) if isa else ():
            if base >= PAGE and not any(0 <= base - start < len(data) for start, data in stack):
                stack += self.copier.copy(memory, state._replace(sp=base))
        survey = self.surveyor.of_stopped(memory, state)
        return Snapshot(time_ns, cpu, state, True, memory.code_window(state), stack, survey)

    def _open_memory(self) -> GuestMemory:
        vm = self._vm
        if self._process:
            with suppress(UnavailableError):
                return memory_in_process(vm, self._process)
        return memory_through_monitor(vm) if vm.qmp else memory_through_stub(vm)

    def _run_state_from_stub(self) -> str:
        if self._vm.stub().holds_running_guest:
            return "running"
        # "VM status: paused", with any more exact state in brackets after it.
        return self._vm.human("info status").split()[-1].strip("()")

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """Memory that does not change, such as code, after a picture has been taken."""
        assert self._memory
        needs_hold = self._memory.is_slow and not self._vm.qmp
        with ctrl_z_put_off(), self._vm.held() if needs_hold else nullcontext():
            return self._memory.read(space, address, size)

    def close(self) -> None:
        if self._process:
            self._process.close()


@contextmanager
def ctrl_z_put_off() -> Iterator[None]:
    """If we were suspended during a hold, the guest would stay paused for as long."""
    came: list[int] = []
    earlier = signal.signal(signal.SIGTSTP, lambda number, _: came.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, earlier)
        if came:
            signal.raise_signal(signal.SIGTSTP)
