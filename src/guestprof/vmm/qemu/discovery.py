"""Finding this user's QEMU processes, and which of them owns a socket."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from guestprof.errors import GuestprofError
from guestprof.guest.address import Address
from guestprof.vmm.qemu.arguments import QemuArguments, Role, is_qemu, read_arguments

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunningQemu:
    """A QEMU process on this machine, with what its command line says."""

    process: psutil.Process
    # Where it started, from which the paths on its command line are resolved.
    directory: Path
    arguments: QemuArguments

    @property
    def pid(self) -> int:
        return self.process.pid

    def role_of(self, address: Address) -> Role | None:
        """Return what its command line uses an address for, or None if that does not name it."""
        for role, other in self.arguments.listeners:
            if other.port != address.port:
                continue
            if other.port or _same_file(other.place, address.place):
                return role
        return None

    def sockets_at(self, address: Address) -> int:
        """Return how many of its sockets have an address: the listener, and one for each client.

        The result is also zero if we may not see its sockets.
        """
        try:
            connections = self.process.net_connections("unix" if address.port is None else "tcp")
        except psutil.Error:
            return 0
        if address.port is None:
            paths = [str(self.directory / str(c.laddr)) for c in connections if c.laddr]
            return sum(_same_file(path, address.place) for path in paths)
        try:
            hosts = {endpoint[0] for _, endpoint in address.endpoints()}
        except socket.gaierror:
            return 0
        if any(_is_local(host) for host in hosts):
            hosts |= {"0.0.0.0", "::"}
        ours = [c for c in connections if c.laddr and c.laddr[1] == address.port]
        if not any(c.laddr[0] in hosts for c in ours):
            return 0
        return 1 + sum(c.status == psutil.CONN_ESTABLISHED for c in ours)


def _is_local(host: str) -> bool:
    return host.startswith("127.") or host == "::1"


def _same_file(one: str, other: str) -> bool:
    return os.path.realpath(one) == os.path.realpath(other)


def is_qemu_process(process: psutil.Process) -> bool:
    """Return whether a process is a QEMU. One that has ended or is hidden from us is not."""
    try:
        return _runs_qemu(process)
    except psutil.Error:
        return False


def _runs_qemu(process: psutil.Process) -> bool:
    # `-name process=...` changes the name, and not the command line.
    argv = process.cmdline()
    return bool(argv) and (is_qemu(argv[0]) or is_qemu(process.name()))


def describe_process(process: psutil.Process) -> RunningQemu:
    """Read a QEMU process's command line. Raises psutil's errors."""
    argv, directory = process.cmdline(), Path(process.cwd())
    if "-daemonize" in argv or "--daemonize" in argv:
        # It has moved to the root folder since it read its arguments.
        # Source (7.2, 10.0, 11.1): os_setup_post in os-posix.c.
        directory = Path(process.environ().get("PWD", directory))
    return RunningQemu(process, directory, read_arguments(argv, directory))


def running_qemus() -> Iterator[RunningQemu]:
    """Yield each QEMU on this machine that we may inspect."""
    for process in psutil.process_iter():
        if is_qemu_process(process):
            try:
                yield describe_process(process)
            except psutil.Error as error:
                _log.debug("A QEMU is passed over, since it cannot be inspected: %r", error)


def qemu_with_pid(pid: int) -> RunningQemu:
    """Return the QEMU that has a process id, or raise an error that says what has it instead."""
    listing = "Run `guestprof record` with no target to list the running QEMUs."
    try:
        process = psutil.Process(pid)
        if not _runs_qemu(process):
            raise GuestprofError(f"Process {pid} is {process.name()}, not QEMU.", listing)
        qemu = describe_process(process)
    except psutil.ZombieProcess:
        raise GuestprofError(f"Process {pid} has exited.", listing) from None
    except psutil.NoSuchProcess:
        raise GuestprofError(f"There is no process {pid}.", listing) from None
    except psutil.AccessDenied:
        raise GuestprofError(
            f"Process {pid} belongs to another user.",
            "Run guestprof as that user, or give the socket with --qmp.",
        ) from None
    sockets = ", ".join(f"the {role} {address}" for role, address in qemu.arguments.listeners)
    _log.debug("Process %d is a QEMU. Its command line has %s.", pid, sockets or "no socket")
    return qemu


def owner_of(address: Address) -> RunningQemu | None:
    """Return the QEMU on this machine that listens at an address, without connecting to it."""
    with suppress(psutil.Error):
        claimants = [qemu for qemu in running_qemus() if qemu.sockets_at(address)]
        # QEMU replaces a socket that is in its way, and the earlier one goes on listing that path.
        # Source (7.2, 10.0, 11.1): unix_listen_saddr in util/qemu-sockets.c.
        claimants.sort(key=lambda qemu: (qemu.process.create_time(), qemu.pid))
        if len(claimants) > 1:
            pids = [qemu.pid for qemu in claimants]
            _log.debug("The QEMUs %s all list %s. The last to start has it.", pids, address)
        return claimants[-1] if claimants else None
    return None
