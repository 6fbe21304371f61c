"""An x86-64 Linux host with KVM, emulated by QEMU on any machine, that runs tests for `kvm`.

It is Debian's kernel with kvm-amd, on the nested virtualization that TCG emulates. Its disk has
Debian's Python, QEMU, gcc and gdb, and guestprof's dependencies. The checkout is copied in at each
boot, and `kvm_agent` runs the tests there.
"""

import atexit
import compileall
import fcntl
import hashlib
import json
import os
import pickle
import platform
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import tomllib
from functools import cache
from pathlib import Path
from unittest import mock

from guestprof.vmm.qemu.inside.build import compiled_library
from support import linux, ssh_guest
from support.qemu import Guest

_CHECKOUT = Path(__file__).parents[2]
_PYTHON = (3, 11)  # That of the first of `linux.SUITES`.
_PACKAGES = ("python3", "qemu-system-x86", "gcc", "libc6-dev", "gdb-minimal", "dash", "coreutils")
_MODULES = ("virtio", "virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev")
_MODULES += ("virtio_pci", "virtio_blk", "irqbypass", "ccp", "kvm", "kvm-amd")
_READY = "the agent is ready"
# Whether this process runs in that host.
IS_INSIDE = "GUESTPROF_TEST_IN_HOST" in os.environ

_INIT = f"""#!/bin/busybox sh
/bin/busybox mkdir -p /dev /disk
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for name in {" ".join(_MODULES)}; do [ -e /modules/$name.ko ] && insmod /modules/$name.ko; done
mount -t ext4 /dev/vda /disk
cd /disk; mkdir -p proc sys dev tmp root checkout
mount -t proc proc proc; mount -t sysfs sys sys; mount -t devtmpfs dev dev; mount -t tmpfs tmp tmp
mkdir dev/pts dev/shm; mount -t devpts pts dev/pts; mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd; mount --bind /checkout checkout; ip link set lo up
export HOME=/root PATH=/usr/bin:/bin OPENBLAS_NUM_THREADS=1 GUESTPROF_TEST_IN_HOST=1
export PYTHONPATH=/checkout/src:/checkout/tests:/wheels XDG_CACHE_HOME=/checkout/cache
chroot . python3 -m support.kvm_agent /dev/ttyS1 '{_READY}'
poweroff -f
"""


class EmulatedHost(Guest):
    """The running host. It takes one test at a time."""

    def __init__(self):
        kernel, parts = linux.debian_kernel(), fetch()
        with tempfile.TemporaryDirectory() as work:
            root, initramfs = Path(work, "root"), Path(work, "initramfs")
            for name in ("src", "tests"):
                left_out = shutil.ignore_patterns("data")
                shutil.copytree(_CHECKOUT / name, root / "checkout" / name, ignore=left_out)
            _compile(root / "checkout/src")
            if platform.machine() == "x86_64":  # Compiling it in there would take a minute.
                library = compiled_library().parent
                shutil.copytree(library, root / "checkout/cache/guestprof/inside" / library.name)
            shutil.copytree(parts / "modules", root / "modules")
            (root / "init").write_text(_INIT)
            (root / "init").chmod(0o755)
            initramfs.write_bytes(kernel.initramfs.read_bytes() + ssh_guest.archive(root))
            super().__init__(
                *kernel._replace(initramfs=initramfs).arguments("mitigations=off panic=-1"),
                *(
                    "-accel",
                    "tcg",
                    "-cpu",
                    "max,la57=off,erms=off,fsrm=off",
                    "-m",
                    2048,
                    "-no-reboot",
                ),
                *("-drive", f"file={parts / 'disk'},format=raw,if=virtio,snapshot=on"),
                *("-serial", "unix:agent,server=on,wait=off"),
                ready=None,
            )
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(self.folder / "agent"))
        self._file = self._socket.makefile("r")
        self._socket.settimeout(600)
        assert self._file.readline().strip() == _READY, self.console

    def run(self, module, name, parameters, timeout):
        """Run a test there, print what it printed, and fail if it did."""
        self._socket.settimeout(timeout)
        try:
            self._socket.sendall(pickle.dumps((module, name, parameters)).hex().encode() + b"\n")
            answer = self._file.readline()
            assert answer, "The emulated host has ended."
        except BaseException:
            print(self.console)
            shared.cache_clear()  # Its answer could be taken for that of the next test.
            self.process.kill()
            raise
        output, failure = json.loads(answer)
        print(output, end="")
        assert not failure, f"In the emulated host:\n{failure}"

    def close(self):
        self.process.kill()
        super().close()


@cache
def shared():
    """Return the host, which is booted on first use and lasts until the tests end."""
    # With the test's own TMPDIR, it would count as a process that the test left behind.
    with mock.patch.dict(os.environ, TMPDIR=tempfile.gettempdir()):
        host = EmulatedHost()
    atexit.register(host.close)
    return host


def _run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, timeout=900, **options)


def _compile(folder):
    """Compile Python's files out here if this Python can, since in there it takes far longer."""
    if sys.version_info[:2] == _PYTHON:
        compileall.compile_dir(folder, quiet=2, rx=re.compile("/tests?/|/_pytest/"))


def fetch():
    """Return the folder with the host's `disk` and `modules`, which are made the first time."""
    kernel = linux.debian_kernel()
    release = re.search(rb"\d+\.\d+\.\d+-\d+-cloud-amd64", kernel.vmlinuz.read_bytes())[0].decode()
    project = tomllib.loads((_CHECKOUT / "pyproject.toml").read_text())["project"]
    wheels = (*project["dependencies"], "pytest")
    digest = hashlib.sha256(repr((release, _PACKAGES, _MODULES, wheels)).encode()).hexdigest()[:12]
    parts = linux.HOME / f"kvm-host-{digest}"
    with open(linux.HOME / "kvm-host.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not parts.exists():
            print(f"Fetching a Linux host with KVM (about 700 MB, unpacked) into {parts}")
            with tempfile.TemporaryDirectory(dir=linux.HOME) as work:
                _build(Path(work), release, wheels).rename(parts)
    return parts


def _build(work, release, wheels):
    options = linux.apt_options(linux.SUITES[0], work)
    root, parts = work / "root", work / "parts"
    (parts / "modules").mkdir(parents=True)
    _run("apt-get", "-qq", *options, "download", f"linux-image-{release}", cwd=work)
    _run("dpkg-deb", "--extract", next(work.glob("*.deb")), work / "kernel")
    for name in _MODULES:
        for module in work.glob(f"kernel/**/{name}.ko"):
            shutil.copy(module, parts / "modules")
    only_download = ("install", "--download-only", "--no-install-recommends")
    _run("apt-get", "-qq", *options, *only_download, *_PACKAGES)
    for archive in work.glob("cache/archives/*.deb"):
        _run("dpkg-deb", "--extract", archive, root)
    (root / "usr/bin/cc").symlink_to("gcc")
    (root / "usr/bin/gdb-multiarch").symlink_to("gdb")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    platforms = [f"--platform=manylinux{each}_x86_64" for each in ("2014", "_2_28", "_2_34")]
    _run(
        *(sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"),
        *("--target", root / "wheels", "--no-compile", "--only-binary=:all:", *platforms),
        *("--python-version", ".".join(map(str, _PYTHON)), *wheels),
    )
    for folder in ("usr/lib/python3.11", "wheels"):
        _compile(root / folder)
    mkfs = shutil.which("mkfs.ext4") or "/sbin/mkfs.ext4"
    _run(mkfs, "-q", "-O", "^has_journal", "-d", root, parts / "disk", "2G")
    return parts
