"""From the end of sampling to the table, on Debian's kernel, against one batched addr2line.

Run it with `./dev bench naming` while nothing else runs.
"""

import argparse
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from support.guests import binutil
from support.linux import READY, debian_kernel
from support.product import GUESTPROF, recording
from support.qemu import Guest


def run_measuring_memory(*command, **options):
    """The peak resident size in MB."""
    process = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **options,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_maxrss / 1024


def ours(guest, vmlinux, folder, seconds):
    """The workload marks its end, and suspends QEMU so that both tools have the host."""
    options = {"cwd": folder, "env": {**os.environ, "XDG_CACHE_HOME": str(folder)}}
    workload = f"sleep {seconds}; touch ended; kill -STOP {guest.pid}"
    record = ("record", "--qmp", guest.qmp, "-e", vmlinux, "--while", workload)
    peak = max(run_measuring_memory(*GUESTPROF, *each, **options) for each in (record, ["report"]))
    return time.time() - (folder / "ended").stat().st_mtime, peak


def addr2line(vmlinux, profile):
    named = [each for each in profile.locations if each.mapping is not None]
    addresses = {
        each.address - each.is_return - profile.mappings[each.mapping].bias for each in named
    }
    start = time.monotonic()
    binutil("addr2line", "-fi", "-e", vmlinux, text="\n".join(map(hex, addresses)))
    return time.monotonic() - start, len(addresses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="length of each recording")
    arguments = parser.parse_args()
    linux, rows = debian_kernel(), {"empty": [], "filled": []}
    with Guest(*linux.arguments(), ready=READY) as guest:
        for _ in range(arguments.rounds):
            with tempfile.TemporaryDirectory() as name:
                for results in rows.values():
                    seconds, peak = ours(guest, linux.vmlinux, Path(name), arguments.seconds)
                    theirs, addresses = addr2line(
                        linux.vmlinux, recording(Path(name, "guestprof.data"))
                    )
                    results.append((addresses, seconds, theirs, seconds / theirs, peak))
                    guest.process.send_signal(signal.SIGCONT)
    print("| Cache | Addresses | To the table | `addr2line -fi` | Ratio | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|")
    for cache, results in rows.items():
        addresses, seconds, theirs, ratio, _ = map(statistics.median, zip(*results, strict=True))
        peak = max(each[-1] for each in results)
        print(
            f"| {cache} | {addresses:,.0f} | {seconds:.1f} s "
            f"| {theirs:.1f} s | {ratio:.2f} | {peak:,.0f} MB |"
        )


if __name__ == "__main__":
    main()
