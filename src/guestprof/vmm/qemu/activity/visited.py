"""What the host was doing for a vCPU whose thread the library of engine `inside` has signalled."""

from guestprof.errors import UnavailableError
from guestprof.host.process_memory import ProcessMemory
from guestprof.machine import CpuState
from guestprof.vmm.qemu.activity import labels
from guestprof.vmm.qemu.activity.classifier import STACK_BYTES, ActivityClassifier
from guestprof.vmm.qemu.inside.records import Visit
from guestprof.vmm.qemu.vm import Vm


class VisitActivity:
    """Labels samples from the host's registers and stack, which their visits bring along."""

    # How much of the host's stack the library is to copy.
    stack_bytes = STACK_BYTES

    def __init__(self, vm: Vm, process: ProcessMemory) -> None:
        assert vm.local
        if len(set(vm.threads)) < len(vm.threads):
            raise UnavailableError(
                "It cannot tell which of the vCPUs that share a thread the host is working for."
            )
        self._classifier = ActivityClassifier(vm.local.pid, process.read)
        self.notices = self._classifier.notices
        # Each vCPU's latest visit, with its label. All the ticks of one long wait share a visit.
        self._latest: dict[int, tuple[Visit, str]] = {}

    def label(self, state: CpuState, visit: Visit | None) -> str | None:
        """Return the label of a sample, or None if the signal did not find the thread in time."""
        if state.halted:
            return labels.GUEST_CODE
        if not (visit and visit.host):
            return None
        latest, label = self._latest.get(visit.vcpu, (None, ""))
        if latest is not visit:
            (pc, registers), (_, stack) = visit.host
            # The last of the registers is the PC.
            label = self._classifier.classify(pc, memoryview(registers).cast("Q")[:-1], stack)
            self._latest[visit.vcpu] = visit, label
        return label
