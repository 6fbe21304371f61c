"""The portable guests, built with one cross compiler for each CPU and kind of page table."""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from guestprof.demo.build import SOURCE
from support.guests import SOURCES, UNWIND_FLAGS, build_folder
from support.qemu import Guest


class Port(NamedTuple):
    qemu: str
    machine: tuple[str, ...]
    boot: str
    base: int
    flags: tuple[str, ...]


def _i386(levels, qemu="i386"):
    flags = ("-target", "x86-freestanding-none", "-mcpu=i686", "-mgeneral-regs-only")
    return Port(qemu, ("-cpu", "max"), "i386.S", 0x100000, (*flags, f"-DLEVELS={levels}"))


def _aarch64(page_bits, *flags, cpu="cortex-a57"):
    flags = (
        "-target",
        "aarch64-freestanding-none",
        "-mstrict-align",
        f"-DPAGE_BITS={page_bits}",
        *flags,
    )
    return Port("aarch64", ("-M", "virt", "-cpu", cpu), "aarch64.S", 0x40200000, flags)


def _riscv(bits, mode):
    flags = ("-target", f"riscv{bits}-freestanding-none", "-mcmodel=medany", f"-DMODE={mode}")
    return Port(f"riscv{bits}", ("-M", "virt", "-bios", "none"), "riscv.S", 0x80000000, flags)


def _arm(tables, kind="arm"):
    flags = ("-target", f"{kind}-freestanding-eabi", "-mcpu=cortex_a15", "-mno-unaligned-access")
    machine = ("-M", "virt", "-cpu", "cortex-a15")
    return Port("arm", machine, "arm.S", 0x40200000, (*flags, f"-DTABLES={tables}"))


_CORTEX_M = ("-target", "thumb-freestanding-eabi", "-mcpu=cortex_m3")

PORTS = {
    "i386": _i386(2),
    "i386-pae": _i386(3),
    "i386-flat": _i386(0),
    "i386-in-x86_64": _i386(2, "x86_64"),
    "i386-pae-in-x86_64": _i386(3, "x86_64"),
    "aarch64": _aarch64(12),
    "aarch64-64k": _aarch64(16),
    "aarch64-flat": _aarch64(0),
    "aarch64-signed": _aarch64(12, "-mbranch-protection=pac-ret", cpu="max,pauth-impdef=on"),
    "arm": _arm(1),
    "arm-long": _arm(2),
    "arm-thumb": _arm(1, "thumb"),
    "arm-flat": _arm(0),
    "cortex-m": Port("arm", ("-M", "mps2-an385"), "cortex-m.S", 0, _CORTEX_M),
    "riscv64": _riscv(64, 8),
    "riscv64-sv48": _riscv(64, 9),
    "riscv64-sv57": _riscv(64, 10),
    "riscv64-flat": _riscv(64, 0),
    "riscv64-sbi": _riscv(64, 0)._replace(machine=("-M", "virt"), boot="sbi.S", base=0x80200000),
    "riscv32": _riscv(32, 1),
    "riscv32-flat": _riscv(32, 0),
}
CPUS = ("i386", "aarch64", "arm", "cortex-m", "riscv64", "riscv32")

# Machines with two clusters of CPUs. Their whole guest is its boot code, so `source` is None.
_CLUSTERED = {
    "sifive_u": _riscv(64, 0)._replace(
        machine=("-M", "sifive_u", "-smp", "3", "-bios", "none"), boot="clusters.S"
    ),
    "mps2-an521": Port("arm", ("-M", "mps2-an521"), "clusters.S", 0x10000000, _CORTEX_M),
    "xlnx-zcu102": _aarch64(0)._replace(
        machine=("-M", "xlnx-zcu102", "-smp", "6"),
        boot="clusters.S",
        base=0x200000,
    ),
}


@cache
def port_kernel(name, source="phases.c", unwinding="eh-frame", flags=()):
    port, folder = (PORTS | _CLUSTERED)[name], Path(tempfile.mkdtemp(dir=build_folder()))
    script = (SOURCES / "ports/link.ld").read_text().replace("BASE;", f"{port.base:#x};")
    if "-g0" in UNWIND_FLAGS[unwinding]:  # With -g0 itself, zig would strip the symbols too.
        script = script.replace("    .data :", "    /DISCARD/ : { *(.debug_*) }\n    .data :")
    (folder / "link.ld").write_text(script)
    command = [
        *(sys.executable, "-m", "ziglang", "cc", *port.flags, "-O2", "-g", "-ffreestanding"),
        *("-nostdlib", "-static", "-fno-pic", "-fno-stack-protector", f"-I{SOURCE}"),
        f"-I{SOURCE.parents[1] / 'guest_trace'}",
        f"-DUSER={int(source == 'user.c')}",
        *(flag for flag in UNWIND_FLAGS[unwinding] if flag != "-g0"),
        *flags,
        *("-T", folder / "link.ld", SOURCES / "ports" / port.boot),
        *([SOURCES / source] if source else []),
    ]
    subprocess.run([*command, "-o", folder / "kernel"], check=True, timeout=200)
    return folder / "kernel"


def port_guest(name, kernel, *arguments, **options):
    port = (PORTS | _CLUSTERED)[name]
    program = f"qemu-system-{port.qemu}"
    return Guest(*port.machine, "-kernel", kernel, *arguments, program=program, **options)
