"""The guest of guests/threads.c, on each CPU that it runs on."""

from support.guests import UNWIND_FLAGS, build
from support.ports import port_guest, port_kernel
from support.qemu import Guest

THREADED_CPUS = ("x86_64", "aarch64", "riscv64", "cortex-m")


def threads_kernel(cpu="x86_64", *flags):
    if cpu == "x86_64":
        return build("threads.c", flags=(*UNWIND_FLAGS["eh-frame"], *flags))
    return port_kernel(cpu, "threads.c", flags=flags)


def threads_guest(cpu="x86_64", *flags, **options):
    kernel = threads_kernel(cpu, *flags)
    if cpu == "x86_64":
        return Guest("-kernel", kernel, **options)
    return port_guest(cpu, kernel, **options)
