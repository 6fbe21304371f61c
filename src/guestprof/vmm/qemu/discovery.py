"""Finding this user's QEMU processes, and which of them owns a socket."""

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


@dataclass(frozen=True)
class RunningQemu:
    process: psutil.Process
    directory: Path
    arguments: QemuArguments

    @property
    def pid(self) -> int:
        return self.process.pid

    def role_of(self, address: Address) -> Role | None:
        for role, other in self.arguments.listeners:
            if other.port == address.port and (
                other.port or _same_file(other.place, address.place)
            ):
                return role
        return None

    def sockets_at(self, address: Address) -> int:
        """How many of its sockets have this address: the listener, and one for a client."""
        try:
            connections = self.process.net_connections("unix" if address.port is None else "tcp")
        except psutil.Error:
            return 0
        if address.port is None:
            paths = [str(self.directory / str(c.laddr)) for c in connections if c.laddr]
            return sum(_same_file(path, address.place) for path in paths)
        hosts = {endpoint[0] for _, endpoint in address.endpoints()}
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
    try:
        # `-name process=...` changes the name, and not the command line.
        argv = process.cmdline()
        return bool(argv) and (is_qemu(argv[0]) or is_qemu(process.name()))
    except psutil.Error:
        return False


def describe_process(process: psutil.Process) -> RunningQemu:
    argv, directory = process.cmdline(), Path(process.cwd())
    if "-daemonize" in argv or "--daemonize" in argv:
        # It has moved to the root folder since it read its arguments.
        directory = Path(process.environ().get("PWD", directory))
    return RunningQemu(process, directory, read_arguments(argv, directory))


def running_qemus() -> Iterator[RunningQemu]:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if is_qemu_process(process):
                yield describe_process(process)


def qemu_with_pid(pid: int) -> RunningQemu:
    listing = "Run `guestprof record` with no target to list the running QEMUs."
    try:
        process = psutil.Process(pid)
        if not is_qemu_process(process):
            raise GuestprofError(f"Process {pid} is {process.name()}, not QEMU.", listing)
        return describe_process(process)
    except psutil.NoSuchProcess:
        raise GuestprofError(f"There is no process {pid}.", listing) from None
    except psutil.AccessDenied:
        raise GuestprofError(
            f"Process {pid} belongs to another user.",
            "Run guestprof as that user, or give the socket with --qmp.",
        ) from None


def owner_of(address: Address) -> RunningQemu | None:
    """The QEMU on this machine that listens there, found without connecting to it."""
    with suppress(socket.gaierror, psutil.Error):
        claimants = [qemu for qemu in running_qemus() if qemu.sockets_at(address)]
        # QEMU replaces a socket that is in its way, and the earlier one goes on listing that path.
        return max(claimants, key=lambda qemu: (qemu.process.create_time(), qemu.pid), default=None)
    return None
