"""Engine `stop`: stop the whole guest through QEMU's gdb stub."""

from contextlib import ExitStack, nullcontext
from time import monotonic_ns

from guestprof.capture.engine import Engine
from guestprof.errors import UnavailableError
from guestprof.machine import Paging, Snapshot
from guestprof.vmm.qemu.memory import memory_in_process, memory_through_stub, open_process


class StopEngine(Engine):
    name = "stop"
    default_rate = 100
    summary = "it stops the guest through the gdb stub for each sample"

    def _open(self, resources: ExitStack) -> None:
        vm = self.vm
        self._stub = vm.stub()
        self._registers = vm.stub_registers
        try:
            process = open_process(vm)
            resources.callback(process.close)
            self.memory = memory_in_process(vm, process)
        except UnavailableError:
            self.memory = memory_through_stub(vm)

    def sample(self, time_ns: int) -> list[Snapshot]:
        start = monotonic_ns()
        memory, taken = self.memory, []
        with self._stub.held(self._registers.requests) as replies:
            if not self._stub.holds_running_guest:
                return []
            for cpu, observed in enumerate(self._registers.read(replies)):
                if observed:
                    state = observed[1]
                    stack = self.copier.copy(memory, state) if self.copier else None
                    is_urgent = memory.is_slow or self.surveyor.is_on
                    code = memory.code_window(state, self.surveyor.is_on) if is_urgent else None
                    survey = self.surveyor.of_stopped(memory, state)
                    taken.append((cpu, state, code, stack, survey))
        self.held_ns += (monotonic_ns() - start) * len(self.vm.threads)
        return [
            Snapshot(
                time_ns,
                cpu,
                state,
                True,
                memory.code_window(state, self.surveyor.is_on) if code is None else code,
                stack,
                survey,
            )
            for cpu, state, code, stack, survey in taken
        ]

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        with self._stub.held() if self.memory.is_slow else nullcontext():
            return super().read(space, address, size)
