"""Engine `stop`: stop the whole guest through QEMU's gdb stub."""

from contextlib import ExitStack, nullcontext
from time import monotonic_ns

from guestprof.capture.engine import PolledEngine, Tick
from guestprof.capture.source import Qualities
from guestprof.machine import Paging, Snapshot
from guestprof.vmm.qemu.guest import QemuGuest


class StopEngine(PolledEngine[QemuGuest]):
    """Stops every vCPU for each sample, as a debugger would.

    A stop needs QEMU's big lock. Under TCG a vCPU lets go of that only at some instructions, so the
    samples gather there.
    """

    guest_type = QemuGuest
    summary = "it stops the guest through the gdb stub for each sample"
    default_rate = 100
    always_stops_guest = True

    def _open(self, resources: ExitStack) -> None:
        self.qualities = Qualities(is_biased=self.guest.info.accelerator == "tcg", is_exact=True)
        self._stub = self.guest.vm.stub()
        self._registers = self.guest.vm.stub_registers
        self.memory = self.guest.open_memory(prefer_stub=True)

    def follow_vcpus(self) -> None:
        self._registers = self.guest.vm.stub_registers

    def sample(self, time_ns: int) -> Tick:
        start = monotonic_ns()
        memory, snapshots = self.memory, []
        # Code is read after the stop, unless that would need another stop, or the program that the
        # code belongs to could have ended by then.
        reads_code_at_once = memory.is_slow or self.surveyor.is_on
        with self._stub.held(self._registers.requests) as replies:
            if not self._stub.holds_running_guest:
                return []
            for cpu, observed in zip(
                self.guest.vm.numbers, self._registers.read(replies), strict=False
            ):
                if observed:
                    _, state = observed
                    stack = self.copier.copy(memory, state) if self.copier else None
                    code = self.code_window(state) if reads_code_at_once else b""
                    survey = self.surveyor.of_stopped(memory, state)
                    exact = self.qualities.is_exact
                    snapshots.append(Snapshot(time_ns, cpu, state, exact, code, stack, survey))
        self.held_ns += (monotonic_ns() - start) * self.guest.info.vcpus
        if reads_code_at_once:
            return snapshots
        return [each._replace(code=self.code_window(each.state)) for each in snapshots]

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        with self._stub.held() if self.memory.is_slow else nullcontext():
            return super().read(space, address, size)


ENGINE = StopEngine
