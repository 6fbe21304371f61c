"""Debian's cloud kernels with a busybox shell, fetched once and never installed.

Run this file to fetch the usual one ahead of the tests. The slow tests fetch the others.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guestprof-tests"

# Linux 6.1 and 6.12, which lie either side of the change in ORC's layout.
SUITES = ("bookworm", "trixie")

READY = "shell is ready"

# System calls, page faults, forks, pipes, files and interrupts, on both vCPUs.
_INIT = f"""#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
files() {{ dd if=/dev/zero of=/tmp/f bs=4k count=300; cat /tmp/f | wc -c; rm /tmp/f; }}
walks() {{ find /sys/devices | wc -l; cat /proc/self/maps /proc/meminfo; ls -l /proc; }}
if grep -qw busy /proc/cmdline; then
    while :; do files; done >/dev/null 2>&1 &
    while :; do walks; done >/dev/null 2>&1 &
fi
grep -qw sleepers /proc/cmdline && for n in $(seq 150); do sleep 100000 & done
grep -qw forks /proc/cmdline && while :; do cat /proc/meminfo; done >/dev/null &
echo "text at $(grep -m1 ' _stext' /proc/kallsyms)"
echo {READY}
exec setsid cttyhack sh
"""


class Linux(NamedTuple):
    vmlinux: Path
    vmlinuz: Path
    initramfs: Path

    def arguments(self, options="busy"):
        return [
            *("-kernel", str(self.vmlinuz), "-initrd", str(self.initramfs), "-m", "512"),
            *("-smp", "2", "-append", f"console=ttyS0 quiet {options}"),
        ]


def debian_kernel(suite=SUITES[0], cpu="amd64"):
    folder = HOME / f"{suite}-{cpu}".removesuffix("-amd64")
    if not folder.exists():
        HOME.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=HOME) as work:
            _fetch(suite, Path(work), cpu).rename(folder)
    root = folder / "root"
    if not (root / "init").exists() or (root / "init").read_text() != _INIT:
        (root / "init").write_text(_INIT)
        (root / "init").chmod(0o755)
        pack = "find . | cpio --quiet -o -H newc -R 0:0 > ../initramfs"
        subprocess.run(pack, shell=True, cwd=root, check=True, timeout=60)
    return Linux(folder / "vmlinux", folder / "vmlinuz", folder / "initramfs")


def _output(*command, **options):
    return subprocess.run(
        command, check=True, stdout=subprocess.PIPE, text=True, timeout=900, **options
    ).stdout


def _mirror():
    """This machine's own, or where it has none of Debian's, the one that debootstrap would use."""
    if mirror := os.environ.get("DEBIAN_MIRROR"):
        return mirror
    listing = _output("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian")
    if listing.split():
        return listing.split()[0]
    script = Path("/usr/sbin/debootstrap")
    if script.exists() and (found := re.search(r'^DEF_MIRROR="(.*)"', script.read_text(), re.M)):
        return found[1]
    raise RuntimeError("No Debian mirror is known. Run `apt-get update`, or set DEBIAN_MIRROR.")


def apt_options(suite, work, cpu="amd64"):
    """With these, apt sees one suite's packages for one CPU, and keeps its state in `work`."""
    for name in ("lists/partial", "cache/archives/partial"):
        (work / name).mkdir(parents=True)
    keys = "/usr/share/keyrings/debian-archive-keyring.gpg"
    suites = dict.fromkeys([suite.removesuffix("-backports"), suite])
    (work / "sources.list").write_text(
        "".join(f"deb [arch={cpu} signed-by={keys}] {_mirror()} {each} main\n" for each in suites)
    )
    (work / "status").touch()
    settings = {
        "Dir::Etc::sourcelist": work / "sources.list",
        "Dir::Etc::sourceparts": "-",
        "Dir::State::lists": work / "lists",
        "Dir::State::status": work / "status",
        "Dir::Cache": work / "cache",
        "APT::Architecture": cpu,
        "APT::Architectures": cpu,
        "APT::Sandbox::User": _output("id", "-un").strip(),
        "Acquire::Retries": 3,
    }
    options = [f"-o{key}={value}" for key, value in settings.items()]
    _output("apt-get", "-qq", *options, "update")
    return options


def _fetch(suite, work, cpu):
    print(f"Fetching Debian {suite}'s {cpu} kernel (about 350 MB) into {HOME}", flush=True)
    (work / "result/root/bin").mkdir(parents=True)
    options = apt_options(suite, work, cpu)
    depends = _output("apt-cache", *options, "depends", f"linux-image-cloud-{cpu}")
    image = re.search(r"Depends: (linux-image-\S+)", depends)[1]
    for package, member, name in (
        (image, "*/boot/vmlinuz-*", "vmlinuz"),
        (f"{image}-dbg", "*/boot/vmlinux-*", "vmlinux"),
        ("busybox-static", "*/bin/busybox", "root/bin/busybox"),
    ):
        _output("apt-get", "-qq", *options, "download", package, cwd=work)
        (archive,) = work.glob("*.deb")
        unpack = (
            'dpkg-deb --fsys-tarfile "$1" 2>/dev/null | tar xO --occurrence --wildcards "$2" > "$3"'
        )
        _output("sh", "-c", unpack, "sh", archive, member, work / "result" / name)
        archive.unlink()
    (work / "result/root/bin/busybox").chmod(0o755)
    shutil.rmtree(work / "lists")
    return work / "result"


if __name__ == "__main__":
    debian_kernel()
