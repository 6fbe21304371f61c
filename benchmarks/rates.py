"""Measures whether guestprof keeps up with engine `inside` at high rates, and in how much memory.

Each guest has one busy vCPU, and is recorded without a break by the command line. Run it with
`./dev bench rates` while nothing else runs.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from support.linux import READY, debian_kernel
from support.phases import phases_kernel
from support.product import GUESTPROF, recording, sampler_of
from support.qemu import Guest, wait_until


def measure(name, guest, kernel, rate, seconds):
    """Record a guest, and print a row of the table."""
    with tempfile.TemporaryDirectory() as folder:
        data, sizes = Path(folder, "guestprof.data"), []
        flags = "--qmp", guest.qmp, "--engine", "inside", "-e", kernel, "-r", str(rate), "-o", data
        quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        recorder = subprocess.Popen([*GUESTPROF, "record", *flags], **quiet)
        try:
            processes = psutil.Process(recorder.pid), wait_until(lambda: sampler_of(recorder), "it")
            wait_until(data.exists, "the first samples")
            spent = -sum(sum(each.cpu_times()[:2]) for each in processes)
            for _ in range(4):
                time.sleep(seconds / 4)
                memory = (each.memory_info() for each in processes)
                sizes.append(sum(each.rss - each.shared for each in memory) / 1e6)
            spent += sum(sum(each.cpu_times()[:2]) for each in processes)
        finally:
            recorder.terminate()
            recorder.wait(timeout=120)
        about = recording(data).recording
    cells = [
        name,
        f"{rate:,}",
        f"{about.achieved_rate:,.0f}",
        f"{about.missed:,}",
        f"{about.failed:,}",
        f"{1e6 * spent / seconds / about.achieved_rate:.0f} µs",
        ", ".join(f"{each:.0f}" for each in sizes),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    seconds, linux = parser.parse_args().seconds, debian_kernel()
    print("| Guest | Asked | Reached | Missed | Dropped | CPU time a sample | MB at each quarter |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with Guest("-kernel", phases_kernel(), inside=True) as guest:
        measure("Self-timing", guest, phases_kernel(), 5200, seconds)
    with Guest(*linux.arguments("forks"), "-smp", 1, ready=READY, inside=True) as guest:
        measure("Linux", guest, linux.vmlinux, 2100, seconds)


if __name__ == "__main__":
    main()
