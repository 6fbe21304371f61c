"""Measures what `--host` adds to the cost of sampling, on the guest that times itself.

Recordings with and without it take turns on one guest, and within each, sampled and unsampled
windows alternate. Run it with `./dev bench host` while nothing else runs.
"""

import argparse
import statistics

from sampling import Method, measure_guest
from support.phases import phases_kernel
from support.qemu import Guest

RATE = 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="recordings of each kind")
    parser.add_argument("--windows", type=int, default=25, help="sampled windows in each")
    arguments, kernel = parser.parse_args(), phases_kernel()
    engines = "inside", "direct"
    methods = [Method(each, RATE, True, host=host) for each in engines for host in (False, True)]
    with Guest("-kernel", kernel, inside=True) as guest:
        rounds = [
            [measure_guest(guest, kernel, method, arguments.windows) for method in methods]
            for _ in range(arguments.rounds)
        ]
    print("| Method | Hz | Speed kept | Lost a sample |\n|---|--:|--:|--:|")
    for method, results in zip(methods, zip(*rounds, strict=True), strict=True):
        hertz = statistics.mean(each.hertz for each in results)
        kept = statistics.mean(each.kept for each in results)
        error = sum(each.kept_error**2 for each in results) ** 0.5 / len(results)
        lost_us = statistics.mean(each.lost_us for each in results)
        name = method.engine + (" --host" if method.host else "")
        print(f"| `{name}` | {hertz:,.0f} | {kept:.1%} ± {100 * error:.1f} | {lost_us:,.0f} µs |")


if __name__ == "__main__":
    main()
