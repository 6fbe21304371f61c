"""Measures memory, file size, reading time and cost, as recordings and guests grow.

Run it with `./dev bench scale` while nothing else runs.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
from support.linux import READY, debian_kernel
from support.phases import phases_kernel
from support.product import GUESTPROF, recording, run, sampler_of
from support.qemu import Guest, wait_until


def long_recording(guest, vmlinux, folder, wanted, rate):
    """Record `wanted` samples, and return the MB of recorder and sampler at each tenth of them.

    At the first tenth, the recording's file is copied to `tenth`.
    """
    data, log, sizes = folder / "guestprof.data", folder / "log", []
    command = [*GUESTPROF, "record", "--qmp", guest.qmp, "-e", vmlinux, "-r", str(rate)]
    with log.open("w") as said:
        recorder = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stderr=said)

    def count():
        counts = re.findall(r"s, ([\d,]+) samples", log.read_text())
        return int(counts[-1].replace(",", "")) if counts else 0

    try:
        processes = psutil.Process(recorder.pid), wait_until(lambda: sampler_of(recorder), "it")
        while len(sizes) < 10:
            assert recorder.poll() is None, log.read_text()
            time.sleep(0.5)
            if count() >= (len(sizes) + 1) * wanted / 10:
                if not sizes:
                    (folder / "tenth").write_bytes(data.read_bytes())
                memory = (each.memory_info() for each in processes)
                sizes.append(sum(each.rss - each.shared for each in memory) / 1e6)
    finally:
        recorder.terminate()
        recorder.wait(timeout=120)
    return sizes


def seconds_to_report(path):
    began = time.monotonic()
    run("report", path)
    return time.monotonic() - began


def on_linux(folder, wanted, rate):
    """Print the memory, the file's size and the time of `report` for a long recording of Linux."""
    linux = debian_kernel()
    with Guest(*linux.arguments(), ready=READY) as guest:
        sizes = long_recording(guest, linux.vmlinux, folder, wanted, rate)
    print(f"Memory at each tenth, in MB: {', '.join(f'{each:.0f}' for each in sizes)}")
    paths = folder / "tenth", folder / "guestprof.data"
    times = [list(map(seconds_to_report, paths)) for _ in range(3)]
    for path, seconds in zip(paths, zip(*times, strict=True), strict=True):
        samples = recording(path).total
        print(
            f"{samples:,} samples: {path.stat().st_size / samples:.1f} bytes a sample, "
            f"and `report` takes {statistics.median(seconds):.2f} s",
            flush=True,
        )


def by_vcpus(folder):
    """Print what a sample costs on a guest with one vCPU, and on a guest with eight."""

    def cost(guest):
        """Return the µs for which a sample holds the guest, and the µs of CPU time it takes us."""
        held, spent = [], []
        for seconds in (0.5, 3.5):  # The difference leaves start-up out.
            before = sum(psutil.Process().cpu_times()[2:4])
            run("record", "--qmp", guest.qmp, "-d", seconds, "-r", 300, cwd=folder)
            profile = recording(folder / "guestprof.data")
            held.append(profile.recording.held / profile.total)
            spent.append((sum(psutil.Process().cpu_times()[2:4]) - before, profile.total))
        (less, few), (more, many) = spent
        return 1e6 * held[-1], 1e6 * (more - less) / (many - few)

    results = {1: [], 8: []}
    for vcpus in [1, 8] * 3:
        with Guest("-kernel", phases_kernel(), "-smp", vcpus) as guest:
            results[vcpus].append(cost(guest))
    for vcpus, costs in results.items():
        held, spent = map(statistics.median, zip(*costs, strict=True))
        print(f"{vcpus} vCPU(s): {held:.0f} µs held and {spent:.0f} µs of CPU time for each sample")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=2000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        on_linux(Path(name), arguments.samples, arguments.rate)
        by_vcpus(Path(name))


if __name__ == "__main__":
    main()
