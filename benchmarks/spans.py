"""Measures what a span costs, in C under TCG and in Python with no recorder.

Run it with `./dev bench spans` while nothing else runs.
"""

import functools
import json
import statistics
import timeit
from pathlib import Path

from support.guests import build
from support.ports import port_guest, port_kernel
from support.product import run
from support.qemu import Guest

import guestprof.guest_trace
from guestprof.spans import instrument


def in_c(guest):
    """Return the cost of a span in a guest, as a multiple of the cost of its two clock reads."""
    with guest:
        guest.wait_for("span cost: done")
        found = json.loads(run("stats", "get", "symbol:ticks", "--json", "--qmp", guest.qmp).stdout)
    ticks = [each["value"] for each in found["counters"]]
    return statistics.median(b / a for a, b in zip(ticks[::2], ticks[1::2], strict=True))


def in_python():
    """Return the cost of a call through `instrument`, as a multiple of a plain wrapper's."""

    def bare(a, b=1):
        return a

    @functools.wraps(bare)
    def wrapped(*arguments, **options):
        return bare(*arguments, **options)

    def cost(function):
        return timeit.timeit("f(1)", globals={"f": function}, number=100_000)

    instrumented = instrument(bare)
    return statistics.median(cost(instrumented) / cost(wrapped) for _ in range(21))


def main():
    kernel = build("span_cost.c", flags=(f"-I{Path(guestprof.guest_trace.__file__).parent}",))
    print(f"x86-64: a span costs {in_c(Guest('-kernel', kernel)):.2f} times two clock reads")
    for name in ("aarch64", "riscv64"):
        ratio = in_c(port_guest(name, port_kernel(name, "span_cost.c")))
        print(f"{name}: a span costs {ratio:.2f} times two clock reads")
    print(f"Python: @instrument with no recorder costs {in_python():.2f} times a plain wrapper")


if __name__ == "__main__":
    main()
