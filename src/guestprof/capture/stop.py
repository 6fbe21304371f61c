"""Engine `stop`: stop the whole guest through QEMU's gdb stub."""

from contextlib import ExitStack, nullcontext
from time import monotonic_ns

from guestprof.capture.engine import Engine
from guestprof.capture.memory import memory_in_process, memory_through_stub, open_process
from guestprof.errors import UnavailableError
from guestprof.machine import CpuState, Paging, Snapshot
from guestprof.qemu.stub import decode_hex


class StopEngine(Engine):
    name = "stop"
    default_rate = 100
    summary = "it stops the guest through the gdb stub for each sample"

    def _open(self, resources: ExitStack) -> None:
        vm = self.vm
        self._stub = vm.stub()
        with self._stub.held():
            registers, threads = self._stub.describe()[1], self._stub.threads()
        if missing := set(vm.cpu.stub_registers) - set(registers):
            raise UnavailableError(
                f"QEMU's stub lacks the registers {', '.join(sorted(missing))}.",
                "Use a newer QEMU.",
            )
        self._places = {name: registers[name] for name in vm.cpu.stub_registers}
        self._requests = [
            request
            for each in threads
            for request in (f"Hg{each}", "g", f"qThreadExtraInfo,{each}")
        ]
        try:
            process = open_process(vm)
            resources.callback(process.close)
            self.memory = memory_in_process(vm, process)
        except UnavailableError:
            self.memory = memory_through_stub(vm)

    def sample(self, time_ns: int) -> list[Snapshot]:
        start = monotonic_ns()
        memory, taken = self.memory, []
        with self._stub.held(self._requests) as replies:
            if not self._stub.holds_running_guest:
                return []
            for cpu, (registers, info) in enumerate(zip(replies[1::3], replies[2::3], strict=True)):
                if state := self._state(registers, b"halted" in decode_hex(info)):
                    stack = self.copier.copy(memory, state) if self.copier else None
                    code = memory.code_window(state) if memory.is_slow else None
                    taken.append((cpu, state, code, stack))
        self.held_ns += (monotonic_ns() - start) * len(self.vm.threads)
        return [
            Snapshot(
                time_ns,
                cpu,
                state,
                True,
                memory.code_window(state) if code is None else code,
                stack,
            )
            for cpu, state, code, stack in taken
        ]

    def _state(self, reply: bytes, halted: bool) -> CpuState | None:
        values = {name: decode_hex(reply[at.start : at.end]) for name, at in self._places.items()}
        if not all(values.values()):
            return None
        registers = {name: int.from_bytes(value, "little") for name, value in values.items()}
        return self.vm.cpu.state_from_stub(registers, halted)

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        with self._stub.held() if self.memory.is_slow else nullcontext():
            return super().read(space, address, size)
