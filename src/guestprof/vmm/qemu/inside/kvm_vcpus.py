"""The vCPUs of a QEMU that uses KVM, whose registers the library asks the host's kernel for."""

import os
import re
import struct
from contextlib import suppress
from pathlib import Path

from guestprof.arch.x86.cpu import EFER_LONG_MODE, USER_RING
from guestprof.errors import UnavailableError
from guestprof.machine import CpuState
from guestprof.vmm.kvm.registers import REGS_SIZE, SREGS_SIZE, cpu_state
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.inside.modes import Modes, x86_spaces
from guestprof.vmm.qemu.inside.plan import Field, Vcpu
from guestprof.vmm.qemu.inside.records import Values
from guestprof.vmm.qemu.inside.trees import ZERO, Choice, Mode, Tree, if_set
from guestprof.vmm.qemu.inside.vcpus import Vcpus

# The values are the words of `struct kvm_state` in library/visit.c, and these are their indexes.
# Source (Linux 6.1): kvm_regs, kvm_segment and kvm_sregs in arch/x86/include/uapi/asm/kvm.h.
_RSP, _RIP, _CS_BASE, _CS_FLAGS, _SS_FLAGS = 6, 16, 18, 20, 35
_CR0, _CR3, _CR4, _EFER, _RUN_STATE = 46, 48, 49, 51, 57
# The general registers by their DWARF numbers, which have rbx and rdx, and rbp and rsp, swapped.
_GENERAL = dict(enumerate((0, 3, 2, 1, 4, 5, 7, 6, *range(8, 16))))
# The bytes dpl, db and l in a segment's last word.
_RING, _IS_32_BIT, _IS_64_BIT = 0xFF, 0xFF << 8, 0xFF << 24
# Source (Linux 6.1): KVM_MP_STATE_* in include/uapi/linux/kvm.h. Those between wait to be started.
_RUNNABLE, _HALTED = 0, 3

_VALUES = struct.Struct(f"<{_RUN_STATE + 1}Q")
_OWN_INTERRUPTS = re.compile(r"\bkernel[-_]irqchip=(off|no|false)\b")


def kvm_modes() -> Modes:
    spaces = x86_spaces(_CR0, _CR3, _CR4, (_EFER, EFER_LONG_MODE))

    def by_ring(word_size: int, pc_base: int = ZERO) -> Tree:
        user, kernel = (Mode(word_size, is_user, spaces, pc_base) for is_user in (True, False))
        return Choice(_SS_FLAGS, _RING, USER_RING, user, kernel)

    narrow = if_set(_CS_FLAGS, _IS_32_BIT, by_ring(4), by_ring(4, _CS_BASE))
    tree = if_set(_EFER, EFER_LONG_MODE, if_set(_CS_FLAGS, _IS_64_BIT, by_ring(8), narrow), narrow)
    return Modes(_RUN_STATE + 1, tree, _RIP, _RSP, _RUN_STATE, _HALTED, registers=_GENERAL)


def kvm_state(values: Values) -> CpuState:
    data = _VALUES.pack(*values)
    regs, sregs = data[:REGS_SIZE], data[REGS_SIZE : REGS_SIZE + SREGS_SIZE]
    return cpu_state(regs, sregs, halted=values[_RUN_STATE] != _RUNNABLE)


class KvmVcpus(Vcpus):
    """Making one raises UnavailableError for any other accelerator, or any CPU but x86-64."""

    def __init__(self, guest: QemuGuest) -> None:
        vm = guest.vm
        assert vm.local
        if vm.accelerator != "kvm" or guest.cpu.name != "x86_64":
            raise UnavailableError("It serves TCG, and KVM on x86-64, but not this accelerator.")
        if any(map(_OWN_INTERRUPTS.search, vm.local.process.cmdline())):
            raise UnavailableError(
                "With kernel-irqchip=off, KVM does not say which vCPUs are idle."
            )
        self._guest, self._pid = guest, vm.local.pid
        self.modes = kvm_modes()
        self.fields = [Field(at, 8) for at in range(0, _VALUES.size, 8)]

    def find(self) -> None:
        """Match QEMU's vCPUs with its descriptors, which KVM names after their APIC ids.

        Source (7.2, 10.0, 11.1): kvm_arch_vcpu_id in target/i386/kvm/kvm.c.
        """
        qmp, descriptors = self._guest.vm.qmp, {}
        assert qmp
        for link in Path(f"/proc/{self._pid}/fd").glob("*"):
            with suppress(OSError):
                descriptors[os.readlink(link)] = int(link.name)
        self.vcpus = []
        for each in qmp.execute("query-cpus-fast"):
            apic_id = qmp.execute("qom-get", {"path": each["qom-path"], "property": "apic-id"})
            if (descriptor := descriptors.get(f"anon_inode:kvm-vcpu:{apic_id}")) is None:
                raise UnavailableError(f"QEMU's descriptor of vCPU {each['cpu-index']} is hidden.")
            self.vcpus.append(Vcpu(each["cpu-index"], each["thread-id"], descriptor))

    def state(self, values: Values) -> CpuState:
        return kvm_state(values)

    def states_now(self) -> list[CpuState]:
        return self._guest.states()
