"""Measures how long each engine that serves KVM holds a vCPU, and how accurate it is.

The engines take turns in short windows, each on its own copy of the guest that times itself. Only
the guest whose turn it is runs. Run it with `./dev bench kvm` while nothing else runs.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from sampling import Method, Ours
from support.kvm import is_emulated, kvm_qemu
from support.phases import Progress, misplaced_points, phases_kernel, right_share
from support.qemu import wait_until

WINDOW_S = 1.0
# The others are compared with the first.
METHODS = [Method(engine, 1000, True) for engine in ("stop", "kvm", "inside")]


class Side:
    """One method with its guest, which is paused between its windows."""

    def __init__(self, method, resources):
        self.method, kernel = method, phases_kernel()
        self._guest = resources.enter_context(kvm_qemu(method.engine, "-kernel", kernel))
        self._progress = Progress(self._guest, kernel)
        wait_until(lambda: self._progress.read()[0], "a whole cycle")
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory()))
        self.sampler = resources.enter_context(closing(Ours(self._guest, kernel, method, folder)))
        self.ticks = [0] * len(self._progress.read()[1:])
        self._guest.monitor.execute("stop")

    def _progress_after(self, cycles):
        """Wait until so many more cycles have ended, and return each phase's ticks until then."""
        first = self._progress.read()[0]
        wait_until(lambda: self._progress.read()[0] >= first + cycles, "the guest to work")
        return self._progress.read()[1:]

    def window(self):
        """Take the guest's own shares while it is not sampled, and then sample it."""
        self._guest.monitor.execute("cont")
        # The guest's clock has counted the pause too, in the cycle that was under way.
        before = self._progress_after(cycles=2)
        time.sleep(WINDOW_S)
        after = self._progress_after(cycles=1)
        self.ticks = [t + b - a for t, a, b in zip(self.ticks, before, after, strict=True)]
        self.sampler.sample_for(WINDOW_S)
        self._guest.monitor.execute("stop")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=15, help="windows for each engine")
    arguments = parser.parse_args()
    if is_emulated():
        raise SystemExit("This benchmark needs a /dev/kvm that works.")
    print("| Engine | Hz | Samples | Misplaced | Right stacks | Held a sample | Of `stop`'s |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ExitStack() as resources:
        sides = [Side(method, resources) for method in METHODS]
        for _ in range(arguments.windows):
            for side in sides:
                side.window()
        first = None
        for side in sides:
            profile = side.sampler.profile()
            held_us = 1e6 * profile.recording.held / profile.total
            cells = [
                f"`{side.method.engine}`",
                f"{profile.recording.achieved_rate:,.0f}",
                f"{profile.total:,}",
                f"{misplaced_points(profile, side.ticks):.1f}",
                f"{right_share(profile):.2%}",
                f"{held_us:,.0f} µs",
                f"1/{first / held_us:.1f}" if first else "",
            ]
            first = first or held_us
            print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
