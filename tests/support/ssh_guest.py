"""Debian's kernel with dropbear, a shell on its serial port and a virtio disk.

    @pytest.fixture(scope="module")
    def guest():
        with SshGuest() as guest:
            yield guest

Run this file to fetch what it needs ahead of the tests.
"""

import fcntl
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from support import linux
from support.qemu import Guest

DISK = "/disk"

_PACKAGES = ("dropbear-bin", "libc6", "libcrypt1", "libtomcrypt1", "libtommath1", "libgmp10")
_PACKAGES += ("zlib1g",)
_MODULES = ("virtio", "virtio_ring", "virtio_pci_modern_dev", "virtio_pci_legacy_dev")
_MODULES += ("virtio_pci", "virtio_blk", "failover", "net_failover", "virtio_net")
_DISK_BYTES = 256 << 20

_INIT = f"""#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp {DISK} /etc/dropbear
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mount -t tmpfs tmp /tmp; mkdir /dev/pts; mount -t devpts pts /dev/pts
for name in {" ".join(_MODULES)}; do [ -e /modules/$name.ko ] && insmod /modules/$name.ko; done
mount -t ext4 /dev/vda {DISK}
ip link set lo up; ip link set eth0 up; ip address add 10.0.2.15/24 dev eth0
echo root:x:0:0::/root:/bin/sh > /etc/passwd
mkdir -p /root/.ssh; cp /key.pub /root/.ssh/authorized_keys; chmod -R go= /root; chmod 755 /
dropbearkey -t ed25519 -f /etc/dropbear/dropbear_ed25519_host_key > /dev/null
dropbear -s
echo {linux.READY}
while :; do setsid cttyhack sh; done
"""


class SshGuest(Guest):
    """For the product: `ssh` with `ssh_flags`, `serial`, `qmp`, `gdb` and `vmlinux`.

    /tmp is a tmpfs, and DISK is ext4 on /dev/vda. `shell` runs a command for the test itself.
    `files` maps paths in the guest to executable files of this machine.
    """

    def __init__(self, *arguments, options="", files=None, gdb=False):
        kernel, parts = linux.debian_kernel(), fetch()
        self.vmlinux = kernel.vmlinux
        self._files = Path(tempfile.mkdtemp(prefix="guest-"))
        self.key, disk = self._files / "key", self._files / "disk"
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        with disk.open("wb") as file:
            file.truncate(_DISK_BYTES)
        mkfs = shutil.which("mkfs.ext4") or "/sbin/mkfs.ext4"
        _run(mkfs, "-q", "-b4096", "-Elazy_itable_init=0,lazy_journal_init=0", disk)
        initramfs = self._pack(kernel, parts, files or {})
        super().__init__(
            *kernel._replace(initramfs=initramfs).arguments(options),
            *("-drive", f"file={disk},format=raw,if=virtio"),
            *("-netdev", "user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:0-:22"),
            *("-device", "virtio-net-pci,netdev=net,romfile="),
            # The first serial port is Guest's log. The shell is on the second.
            *("-chardev", "socket,id=shell,path=serial,server=on,wait=off,logfile=shell.log"),
            *("-serial", "chardev:shell", "-append", f"console=ttyS1 quiet {options}", *arguments),
            ready=linux.READY,
            gdb=gdb,
        )
        forwards = self.monitor.human("info usernet")
        self.port = int(re.search(r"HOST_FORWARD\]\s+\d+\s+127.0.0.1\s+(\d+)", forwards)[1])
        self.ssh, self.serial = f"ssh://root@127.0.0.1:{self.port}", f"serial:{self.folder}/serial"
        self.ssh_options = (
            *("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "IdentitiesOnly=yes"),
            *("BatchMode=yes", "IdentityAgent=none", "KexAlgorithms=curve25519-sha256"),
        )
        self.ssh_flags = [f"--ssh-identity={self.key}", "--ssh-config=/dev/null"]
        self.ssh_flags += [f"--ssh-option={option}" for option in self.ssh_options]

    def _pack(self, kernel, parts, files):
        """The kernel unpacks archives one over another."""
        root, initramfs = self._files / "root", self._files / "initramfs"
        root.mkdir()
        (root / "init").write_text(_INIT)
        for name, source in {"key.pub": f"{self.key}.pub", **files}.items():
            (target := root / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, target)
        (root / "init").chmod(0o755)
        initramfs.write_bytes(kernel.initramfs.read_bytes() + parts.read_bytes() + archive(root))
        return initramfs

    @property
    def console(self):
        log = self.folder / "shell.log"
        return log.read_text(errors="replace") if log.exists() else ""

    def shell(self, command, given=b"", timeout=60):
        """The output of a command that must succeed, through plain ssh."""
        ssh = ["ssh", "-F/dev/null", f"-i{self.key}", f"-p{self.port}", "-oLogLevel=ERROR"]
        ssh += [f"-o{option}" for option in self.ssh_options]
        result = subprocess.run(
            [*ssh, "root@127.0.0.1", command], input=given, capture_output=True, timeout=timeout
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.decode(errors="replace")

    def close(self):
        super().close()
        shutil.rmtree(self._files)


def _run(*command, **options):
    options = {"check": True, "stdout": subprocess.PIPE, "timeout": 900, **options}
    return subprocess.run(list(map(str, command)), **options).stdout


def archive(root):
    return _run("sh", "-c", "find . | cpio --quiet -o -H newc -R 0:0", cwd=root)


def fetch():
    """An archive of dropbear, its libraries, and the modules that match the kernel."""
    kernel = linux.debian_kernel()
    release = re.search(rb"\d+\.\d+\.\d+-\d+-cloud-amd64", kernel.vmlinuz.read_bytes())[0].decode()
    digest = hashlib.sha256(repr((release, _PACKAGES, _MODULES)).encode()).hexdigest()[:12]
    parts = linux.HOME / f"ssh-{digest}.cpio"
    with open(linux.HOME / "ssh.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not parts.exists():
            print(f"Fetching dropbear and the modules of {release} (about 30 MB)", flush=True)
            with tempfile.TemporaryDirectory(dir=linux.HOME) as work:
                (made := Path(work, "parts")).write_bytes(_build(Path(work), release))
                made.rename(parts)
    return parts


def _build(work, release):
    options = linux.apt_options(linux.SUITES[0], work)
    _run("apt-get", "-qq", *options, "download", f"linux-image-{release}", *_PACKAGES, cwd=work)
    everything, root = work / "everything", work / "root"
    for package in work.glob("*.deb"):
        _run("dpkg-deb", "-x", package, everything)
    for folder, patterns in {
        "bin": ["**/*bin/dropbear", "**/*bin/dropbearkey"],
        "lib": [f"**/lib{name}.so.*" for name in ("c", "crypt", "tom*", "gmp", "z")],
        "lib64": ["**/x86_64-linux-gnu/ld-linux-x86-64.so.2"],
        "modules": [f"**/{name}.ko" for name in _MODULES],
    }.items():
        (root / folder).mkdir(parents=True)
        for file in (each for pattern in patterns for each in everything.glob(pattern)):
            if not re.search(r"\.so\.\d+\.", file.name):  # The link to it is copied as a file.
                shutil.copy(file, root / folder)
    return archive(root)


if __name__ == "__main__":
    fetch()
