"""A socket to QEMU with time limits and a watchdog."""

import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.address import Address
from guestprof.host.watchdog import CleanupPlan, Watchdog

# Stopping a guest flushes its disks, which can be slow.
REPLY_TIMEOUT_S = 30.0

_CHORES_EVERY_S = 0.05
_chores: list[Callable[[], None]] = []


@contextmanager
def while_waiting(chore: Callable[[], None]) -> Iterator[None]:
    """Have every link do `chore` when an answer is slow, as QEMU may be waiting for just that."""
    _chores.append(chore)
    try:
        yield
    finally:
        _chores.remove(chore)


class SilenceError(GuestprofError):
    """Nothing came within the time limit."""


class Link:
    def __init__(
        self, address: Address, process: psutil.Process | None, plan: CleanupPlan | None
    ) -> None:
        """Connect with `plan` already in force, since connecting to a stub pauses the guest."""
        self.address = address
        self._process = process
        failure = OSError("no such address")
        for family, endpoint in address.endpoints():
            self._socket = socket.socket(family)
            self._socket.settimeout(3)
            self.watchdog = Watchdog(self._socket)
            if plan:
                self.watchdog.arm(plan)
            try:
                self._socket.connect(endpoint)
            except OSError as error:
                failure = error
                self.watchdog.disarm()
                self.close()
                continue
            self._socket.settimeout(REPLY_TIMEOUT_S)
            if family != socket.AF_UNIX:
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return
        raise failure

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise GuestGoneError from error

    def receive(self, timeout: float = REPLY_TIMEOUT_S) -> bytes:
        """The next bytes. Time for which QEMU is suspended, as by Ctrl-Z, does not count."""
        deadline = time.monotonic() + timeout
        while not (data := self.poll(min(timeout, _CHORES_EVERY_S))):
            for chore in _chores:
                chore()
            if is_suspended(self._process):
                deadline = time.monotonic() + timeout
            elif time.monotonic() >= deadline:
                raise SilenceError(
                    f"QEMU did not answer on {self.address} within {timeout:g} s.",
                    "Check that it is not stuck on a disk or held by a debugger.",
                )
        return data

    def poll(self, timeout: float = 0) -> bytes:
        """Whatever has come, which may be nothing."""
        if not select.select([self._socket], [], [], timeout)[0]:
            return b""
        with suppress(OSError):
            if data := self._socket.recv(1 << 16):
                return data
        raise GuestGoneError

    def close(self) -> None:
        """QEMU drops unread input from a client that has gone, so wait until it hangs up too."""
        if not self.watchdog.is_armed:
            with suppress(OSError, GuestGoneError):
                self._socket.shutdown(socket.SHUT_WR)
                deadline = time.monotonic() + 1
                while time.monotonic() < deadline:
                    self.poll(0.1)
        self._socket.close()
        self.watchdog.close()


def is_suspended(process: psutil.Process | None) -> bool:
    with suppress(psutil.Error):
        return process is not None and process.status() == psutil.STATUS_STOPPED
    return False
