"""Times the start of a recording with a large --sysroot, the first time and the second.

The files are this machine's own programs and libraries. Run it with `./dev bench sysroot`.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from support.phases import phases_kernel
from support.product import GUESTPROF
from support.qemu import Guest

from guestprof.binary.image import is_elf


def fill(folder, count):
    """Copy `count` of this machine's ELF files into a new folder, and return their total size."""
    every = (path for top in ("/usr/bin", "/usr/lib") for path in sorted(Path(top).rglob("*")))
    files = [path for path in every if path.is_file() and not path.is_symlink() and is_elf(path)]
    folder.mkdir()
    for number, path in enumerate(islice(cycle(files), count)):
        shutil.copy(path, folder / f"{number}-{path.name}")
    return sum(path.stat().st_size for path in folder.iterdir())


def seconds_to_start(guest, folder, cache, *flags):
    """Return the seconds from starting `record` until its workload begins."""
    began = time.time()
    subprocess.run(
        [*GUESTPROF, "record", "--qmp", guest.qmp, *flags, "--while", "touch began; sleep 0.1"],
        cwd=folder,
        env={**os.environ, "XDG_CACHE_HOME": cache},
        capture_output=True,
        check=True,
        timeout=900,
    )
    return (folder / "began").stat().st_mtime - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=3)
    arguments, rounds = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name, Guest("-kernel", phases_kernel()) as guest:
        folder = Path(name)
        size = fill(folder / "root", arguments.files)
        for _ in range(arguments.rounds):
            cache = tempfile.mkdtemp(dir=folder)
            flags = [["--sysroot", "root"]] * 2 + [[]]
            rounds.append([seconds_to_start(guest, folder, cache, *each) for each in flags])
    first, second, without = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"{arguments.files:,} files, {size / 1e6:,.0f} MB: sampling starts after {first:.1f} s the "
        f"first time and {second:.2f} s the second (1/{first / second:.1f}); "
        f"with no sysroot, after {without:.2f} s."
    )


if __name__ == "__main__":
    main()
