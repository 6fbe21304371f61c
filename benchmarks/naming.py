"""Times the way from the end of sampling to the table, against one batched addr2line.

The guest is Debian's kernel. Run it with `./dev bench naming` while nothing else runs.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from support.guests import binutil
from support.linux import READY, debian_kernel
from support.product import GUESTPROF, recording
from support.qemu import Guest, wait_until


def start(folder, *arguments):
    """Start guestprof silently, with `folder` as its working directory and its cache."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    environment = {**os.environ, "XDG_CACHE_HOME": str(folder)}
    return subprocess.Popen([*GUESTPROF, *arguments], cwd=folder, env=environment, **quiet)


def peak_megabytes(process):
    """Wait for a process to succeed, and return its peak memory in MB."""
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.args
    return usage.ru_maxrss / 1024


def ours(guest, vmlinux, folder, seconds):
    """Return the seconds before sampling, those from its end to the table, and peak memory."""
    began, ended = folder / "began", folder / "ended"
    ended.unlink(missing_ok=True)
    workload, launched = f"touch began; sleep {seconds}; touch ended", time.time()
    recorder = start(folder, "record", "--qmp", guest.qmp, "-e", vmlinux, "--while", workload)
    wait_until(ended.exists, "the end of sampling", timeout=seconds + 120)
    guest.monitor.execute("stop")  # So that both tools have the host to themselves.
    peak = max(peak_megabytes(recorder), peak_megabytes(start(folder, "report")))
    return began.stat().st_mtime - launched, time.time() - ended.stat().st_mtime, peak


def addr2line(vmlinux, profile):
    """Return the seconds that addr2line takes for a profile's addresses, and their number."""
    named = [each for each in profile.locations if each.mapping is not None]
    addresses = {
        each.address - each.is_return - profile.mappings[each.mapping].bias for each in named
    }
    before = time.monotonic()
    binutil("addr2line", "-fi", "-e", vmlinux, text="\n".join(map(hex, addresses)))
    return time.monotonic() - before, len(addresses)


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
                    before, seconds, peak = ours(
                        guest, linux.vmlinux, Path(name), arguments.seconds
                    )
                    theirs, addresses = addr2line(
                        linux.vmlinux, recording(Path(name, "guestprof.data"))
                    )
                    results.append((addresses, before, seconds, theirs, seconds / theirs, peak))
                    guest.monitor.execute("cont")
    print("| Cache | Addresses | Start-up | To the table | `addr2line -fi` | Ratio | Peak memory |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for cache, results in rows.items():
        addresses, before, seconds, theirs, ratio, _ = map(
            statistics.median, zip(*results, strict=True)
        )
        peak = max(each[-1] for each in results)
        print(
            f"| {cache} | {addresses:,.0f} | {before:.1f} s | {seconds:.2f} s "
            f"| {theirs:.2f} s | {ratio:.2f} | {peak:,.0f} MB |"
        )


if __name__ == "__main__":
    main()
