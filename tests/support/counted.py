"""The guest whose functions have known numbers of instructions."""

from collections import Counter

from support.guests import build, physical_stacks
from support.ports import PORTS, port_kernel
from support.qemu import HEADLESS, QEMU

# The flags that record exactly its rounds.
WORK = ("--start-at", "work", "--stop-at", "finish")


def counted_command(cpu, rounds, *defines):
    """Return the command that boots tests/guests/counted.c, which explains the defines."""
    # Counting sees every block, so the boot code need not wait to be seen.
    flags = tuple(f"-D{each}" for each in (f"ROUNDS={rounds}", "NO_WAIT", *defines))
    console = (*HEADLESS, "-serial", "stdio")
    if cpu == "x86_64":
        sources = ["counted.c", *(["second_cpu.S"] if "TWICE" in defines else [])]
        return [QEMU, *console, "-kernel", str(build(*sources, flags=flags))]
    port, kernel = PORTS[cpu], port_kernel(cpu, "counted.c", flags=flags)
    return [f"qemu-system-{port.qemu}", *port.machine, *console, "-kernel", str(kernel)]


def own_counts(profile):
    """Return each function's own weight, with that of all that was inlined into it."""
    counts = Counter()
    for (names, _), weight in physical_stacks(profile).items():
        counts[names[-1]] += weight
    return counts
