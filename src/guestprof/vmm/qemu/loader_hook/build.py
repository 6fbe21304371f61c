"""Compiles `hook.c` for each host's CPU, with zig. Run this module after changing that file."""

import hashlib
import subprocess
import sys
from pathlib import Path

from guestprof.vmm.qemu.loader_hook import library_for

MACHINES = ("x86_64", "aarch64")

_SOURCE = Path(__file__).with_name("hook.c")
_FLAGS = (
    *("-Os", "-s", "-Wall", "-Werror", "-shared", "-fPIC", "-nostdlib", "-ffreestanding"),
    *("-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-fvisibility=hidden"),
)


def source_digest() -> str:
    """Return the digest of `hook.c`, which each library that is made from it contains."""
    return hashlib.sha256(_SOURCE.read_bytes()).hexdigest()


def main() -> None:
    for machine in MACHINES:
        library = library_for(machine)
        compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-none"]
        digest = f'-DSOURCE_DIGEST="{source_digest()}"'
        subprocess.run([*compiler, *_FLAGS, digest, str(_SOURCE), "-o", str(library)], check=True)
        library.chmod(0o644)


if __name__ == "__main__":
    main()
