"""Engine `monitor`: ask QMP for the registers. It takes no stacks, since the guest runs on."""

from contextlib import ExitStack

from guestprof.arch.descriptor import MonitoredCpu
from guestprof.capture.engine import Engine
from guestprof.errors import UnavailableError
from guestprof.machine import Snapshot
from guestprof.vmm.qemu.connect import ADD_QMP
from guestprof.vmm.qemu.memory import memory_in_process, memory_through_monitor, open_process


class MonitorEngine(Engine):
    name = "monitor"
    default_rate = 100
    summary = "it asks the monitor for each PC, and takes no stacks"

    def _open(self, resources: ExitStack) -> None:
        if not isinstance(self.vm.cpu, MonitoredCpu):
            raise UnavailableError("For this CPU, the monitor does not show which vCPUs are idle.")
        if not self.vm.qmp:
            raise UnavailableError(
                "There is no QMP socket.", f"Start QEMU with `{ADD_QMP}` and give it with --qmp."
            )
        self.copier = None
        try:
            process = open_process(self.vm)
            resources.callback(process.close)
            self.memory = memory_in_process(self.vm, process)
        except UnavailableError:
            self.memory = memory_through_monitor(self.vm)

    def sample(self, time_ns: int) -> list[Snapshot]:
        snapshots = []
        for cpu, (_, state) in enumerate(self.vm.observe()):
            code, survey = (
                self.memory.code_window(state, self.surveyor.is_on),
                self.surveyor.confirm(self.memory, state),
            )
            snapshots.append(Snapshot(time_ns, cpu, state, True, code, None, survey))
            self.surveyor.prepare(self.memory, state)  # For the next sample.
        return snapshots
