"""Measures each engine's misplaced time and share of right stacks on each CPU.

The guest is the one that times itself. Run it with `./dev bench cpus` while nothing else runs.
"""

import argparse
import subprocess

from sampling import Method, measure_guest
from support.ports import CPUS, port_guest, port_kernel
from support.qemu import QEMU

METHODS = [Method("direct", 2000, True), Method("stop", 300, True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=50, help="sampled windows for each engine")
    windows = parser.parse_args().windows
    print(subprocess.check_output([QEMU, "--version"], text=True, timeout=30).partition("\n")[0])
    print("| CPU | `direct`: misplaced | right stacks | `stop`: misplaced | right stacks |")
    print("|---|--:|--:|--:|--:|")
    for name in CPUS:
        cells = [name]
        for method in METHODS:
            kernel = port_kernel(name)
            with port_guest(name, kernel) as guest:
                version = guest.monitor.execute("query-version")["qemu"]
                is_old = name.startswith("riscv") and (version["major"], version["minor"]) < (8, 1)
                if method.engine == "direct" and is_old:
                    cells += ["not used", ""]
                    continue
                result = measure_guest(guest, kernel, method, windows)
            cells += [f"{result.misplaced:.1f}", f"{result.right:.2%}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
