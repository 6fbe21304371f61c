"""Programs of ours in Debian's kernel, with the folder that the guest's files came from."""

import shutil
import socket
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from guestprof.bench.building import compiler_for
from support import linux, ssh_guest
from support.guests import SOURCES, build_folder
from support.programs import ZIG
from support.qemu import Guest

_INIT = f"""#!/bin/busybox sh
/bin/busybox mkdir -p /proc /dev /sys
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t devtmpfs dev /dev; mount -t sysfs sys /sys
echo {linux.READY}
"""
# Opening a serial port throws away what has been sent to it, so that comes before the guest says
# that it is ready.
_SHELL_INIT = _INIT.replace("echo", "exec < /dev/ttyS1\necho") + "exec sh\n"
_GLIBC = (*ZIG, "-target", "x86_64-linux-gnu.2.31")
_BARE = (*ZIG, "-target", "x86_64-freestanding-none", "-nostdlib", "-static", "-Wl,--build-id=none")

DYNAMIC, STATIC = ("alpha", "beta"), ("gamma", "delta")
# The first two differ in their constants too.
TWINS = {"castor": ("1", "'c'"), "pollux": ("2", "'p'"), "romulus": ("3", "0"), "remus": ("4", "0")}


def _compile(output, compiler, *arguments):
    command = [*compiler, "-O2", "-g", "-fomit-frame-pointer", "-funwind-tables", *arguments]
    # From a folder that holds zig itself, zig would build its libraries a second time.
    subprocess.run([*map(str, command), "-o", output], cwd=output.parent, check=True, timeout=400)


@cache
def sysroot():
    """It has Debian's libc, which is stripped, and some of the kernel's modules."""
    root, sources = build_folder() / "sysroot", SOURCES / "programs"
    root.mkdir()
    with ssh_guest.fetch().open("rb") as archive:
        subprocess.run(["cpio", "--quiet", "-id"], stdin=archive, cwd=root, check=True, timeout=60)
    (root / "bin/busybox").write_bytes((linux.HOME / "bookworm/root/bin/busybox").read_bytes())
    (root / "init").write_text(_SHELL_INIT)
    library = root / "lib/libshared.so"
    _compile(library, _GLIBC, "-shared", "-fPIC", "-Wl,-soname,libshared.so", sources / "shared.c")
    for step, name in enumerate(DYNAMIC + STATIC):
        own = (f"-DNAME={name}", f"-DSTEP={101 + 2 * step}", sources / "worker.c")
        if name in DYNAMIC:
            _compile(root / "bin" / name, _GLIBC, *own, "-pie", library)
        else:
            musl = compiler_for("x86_64-linux-musl")
            _compile(root / "bin" / name, musl, *own, sources / "shared.c")
    for name, (step, word) in TWINS.items():
        _compile(
            root / "bin" / name, _BARE, f'-DSTEP="{step}"', f"-DWORD={word}", sources / "twin.c"
        )
    for path in (root / "init", root / "bin/busybox"):
        path.chmod(0o755)
    return root


def arm64_userland():
    """A running guest with the two static programs, its vmlinux and its sysroot."""
    kernel, root = linux.debian_kernel(cpu="arm64"), Path("root").absolute()
    shutil.copytree(kernel.vmlinux.with_name("root"), root)
    sources = [SOURCES / "programs" / name for name in ("worker.c", "shared.c")]
    for step, name in enumerate(STATIC):
        flags = (f"-DNAME={name}", f"-DSTEP={7 + step}")
        _compile(root / "bin" / name, compiler_for("aarch64-linux-musl"), *flags, *sources)
    (root / "init").write_text(_INIT + " & ".join(STATIC))
    (initramfs := root.with_name("initramfs")).write_bytes(ssh_guest.archive(root))
    guest = Guest(
        *("-M", "virt", "-cpu", "cortex-a57", "-m", 512, "-kernel", kernel.vmlinuz),
        *("-initrd", initramfs, "-append", "quiet kpti=0"),
        program="qemu-system-aarch64",
        ready=linux.READY,
    )
    return guest, kernel.vmlinux, root


class Userland(Guest):
    def __init__(self, **options):
        kernel, initramfs = linux.debian_kernel(), build_folder() / "userland"
        self.vmlinux, self.sysroot = kernel.vmlinux, sysroot()
        Path(initramfs).write_bytes(ssh_guest.archive(self.sysroot))
        super().__init__(
            *kernel._replace(initramfs=initramfs).arguments(""),
            *("-chardev", "socket,id=keys,path=keys,server=on,wait=off", "-serial", "chardev:keys"),
            *("-drive", "driver=null-co,read-zeroes=on,if=virtio"),
            ready=linux.READY,
            **options,
        )
        self._keys, self._lines = socket.socket(socket.AF_UNIX), 0
        self._keys.connect(str(self.folder / "keys"))

    def shell(self, line):
        """Returns what it printed."""
        self._lines += 1
        before = len(self.console)
        self._keys.sendall(f"{line}\necho ran {self._lines}.\n".encode())
        self.wait_for(f"ran {self._lines}.")
        return self.console[before:]

    @contextmanager
    def running(self, *commands):
        """Each in a loop."""
        self.shell(
            "all=; " + "".join(f'(while :; do {c}; done) & all="$all $!"; ' for c in commands)
        )
        try:
            yield
        finally:
            self.shell(f"kill $all; killall -q {' '.join([*DYNAMIC, *STATIC, *TWINS])}; wait")

    def close(self):
        super().close()
        self._keys.close()
