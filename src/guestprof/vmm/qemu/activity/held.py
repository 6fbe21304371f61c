"""What the host is doing for a vCPU whose thread is held with ptrace."""

from typing import NamedTuple

from guestprof.host.process_memory import ProcessMemory
from guestprof.host.thread_registers import ThreadRegisters, held_registers
from guestprof.vmm.qemu.activity import labels
from guestprof.vmm.qemu.activity.classifier import STACK_BYTES, ActivityClassifier
from guestprof.vmm.qemu.cpu_objects import find_running_flag
from guestprof.vmm.qemu.vm import Vm


class HostMoment(NamedTuple):
    """What is copied while a thread is held, to be labelled once it runs again."""

    registers: ThreadRegisters
    stack: bytes


class HeldActivity:
    """Labels the samples of an engine that holds each vCPU's thread."""

    def __init__(self, vm: Vm, process: ProcessMemory) -> None:
        assert vm.local
        self._vm, self._process = vm, process
        self._classifier = ActivityClassifier(vm.local.pid, process.read)
        self.notices = self._classifier.notices
        # For each vCPU, the address of its running flag, if it has been found.
        self._running: list[int | None] = []

    def follow_vcpus(self, halted_flags: list[int]) -> None:
        """Take note of the vCPUs, by the addresses of their halted flags."""
        vcpus = zip(self._vm.threads, halted_flags, strict=False)
        self._running = [find_running_flag(self._process, *each) for each in vcpus]

    def copy(self, index: int, thread: int) -> HostMoment | str:
        """Copy from the held thread of the vCPU at `index`, or return its label if it is known."""
        # The thread may be shared, as it is under -icount or `-accel tcg,thread=single`.
        for other, (its_thread, flag) in enumerate(
            zip(self._vm.threads, self._running, strict=False)
        ):
            if other != index and its_thread == thread:
                if flag is None:
                    return labels.EMULATOR
                if self._process.read(flag, 1) == b"\1":
                    return labels.OTHER_VCPU
        registers = held_registers(thread)
        if self._classifier.is_translated(registers.pc):
            return labels.GUEST_CODE
        return HostMoment(registers, self._process.read(registers.sp, STACK_BYTES))

    def label(self, moment: HostMoment | str | None) -> str:
        """Return the label of what `copy` gave. None stands for a halted vCPU."""
        if isinstance(moment, HostMoment):
            registers = moment.registers
            return self._classifier.classify(registers.pc, registers.general, moment.stack)
        return moment or labels.GUEST_CODE
