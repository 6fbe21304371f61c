"""The guest of guests/threads.c, on each CPU that it runs on."""

from collections import Counter
from pathlib import Path

from support.guests import UNWIND_FLAGS, build
from support.ports import port_guest, port_kernel
from support.product import report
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


DESCRIPTION = """
[threads]
current = "current"
array = "threads"
skip = "t->state == UNUSED"
id = "t->id"
name = "t->name"
state = "t->state"
ready = "t->state == READY"
waiting_on = "t->waiting_on"
saved = { pc = "t->context.pc", sp = "t->context.sp", fp = "t->context.fp" }
"""
AS_LIST = DESCRIPTION.replace('array = "threads"', 'first = "first"\nnext = "t->next"')
# In the order of their ids.
BUSY = ["main(1)", "light(2)", "events(3)", "heavy(4)"]
ASLEEP = ["backup(5)", "restore(6)"]


def describe(text=DESCRIPTION, cpu="x86_64"):
    """Write the project's guestprof.toml. Thumb code keeps its frame pointer in r7."""
    Path("guestprof.toml").write_text(text.replace("fp =", "r7 =") if cpu == "cortex-m" else text)


def thread_totals(*flags):
    return Counter({row["name"]: row["total"] for row in report("--threads", *flags)["threads"]})
