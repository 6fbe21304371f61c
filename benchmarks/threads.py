"""Measures what naming threads and `--waiting` add to the cost of sampling Debian's kernel.

The guest is that of `linux.py`, with about 200 threads. One recording under engine `inside` has
windows of each kind in turn. Run it with `./dev bench threads` while nothing else runs.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from linux import RATE, WARM_UP_S, busiest_counter
from sampling import Method, Ours
from support.linux import READY, debian_kernel
from support.qemu import Guest

from guestprof.ops.common import WAITING_RATE

WINDOW_S = 0.25
# At this rate, no round of samples falls within a window.
_NEVER = 0.001
KINDS = {
    "No description": {"threads": None, "waiting_rate": _NEVER},
    "Threads named": {"waiting_rate": _NEVER},
    "`--waiting`": {},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=200, help="windows of each kind")
    windows, linux = parser.parse_args().windows, debian_kernel()
    method = Method("inside", RATE, True, waiting_rate=WAITING_RATE)
    speeds = {kind: [] for kind in KINDS}
    with (
        Guest(*linux.arguments("forks sleepers"), "-smp", 1, ready=READY, inside=True) as guest,
        tempfile.TemporaryDirectory() as folder,
    ):
        progress = busiest_counter(guest, linux.vmlinux)
        with closing(Ours(guest, linux.vmlinux, method, Path(folder))) as sampler:
            sampler.sample_for(WARM_UP_S)
            for _ in range(windows):
                for kind, changes in KINDS.items():
                    sampler.vary_policy(**changes)
                    start, before = time.monotonic(), progress()
                    sampler.sample_for(WINDOW_S)
                    speeds[kind].append((progress() - before) / (time.monotonic() - start))
            times = sampler.profile().waits.time_ns
    rounds = len(set(times.tolist()))
    print(f"{rounds:,} rounds of waiting, with {len(times) / rounds:.0f} threads in each.")
    (_, plain), *others = speeds.items()
    for kind, each in others:
        changes = [
            (one - other) / statistics.mean(plain) for one, other in zip(each, plain, strict=True)
        ]
        error = 196 * statistics.stdev(changes) / windows**0.5
        print(f"{kind}: {100 * statistics.mean(changes):+.1f} ± {error:.1f} points of speed")


if __name__ == "__main__":
    main()
