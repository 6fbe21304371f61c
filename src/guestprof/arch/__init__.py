"""One descriptor per CPU. No other package names a CPU."""

from guestprof.arch.aarch64.cpu import Aarch64
from guestprof.arch.arm.cpu import Arm, CortexM
from guestprof.arch.descriptor import Cpu
from guestprof.arch.riscv.cpu import Riscv
from guestprof.arch.x86.cpu import X86
from guestprof.errors import GuestprofError

CPUS: tuple[Cpu, ...] = (X86(64), X86(32), Aarch64(), Arm(), CortexM(), Riscv(64), Riscv(32))


def cpu_named(name: str) -> Cpu:
    """The descriptor for a QEMU target, or for the architecture that its gdb stub announces."""
    for cpu in CPUS:
        if name in (cpu.name, cpu.stub_architecture):
            return cpu
    raise GuestprofError(
        f"This QEMU emulates {name}, which guestprof cannot profile.",
        f"It supports: {', '.join(cpu.name for cpu in CPUS)}.",
    )
