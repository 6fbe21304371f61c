"""Measures how much of its speed a guest keeps while its instructions are counted.

Runs of the same work alternate with and without guestprof, and are timed between two lines on their
consoles. Run it with `./dev bench instructions` while nothing else runs.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from itertools import pairwise

from support.linux import debian_kernel
from support.product import GUESTPROF
from support.qemu import HEADLESS, QEMU

from guestprof.demo.build import DONE, READY, demo_kernel, qemu_command

_PROGRAMS = (
    "echo begun; for i in $(/bin/busybox seq 150); do /bin/busybox true; done; echo ended; read x"
)


def seconds_between(command, marks):
    """Run a command, and return the time from each of the marks in its output to the next."""
    times = []
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as process,
    ):
        for line in process.stdout:
            if marks[len(times)].encode() in line and b"echo" not in line:
                times.append(time.monotonic())
                if len(times) == len(marks):
                    break
        process.terminate()
    assert len(times) == len(marks), command
    return [later - earlier for earlier, later in pairwise(times)]


def speeds_kept(command, marks, rounds, *flags):
    """Return, for each stretch between marks, the median of its speed counted over uncounted."""
    counting = [*GUESTPROF, "record", "--event", "instructions", *map(str, flags), "--", *command]
    pairs = [[seconds_between(each, marks) for each in (command, counting)] for _ in range(rounds)]
    ratios = [[a / b for a, b in zip(*pair, strict=True)] for pair in pairs]
    return [f"{statistics.median(each):.0%}" for each in zip(*ratios, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-linux", action="store_true")
    arguments = parser.parse_args()
    demo = qemu_command(demo_kernel(), False, 40_000)
    print("Demo kernel:", *speeds_kept(demo, (READY, DONE), arguments.rounds), flush=True)
    if not arguments.no_linux:
        linux = debian_kernel()
        line = f'console=ttyS0 rdinit=/bin/busybox -- sh -c "{_PROGRAMS}"'
        files = "-kernel", str(linux.vmlinuz), "-initrd", str(linux.initramfs)
        command = [QEMU, *HEADLESS, "-m", "256", "-serial", "stdio", *files, "-append", line]
        marks = "Linux version", "begun", "ended"
        boot, programs = speeds_kept(command, marks, arguments.rounds, "-e", linux.vmlinux)
        print(f"Linux booting: {boot}. Linux starting programs: {programs}.")


if __name__ == "__main__":
    main()
