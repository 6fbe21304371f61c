"""A connection to one of QEMU's sockets, with time limits and a watchdog."""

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
# Source (7.2, 10.0, 11.1): do_vm_stop in system/cpus.c.
REPLY_TIMEOUT_S = 30.0

_CALL_BACK_EVERY_S = 0.05
# Each with the longest time between two calls of it.
_callbacks: list[tuple[Callable[[], None], float]] = []


@contextmanager
def while_waiting(
    callback: Callable[[], None], every_s: float = _CALL_BACK_EVERY_S
) -> Iterator[None]:
    """Within the block, have every link call `callback` again and again while an answer is slow.

    QEMU may be waiting for us in turn, as when a thread that we trace has got a signal.
    """
    _callbacks.append((callback, every_s))
    try:
        yield
    finally:
        _callbacks.remove((callback, every_s))


class SilenceError(GuestprofError):
    """Nothing came within the time limit."""


class Link:
    """A stream of bytes to and from QEMU. Each method raises GuestGoneError once that has hung up.

    `watchdog` shares the socket, so it can still resume the guest if we die. `process` is QEMU's,
    if that is known.
    """

    def __init__(
        self, address: Address, process: psutil.Process | None, plan: CleanupPlan | None
    ) -> None:
        """Connect with `plan` already in force, since connecting to a stub pauses the guest."""
        self.address = address
        self.process = process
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
        """Wait for the next bytes. Time for which QEMU is suspended does not count."""
        deadline = time.monotonic() + timeout
        interval = min(timeout, _CALL_BACK_EVERY_S, *(every_s for _, every_s in _callbacks))
        while not (data := self.poll(interval)):
            for callback, _ in _callbacks:
                # A traced thread that has ended may be one vCPU's. QEMU's own end shows here too.
                with suppress(GuestGoneError):
                    callback()
            if is_suspended(self.process):
                deadline = time.monotonic() + timeout
            elif time.monotonic() >= deadline:
                raise SilenceError(
                    f"QEMU did not answer on {self.address} within {timeout:g} s.",
                    "Check that it is not stuck on a disk or held by a debugger.",
                )
        return data

    def poll(self, timeout: float = 0) -> bytes:
        """Return whatever comes within `timeout`, which may be nothing."""
        if not select.select([self._socket], [], [], timeout)[0]:
            return b""
        with suppress(OSError):
            if data := self._socket.recv(1 << 16):
                return data
        raise GuestGoneError

    def close(self) -> None:
        """Hang up, and wait briefly until QEMU does so too.

        Otherwise it could drop what it has not read yet. With a plan armed, the watchdog waits.
        Source (7.2, 10.0, 11.1): tcp_chr_hup in chardev/char-socket.c.
        """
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
