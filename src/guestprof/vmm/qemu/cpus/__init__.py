"""Where QEMU has each CPU's registers: in its memory, in its gdb stub and in its monitor."""

from guestprof.errors import GuestprofError
from guestprof.vmm.qemu.cpus.aarch64 import QemuAarch64
from guestprof.vmm.qemu.cpus.arm import QemuArm, QemuCortexM
from guestprof.vmm.qemu.cpus.descriptor import QemuCpu
from guestprof.vmm.qemu.cpus.riscv import QemuRiscv
from guestprof.vmm.qemu.cpus.x86 import QemuX86

QEMU_CPUS: tuple[QemuCpu, ...] = (
    QemuX86(64),
    QemuX86(32),
    QemuAarch64(),
    QemuArm(),
    QemuCortexM(),
    QemuRiscv(64),
    QemuRiscv(32),
)


def qemu_cpu_named(name: str) -> QemuCpu:
    """Return the first descriptor for a name: ours, a QEMU target's, or one that a stub gives."""
    for cpu in QEMU_CPUS:
        if name in (cpu.arch.name, cpu.target, cpu.stub_architecture):
            return cpu
    raise GuestprofError(
        f"This QEMU emulates {name}, which guestprof cannot profile.",
        f"It supports: {', '.join(cpu.arch.name for cpu in QEMU_CPUS)}.",
    )
