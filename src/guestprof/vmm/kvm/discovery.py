"""Finding the processes that have KVM vCPUs, and what /proc shows of their threads."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from guestprof.host.ptrace import SystemCall

# What /proc/PID/fd shows for a vCPU, with the id that the VMM gave it.
# Source (Linux 6.1): create_vcpu_fd in virt/kvm/kvm_main.c.
_VCPU_LINK = re.compile(r"anon_inode:kvm-vcpu:(\d+)")
# And for AMD's secure processor, and for a guest's private memory, which SEV-SNP and TDX use.
# Source (Linux 6.12): __kvm_gmem_create in virt/kvm/guest_memfd.c.
_CONFIDENTIAL_LINK = re.compile(r"^/dev/sev$|\[kvm-gmem]")
# The system call ioctl on x86-64, and its request KVM_RUN.
_IOCTL, _KVM_RUN = 16, 0xAE80
# PF_IO_WORKER and PF_USER_WORKER, in the flags of /proc's `stat`. They mark a thread that the
# kernel has put into a process. It never stops for a tracer, and KVM's shows as being in KVM_RUN.
# Source (Linux 6.12): include/linux/sched.h, and vhost_task_create in kernel/vhost_task.c.
_KERNEL_WORKER, _FLAGS_FIELD = 0x4010, 6
# The calls on x86-64 in which a thread may sleep, and which go on as before after a hold: read,
# poll, select, pause, nanosleep, rt_sigsuspend, futex, clock_nanosleep, pselect6 and ppoll.
_RESUMED_SLEEPS = frozenset({0, 7, 23, 34, 35, 130, 202, 230, 270, 271})
_SECCOMP_MODE_FILTER = 2
_SHORTEST_INTERVAL_S, _LONGEST_INTERVAL_S = 0.1, 10.0
_KERNEL_FLAGS = ("--kernel", "-kernel", "-k")
_LARGEST_CONFIG = 1 << 20


def _open_files(pid: int) -> dict[int, str]:
    """Return what each of a process's descriptors is, or nothing if it has ended or is hidden."""
    found = {}
    with suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                found[int(name)] = os.readlink(f"/proc/{pid}/fd/{name}")
    return found


def vcpu_descriptors(pid: int) -> dict[int, int]:
    """Return each of a process's descriptors that is a vCPU, with that vCPU's id.

    The result is also empty if the process has ended or is hidden from us.
    """
    links = {number: _VCPU_LINK.fullmatch(name) for number, name in _open_files(pid).items()}
    return {number: int(link[1]) for number, link in links.items() if link}


def may_be_confidential(pid: int) -> bool:
    """Return whether a VMM has a file open that a guest with encrypted registers needs."""
    return any(map(_CONFIDENTIAL_LINK.search, _open_files(pid).values()))


def _status(thread: int, field: bytes) -> int:
    """Return a number from a thread's status in /proc, or 0 if the thread has ended."""
    with suppress(OSError):
        status = Path(f"/proc/{thread}/status").read_bytes()
        if found := re.search(rb"\n%b:\t(\d+)" % field, status):
            return int(found[1])
    return 0


def has_seccomp_filter(thread: int) -> bool:
    """Return whether a thread's system calls are filtered."""
    return _status(thread, b"Seccomp") == _SECCOMP_MODE_FILTER


def count_sleeps(thread: int) -> int:
    """Return how often a thread has gone to sleep."""
    return _status(thread, b"voluntary_ctxt_switches")


def processes_with_vcpus() -> list[int]:
    """Return the processes that we may inspect and that run a KVM guest.

    One that only holds a vCPU, as a recorder does, has no descriptor of the machine itself.
    """
    return [pid for pid in psutil.pids() if runs_kvm_guest(pid)]


def runs_kvm_guest(pid: int) -> bool:
    """Return whether a process has made a KVM machine with at least one vCPU."""
    names = _open_files(pid).values()
    return "anon_inode:kvm-vm" in names and any(map(_VCPU_LINK.fullmatch, names))


def descriptor_run_by(call: SystemCall) -> int | None:
    """Return the vCPU's descriptor if a system call is KVM_RUN, and otherwise None."""
    is_run = call.number == _IOCTL and call.second & 0xFFFF_FFFF == _KVM_RUN
    return call.first & 0xFFFF_FFFF if is_run else None


def _calls_of_threads(pid: int) -> Iterator[tuple[int, SystemCall | None]]:
    """Yield each thread with the call that it sleeps in, or with None if it is running.

    This only reads /proc, and so disturbs no thread.
    """
    with suppress(OSError):
        for task in list(Path(f"/proc/{pid}/task").iterdir()):
            with suppress(OSError, ValueError):
                fields = (task / "stat").read_bytes().rpartition(b")")[2].split()
                if int(fields[_FLAGS_FIELD]) & _KERNEL_WORKER:
                    continue
                words = (task / "syscall").read_text().split()
                if words == ["running"]:
                    yield int(task.name), None
                else:
                    yield int(task.name), SystemCall(*(int(word, 0) for word in words[:3]))


def possible_vcpu_threads(pid: int) -> Iterator[int]:
    """Yield the threads that are running or are asleep in KVM_RUN."""
    for thread, call in _calls_of_threads(pid):
        if call is None or descriptor_run_by(call) is not None:
            yield thread


class WakingThreads:
    """Finds the threads that sleep in the VMM's own code, and wake now and then.

    A vCPU's thread is one of them if its guest is nearly always halted and the VMM serves `hlt`.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        # How often each thread had gone to sleep at the last look.
        self._sleeps: dict[int, int] = {}
        self._interval_s, self._next_look = _SHORTEST_INTERVAL_S, 0.0

    def take(self) -> list[int]:
        """Return those that have woken since the last look, or none if that was a moment ago.

        Following a thread disturbs it, so the wait between two looks doubles whenever one is found.
        """
        if time.monotonic() < self._next_look:
            return []
        sleeps = {
            thread: count_sleeps(thread)
            for thread, call in _calls_of_threads(self._pid)
            if call and call.number in _RESUMED_SLEEPS
        }
        woken = [each for each, count in sleeps.items() if count > self._sleeps.get(each, count)]
        # A hold wakes a thread too, so the next look has to start afresh.
        self._sleeps = {} if woken else sleeps
        if woken:
            self._interval_s = min(2 * self._interval_s, _LONGEST_INTERVAL_S)
        self._next_look = time.monotonic() + self._interval_s
        return woken


class BootFiles(NamedTuple):
    """What a VMM's command line shows of its guest's files, and the folder that it runs in."""

    kernel: Path | None = None
    # Every file that it names, the kernel first.
    files: tuple[Path, ...] = ()
    folder: Path | None = None


def boot_files(pid: int) -> BootFiles:
    """Return the files on the command line of a VMM whose flags we do not otherwise know.

    A wrong guess costs nothing, since a file is used only if its code is found in the guest.
    """
    try:
        process = psutil.Process(pid)
        words, folder = process.cmdline()[1:], Path(process.cwd())
    except psutil.Error:
        return BootFiles()
    kernel, files = None, []
    parts = [part for word in words for part in re.split("[=,]", word)]
    for before, part in zip(["", *parts], parts, strict=False):
        if not os.path.isfile(path := folder / part):
            continue
        if before in _KERNEL_FLAGS:
            kernel = path
        elif before == "--config-file" and (configured := _kernel_in_config(path)):
            kernel = folder / configured
        else:
            files.append(path)
    return BootFiles(kernel, tuple(dict.fromkeys([kernel, *files] if kernel else files)), folder)


def _kernel_in_config(path: Path) -> str | None:
    """Return the kernel that a configuration of Firecracker's names.

    Source (Firecracker 1.17): BootSourceConfig in src/vmm/src/vmm_config/boot_source.rs.
    """
    with suppress(OSError, ValueError, LookupError, TypeError), path.open("rb") as file:
        return str(json.loads(file.read(_LARGEST_CONFIG))["boot-source"]["kernel_image_path"])
    return None
