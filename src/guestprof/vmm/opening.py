"""The one way to open a guest, to start a virtual machine monitor (VMM), or to list running ones.

This module picks the package that serves each, so that no other has to name a VMM.
"""

import logging
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

from guestprof.errors import GuestBusyError, GuestprofError
from guestprof.guest.protocol import Guest
from guestprof.guest.saved import SavedGuest
from guestprof.guest.target import Target
from guestprof.notices import Notify
from guestprof.vmm.additions import NO_ADDITIONS, Additions
from guestprof.vmm.command_end import CommandEnd
from guestprof.vmm.kvm.discovery import boot_files, processes_with_vcpus, runs_kvm_guest
from guestprof.vmm.qemu.arguments import is_qemu, may_write_to_stdout
from guestprof.vmm.qemu.connect import ADD_QMP
from guestprof.vmm.qemu.cpus import QEMU_CPUS
from guestprof.vmm.qemu.discovery import RunningQemu, running_qemus
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.launch import Launch

_log = logging.getLogger(__name__)

# What messages call the VMM.
VMM_NAME = "QEMU"
CONSOLE_ADVICE = "It has to be on QEMU's standard output, as with -nographic or -serial stdio."


def open_guest(target: Target) -> Guest:
    """Connect to a guest, and leave it running or paused as it was. The caller closes it."""
    wanted = ", ".join(f"{key} {value}" for key, value in target._asdict().items() if value)
    _log.debug("Opening the guest at: %s.", wanted)
    guest = _open_file(target) or _open_live(target)
    info = guest.info
    _log.debug(
        "The guest has %d %s vCPU(s) under %s. Its VMM has version %s and process %s, "
        "and was told to boot %s.",
        info.vcpus,
        info.cpu,
        info.accelerator,
        info.vmm_version or "unknown",
        info.pid or "out of sight",
        info.kernel or "no file that we can see",
    )
    return guest


def _open_file(target: Target) -> Guest | None:
    if target.core:
        # Imported late: the sampler has no use for a reader of ELF files.
        from guestprof.vmm.qemu.core_file import CoreFileGuest

        return CoreFileGuest(target.core)
    return SavedGuest(target.saved) if target.saved else None


def _open_live(target: Target) -> Guest:
    """Open a guest through QEMU's sockets, or if none is free and KVM runs it, its process."""
    pid = target.pid
    if not pid or target.qmp or target.gdb or not runs_kvm_guest(pid):
        return QemuGuest(target)
    if any(qemu.pid == pid and _has_socket(qemu) for qemu in running_qemus()):
        try:
            return QemuGuest(target)
        except GuestBusyError as error:
            _log.debug("QEMU is reached through its process alone: %s", error.cause)
    # Imported late: it brings a disassembler along.
    from guestprof.vmm.kvm.guest import KvmGuest

    return KvmGuest(pid)


def _has_socket(qemu: RunningQemu) -> bool:
    return bool(qemu.arguments.addresses("QMP socket") or qemu.arguments.addresses("gdb stub"))


class StartedVmm(Protocol):
    """A command that we ran, and the VMM that it is or that it starts.

    The guest waits at reset until `start_guest`. Each wait gives up once `is_cancelled` is true.
    """

    @property
    def pid(self) -> int | None:
        """The VMM's process, once that is known."""

    def wait_for_target(self, is_cancelled: Callable[[], bool]) -> Target | None:
        """Return how to reach the guest once the VMM is up, or None if the wait was cancelled."""

    @property
    def holds_guest(self) -> bool:
        """Whether the guest waits for `start_guest`, and neither runs nor waits for the user."""

    def start_guest(self, is_cancelled: Callable[[], bool]) -> None:
        """Let the guest run, unless the user's own flags have paused it."""

    def is_running(self) -> bool:
        """Return whether the VMM's process is alive."""

    def early_exit(self) -> GuestprofError:
        """Return the error for a command that ended before its guest could be reached."""

    def wait(self, is_cancelled: Callable[[], bool]) -> None:
        """Wait until the user ends the VMM."""

    def leave_running(self) -> None:
        """Part with a VMM that is to run on."""

    def end(self, is_cancelled: Callable[[], bool], notify: Notify) -> CommandEnd:
        """End the VMM, and let a command that goes on after it finish."""


def start_vmm(
    command: Sequence[str],
    *,
    keep_running: bool,
    stdin: int | None,
    stdout: int | None,
    additions: Additions = NO_ADDITIONS,
) -> StartedVmm:
    """Run a command that is a VMM or starts one. Most callers want `launching.LaunchedGuest`."""
    return Launch(command, keep_running, stdin, stdout, additions=additions)


def may_build_guest(command: Sequence[str]) -> bool:
    """Return whether a command is a wrapper, which may make the guest's files before booting it."""
    return bool(command) and not is_qemu(command[0])


def lacks_console(command: Sequence[str]) -> bool:
    """Return whether a command is known to put nothing of its guest's on standard output."""
    return is_qemu(command[0]) and not may_write_to_stdout(command)


class RunningVmm(NamedTuple):
    """A VMM of this user's that is running on this machine."""

    pid: int
    kernel: Path | None
    # The flags that it would have to be started with for us to reach it. Empty if we can.
    missing_flags: str


def running_vmms() -> list[RunningVmm]:
    """Return the VMMs on this machine that we may inspect."""
    found = {pid: RunningVmm(pid, boot_files(pid).kernel, "") for pid in processes_with_vcpus()}
    for qemu in running_qemus():
        can_be_reached = _has_socket(qemu) or qemu.pid in found
        missing_flags = "" if can_be_reached else ADD_QMP
        found[qemu.pid] = RunningVmm(qemu.pid, qemu.arguments.kernel, missing_flags)
    return list(found.values())


def installed_vmms() -> dict[str, str]:
    """Return the programs on PATH that can run a supported CPU, each with its version."""
    found = {}
    for program in dict.fromkeys(f"qemu-system-{cpu.target}" for cpu in QEMU_CPUS):
        with suppress(OSError, subprocess.SubprocessError):
            if shutil.which(program):
                answer = subprocess.run(
                    [program, "--version"], capture_output=True, text=True, timeout=10
                )
                if version := answer.stdout.partition("\n")[0].removeprefix("QEMU emulator "):
                    found[program] = version
    return found
