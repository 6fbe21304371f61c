"""QEMU's process on a Linux host: reading its memory, and holding one of its threads."""

import ctypes
import errno
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import monotonic_ns
from typing import Any

from guestprof.errors import GuestGoneError, UnavailableError

_CONT, _DETACH, _SEIZE, _INTERRUPT, _LISTEN = 7, 17, 0x4206, 0x4207, 0x4208
_EVENT_STOP = 128
_ALL_THREADS = 0x4000_0000
_SPIN_NS = 150_000


def tracing_obstacle() -> UnavailableError | None:
    """What about this host keeps us from tracing a QEMU of our own user."""
    if sys.platform != "linux":
        return UnavailableError("Only a Linux host lets us read QEMU's process.")
    try:
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return None
    if scope == 0 or (scope < 3 and os.geteuid() == 0):
        return None
    lower = "run `sudo sysctl kernel.yama.ptrace_scope=0`"
    remedies = {
        1: f"For engine direct, let guestprof start QEMU after `--`, or {lower}.",
        2: f"For engine direct, {lower}.",
    }
    return UnavailableError(
        f"Yama's ptrace_scope is {scope}.", remedies.get(scope, "Only a reboot can lower it.")
    )


def refusal(pid: int, error_number: int) -> UnavailableError:
    """Why this process may not look into another, and what would allow it."""
    with suppress(OSError):
        for status in Path(f"/proc/{pid}/task").glob("*/status"):
            if (tracer := status.read_text().partition("TracerPid:")[2].split()[0]) != "0":
                return UnavailableError(
                    f"Process {tracer} is already tracing QEMU.", "End that recorder or debugger."
                )
    obstacle = tracing_obstacle()
    remedy = obstacle.remedy if obstacle else "Run as QEMU's user; in a container, allow ptrace."
    return UnavailableError(f"Tracing QEMU was refused ({os.strerror(error_number)}).", remedy)


class ProcessMemory:
    """Opened for reading alone, so no fault of ours can write to QEMU."""

    def __init__(self, pid: int) -> None:
        if sys.platform != "linux" and (obstacle := tracing_obstacle()):
            raise obstacle
        self._pid = pid
        try:
            self.descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        except (FileNotFoundError, ProcessLookupError):
            raise GuestGoneError from None
        except OSError as error:
            raise refusal(pid, error.errno or errno.EPERM) from error

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self.descriptor, size, address)
        except OSError:
            return b""

    def heaps(self) -> Iterator[range]:
        """Where malloc may have put things, the likeliest first."""
        found = []
        for line in Path(f"/proc/{self._pid}/maps").read_text(errors="replace").splitlines():
            span, access, _, _, _, *name = line.split(maxsplit=5)
            if access == "rw-p" and (not name or name[0].startswith(("[heap]", "[anon"))):
                start, end = (int(part, 16) for part in span.split("-"))
                found.append((name != ["[heap]"], end - start, start))
        for _, size, start in sorted(found):
            yield range(start, start + size)

    def close(self) -> None:
        os.close(self.descriptor)


@cache
def _ptrace() -> Any:
    # PyDLL keeps the interpreter's lock, which saves time in calls that never block.
    function = ctypes.PyDLL(None, use_errno=True).ptrace
    function.argtypes = [ctypes.c_long] * 4
    function.restype = ctypes.c_long
    return function


class TracedThread:
    """A vCPU's host thread. If we die while holding it, the kernel lets it go."""

    def __init__(self, pid: int, thread: int) -> None:
        self._thread = thread
        # Whether it runs on another core than we do, so that it can stop while we spin.
        self.has_own_core = False
        self._ptrace = _ptrace()
        if self._ptrace(_SEIZE, thread, 0, 0) < 0:
            if ctypes.get_errno() == errno.ESRCH:
                raise GuestGoneError
            raise refusal(pid, ctypes.get_errno())

    def hold(self) -> bool:
        """Stop the thread until `release`. False if all of QEMU is suspended, as by Ctrl-Z."""
        self._ptrace(_INTERRUPT, self._thread, 0, 0)
        while (outcome := self._handle(self._await_stop())) is None:
            # Passing a signal on may have used up our interrupt.
            self._ptrace(_INTERRUPT, self._thread, 0, 0)
        return outcome

    def release(self) -> None:
        self._ptrace(_CONT, self._thread, 0, 0)

    def tend(self) -> None:
        """A traced thread waits for us at every signal, so this must be called often."""
        while status := self._wait(os.WNOHANG):
            if self._handle(status):
                self.release()

    def _await_stop(self) -> int:
        """Asleep, we would give our core away, and the vCPU would wait until we had it back."""
        if self.has_own_core:
            deadline = monotonic_ns() + _SPIN_NS
            while monotonic_ns() < deadline:
                if status := self._wait(os.WNOHANG):
                    return status
        return self._wait(0)

    def _wait(self, flags: int) -> int:
        try:
            thread, status = os.waitpid(self._thread, _ALL_THREADS | flags)
        except ChildProcessError:
            raise GuestGoneError from None
        if thread and not os.WIFSTOPPED(status):
            raise GuestGoneError
        return status

    def _handle(self, status: int) -> bool | None:
        """True if the thread is ours to read, False if suspended, None if it runs on."""
        number = os.WSTOPSIG(status)
        if status >> 16 != _EVENT_STOP:
            self._ptrace(_CONT, self._thread, 0, number)
            return None
        if number != signal.SIGTRAP:
            self._ptrace(_LISTEN, self._thread, 0, 0)
            return False
        return True

    def close(self) -> None:
        # A suspended thread cannot be detached, and is let go when this process ends.
        with suppress(GuestGoneError):
            if self.hold():
                self._ptrace(_DETACH, self._thread, 0, 0)
