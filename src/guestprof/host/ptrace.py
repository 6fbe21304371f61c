"""Stopping one thread of another process for a moment, with Linux's ptrace."""

import ctypes
import errno
import os
import signal
from contextlib import suppress
from functools import cache
from time import monotonic_ns
from typing import Any

from guestprof.errors import GuestGoneError
from guestprof.host.permission import refusal

_CONT, _DETACH, _SEIZE, _INTERRUPT, _LISTEN = 7, 17, 0x4206, 0x4207, 0x4208
_EVENT_STOP = 128
_ALL_THREADS = 0x4000_0000
_SPIN_NS = 150_000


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
