"""Other releases of QEMU than the host's, unpacked from Debian's packages and never installed.

Each comes with all its libraries and its own loader, so the host's release does not matter. Run
`python -m support.qemu_releases 11` to fetch one ahead of the tests and print its folder.
"""

import fcntl
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.linux import HOME, apt_options
from support.qemu import QEMU, major_version

# Debian's suite for each major version, and its package that has the RISC-V emulators.
_SOURCES = {
    7: ("bookworm", "qemu-system-misc"),
    10: ("trixie", "qemu-system-riscv"),
    11: ("trixie-backports", "qemu-system-riscv"),
}
RELEASES = tuple(_SOURCES)
NEWEST = RELEASES[-1]
_TARGETS = ("x86_64", "i386", "aarch64", "arm", "riscv64", "riscv32")
_FIRMWARE_FOLDERS = ("usr/share/qemu", "usr/share/seabios", "usr/lib/ipxe/qemu")


def on_releases(*by_default):
    """Return a mark that runs a test with the `release` fixture on each. The others are slow."""
    marked = [
        pytest.param(each, id=f"qemu{each}", marks=() if each in by_default else pytest.mark.slow)
        for each in RELEASES
    ]
    return pytest.mark.parametrize("release", marked, indirect=True)


def path_with(release):
    """Return a value for PATH under which every qemu-system-* is of this major version."""
    if major_version(QEMU) == release:
        return os.environ["PATH"]
    return f"{programs_of(release)}{os.pathsep}{os.environ['PATH']}"


def programs_of(release):
    """Return the folder with a release's programs, which are fetched the first time."""
    folder = HOME / f"qemu-{release}"
    HOME.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "bin").exists():
            print(f"Fetching QEMU {release} (about 300 MB, unpacked) into {HOME}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            (folder / "scripts").mkdir(parents=True)
            _unpack(*_SOURCES[release], folder / "root")
            for target in _TARGETS:
                _make_runnable(folder / "root", f"qemu-system-{target}", folder / "scripts")
            (folder / "scripts").rename(folder / "bin")
    return folder / "bin"


def _run(*command):
    return subprocess.check_output(command, text=True, timeout=900).strip()


def _unpack(suite, riscv_package, root):
    """Unpack the emulators and all that they depend on, for the host's own CPU."""
    with tempfile.TemporaryDirectory(dir=HOME) as work:
        options = apt_options(suite, Path(work), _run("dpkg", "--print-architecture"))
        _run(
            *("apt-get", "-qq", *options, "install", "--download-only", "--no-install-recommends"),
            *("--target-release", suite, "qemu-system-x86", "qemu-system-arm", riscv_package),
        )
        for archive in Path(work).glob("cache/archives/*.deb"):
            _run("dpkg-deb", "--extract", archive, root)


def _make_runnable(root, name, scripts):
    """Tie a program to its own libraries, and write the script that tells it of its other files."""
    # In bookworm, /usr/bin has only a script for qemu-system-i386.
    program = next(
        each for each in (root / "usr/libexec" / name, root / "usr/bin" / name) if each.exists()
    )
    libraries = [root / each / f"{platform.machine()}-linux-gnu" for each in ("usr/lib", "lib")]
    (loader,) = {each.resolve() for folder in libraries for each in folder.glob("ld-linux-*.so.?")}
    # QEMU also looks for modules where it was built to, and complains of the host's that are there.
    built_in = f"/usr/lib/{libraries[0].name}/"
    code = program.read_bytes().replace(f"{built_in}qemu\0".encode(), f"{built_in}none\0".encode())
    program.write_bytes(code)
    # Unlike LD_LIBRARY_PATH, this does not reach the programs that QEMU starts.
    search_path = ":".join(map(str, libraries))
    _run("patchelf", "--set-interpreter", loader, program)
    _run("patchelf", "--force-rpath", "--set-rpath", search_path, program)
    firmware = [word for each in _FIRMWARE_FOLDERS for word in ("-L", str(root / each))]
    modules = shlex.quote(str(libraries[0] / "qemu"))
    command = shlex.join([str(program), *firmware])
    (scripts / name).write_text(f'#!/bin/sh\nQEMU_MODULE_DIR={modules} exec {command} "$@"\n')
    (scripts / name).chmod(0o755)


if __name__ == "__main__":
    for each in sys.argv[1:]:
        print(programs_of(int(each)))
