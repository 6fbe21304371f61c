"""One descriptor for each CPU, as its architecture defines it, whatever runs the guest."""

from guestprof.arch.aarch64.cpu import Aarch64
from guestprof.arch.arm.cpu import Arm, CortexM
from guestprof.arch.descriptor import Cpu
from guestprof.arch.riscv.cpu import Riscv
from guestprof.arch.x86.cpu import X86
from guestprof.errors import GuestprofError

CPUS: tuple[Cpu, ...] = (X86(64), X86(32), Aarch64(), Arm(), CortexM(), Riscv(64), Riscv(32))


def cpu_named(name: str) -> Cpu:
    """Return the descriptor with a name, such as a recording holds."""
    for cpu in CPUS:
        if cpu.name == name:
            return cpu
    raise GuestprofError(
        f"guestprof knows no CPU called {name!r}.",
        f"It supports: {', '.join(cpu.name for cpu in CPUS)}.",
    )
