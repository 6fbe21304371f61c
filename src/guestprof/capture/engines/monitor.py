"""Engine `monitor`: ask QMP for the registers."""

from contextlib import ExitStack

from guestprof.capture.engine import PolledEngine, Tick
from guestprof.capture.source import Qualities
from guestprof.errors import UnavailableError
from guestprof.machine import Snapshot
from guestprof.vmm.qemu.connect import ADD_QMP
from guestprof.vmm.qemu.cpus.descriptor import MonitoredCpu
from guestprof.vmm.qemu.guest import QemuGuest


class MonitorEngine(PolledEngine[QemuGuest]):
    """Reads `info registers`. It takes no stacks, since the guest runs on meanwhile.

    The monitor needs QEMU's big lock, so under TCG it is biased as `stop` is.
    """

    guest_type = QemuGuest
    summary = "it asks the monitor for each PC, and takes no stacks"
    default_rate = 100
    takes_stacks = False

    def _open(self, resources: ExitStack) -> None:
        is_biased = self.guest.info.accelerator == "tcg"
        self.qualities = Qualities(is_biased=is_biased, is_exact=True, delays_guest=True)
        if not self.guest.vm.qmp:
            raise UnavailableError(
                "There is no QMP socket.", f"Start QEMU with `{ADD_QMP}` and give it with --qmp."
            )
        self.memory = self.guest.open_memory()
        self.guest.stubless().read()
        if not (isinstance(self.guest.vm.cpu, MonitoredCpu) or self.guest.keeps_pc_current):
            # Engine stop has the true PC, so this is only for when that cannot be had.
            if not self.guest.vm.has_debugger():
                raise UnavailableError(
                    "This QEMU's monitor shows an old PC while the guest runs.",
                    "Use QEMU 8.1 or later.",
                )
            self.summary += ". This QEMU's PC lags, so a function's time may go to its caller"

    def sample(self, time_ns: int) -> Tick:
        snapshots, exact = [], self.qualities.is_exact
        vm = self.guest.vm
        for cpu, (_, state) in zip(vm.numbers, self.guest.stubless().read(), strict=False):
            code, survey = self.code_window(state), self.surveyor.confirm(self.memory, state)
            thread = self.thread_of(cpu, state)
            snapshots.append(
                Snapshot(time_ns, cpu, state, exact, code, None, survey, thread=thread)
            )
            self.surveyor.prepare(self.memory, state)  # For the next sample.
        return snapshots


ENGINE = MonitorEngine
