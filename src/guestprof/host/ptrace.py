"""Stopping one thread of another process for a moment, with Linux's ptrace."""

import ctypes
import errno
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import cache
from pathlib import Path
from time import monotonic_ns
from typing import Any, NamedTuple

from guestprof.errors import GuestGoneError
from guestprof.host.permission import refusal

# Requests and an event, as ptrace(2) names them after PTRACE_.
_CONT, _DETACH, _SEIZE, _INTERRUPT, _LISTEN = 7, 17, 0x4206, 0x4207, 0x4208
_PEEKUSER, _POKEUSER, _GETREGS, _SYSCALL, _EVENT_STOP = 3, 6, 12, 24, 128
# With this option, a stop at a system call has a number that is no signal's. Without it, the thread
# would get SIGTRAP if we died during such a stop.
# Source (Linux 6.1): ptrace_report_syscall in include/linux/ptrace.h.
_O_TRACESYSGOOD, _AT_SYSTEM_CALL = 1, signal.SIGTRAP | 0x80
# The words of x86-64's `struct user_regs_struct`, and the places of rsi, rdi and orig_rax in it.
_X86_64_WORDS, _RSI, _RDI, _ORIG_RAX = 27, 13, 14, 15
# The offset of rax there, and the result that it holds in a call that restart_syscall is to resume.
# Source (Linux 6.1): arch_do_signal_or_restart in arch/x86/kernel/signal.c.
_RAX_OFFSET, _ERESTART_RESTARTBLOCK = 80, 516
# __WALL, which makes waitpid see threads as well as processes.
_ALL_THREADS = 0x4000_0000
# For how long we poll for a stop before we sleep.
_SPIN_NS = 150_000
_POLL_S, _FOLLOW_POLL_S = 20e-6, 200e-6


class _Stop(Enum):
    """What a stop of a traced thread has turned out to be."""

    # The stop that we asked for. The thread is ours to read.
    HELD = auto()
    # Its whole process has been stopped, as by Ctrl-Z.
    SUSPENDED = auto()
    # It got a signal, which has been passed on. It runs again.
    SIGNALLED = auto()
    # It is entering or leaving a system call, which happens only after `hold_at_call`.
    AT_CALL = auto()


class SystemCall(NamedTuple):
    """A system call with its first two arguments. The number is negative for a thread in none."""

    number: int
    first: int
    second: int


@cache
def _ptrace() -> Any:
    # PyDLL keeps the interpreter's lock, which saves time in calls that never block.
    function = ctypes.PyDLL(None, use_errno=True).ptrace
    function.argtypes = [ctypes.c_long] * 4
    function.restype = ctypes.c_long
    return function


class TracedThread:
    """A vCPU's thread in a virtual machine monitor's process, which messages call `name`.

    The thread runs on until `hold`. If we die while holding it, the kernel lets it go.
    """

    def __init__(self, pid: int, thread: int, name: str = "the VMM") -> None:
        self._thread, self._name = thread, name
        self._is_main = thread == pid
        # Whether it runs on another core than we do, so that it can stop while we spin.
        self.has_own_core = False
        # Set when a hold has spun in vain, which puts that in doubt. The owner clears it.
        self.was_slow_to_stop = False
        self._ptrace = _ptrace()
        if self._ptrace(_SEIZE, thread, 0, _O_TRACESYSGOOD) < 0:
            if ctypes.get_errno() == errno.ESRCH:
                raise self._gone()
            raise refusal(name, pid, ctypes.get_errno())

    @property
    def thread(self) -> int:
        """The thread's id."""
        return self._thread

    def _gone(self) -> GuestGoneError:
        return GuestGoneError(f"{self._name} has exited.")

    def hold(self) -> bool:
        """Stop the thread until `release`. Return False instead if its process is suspended."""
        self._ptrace(_INTERRUPT, self._thread, 0, 0)
        return self._await_hold()

    def hold_at_call(self, is_wanted: Callable[[SystemCall], bool], seconds: float) -> bool:
        """Let a held thread run until it makes a wanted system call, and hold it as that returns.

        After `seconds` it is held wherever it is. The result is as that of `hold`. It is for x86-64
        hosts alone.
        """
        deadline = time.monotonic() + seconds
        self._ptrace(_SYSCALL, self._thread, 0, 0)
        while time.monotonic() < deadline:
            if not (status := self._wait(os.WNOHANG)):
                time.sleep(_FOLLOW_POLL_S)
                continue
            stop = self._handle(status, resume=_SYSCALL)
            if stop is _Stop.SUSPENDED:
                return False
            if stop is _Stop.AT_CALL and is_wanted(self.system_call()):
                self._go_on_to_hold()
                return self._await_hold()
            if stop is not _Stop.SIGNALLED:
                self._ptrace(_SYSCALL, self._thread, 0, 0)
        return self.hold()

    def _go_on_to_hold(self) -> None:
        """Take a thread from a stop at a system call to a hold, before it runs any of its code."""
        self._ptrace(_INTERRUPT, self._thread, 0, 0)
        self.release()

    def _await_hold(self) -> bool:
        """Wait until an interrupted thread is held. The result is as that of `hold`."""
        while True:
            # Any other stop may have used up our interrupt.
            match stop := self._handle(self._await_stop()):
                case _Stop.SIGNALLED:
                    self._ptrace(_INTERRUPT, self._thread, 0, 0)
                case _Stop.AT_CALL:
                    self._go_on_to_hold()
                case _:
                    return stop is _Stop.HELD

    def release(self) -> None:
        """Let a held thread run on."""
        self._ptrace(_CONT, self._thread, 0, 0)

    def system_call(self) -> SystemCall:
        """Return the system call that a held thread was in. It is for x86-64 hosts alone."""
        words = (ctypes.c_long * _X86_64_WORDS)()
        if self._ptrace(_GETREGS, self._thread, 0, ctypes.addressof(words)) < 0:
            raise self._gone()
        return SystemCall(words[_ORIG_RAX], words[_RDI], words[_RSI])

    def awaits_restart_syscall(self) -> bool:
        """Return whether a held thread was in a timed sleep. It is for x86-64 hosts alone."""
        result = self._ptrace(_PEEKUSER, self._thread, _RAX_OFFSET, 0)
        return result == -_ERESTART_RESTARTBLOCK and self.system_call().number >= 0

    def fail_system_call(self, error_number: int) -> None:
        """Have the call that a held thread was in return an error. It is for x86-64 hosts alone."""
        self._ptrace(_POKEUSER, self._thread, _RAX_OFFSET, -error_number)

    def tend(self) -> None:
        """Pass on the signals that the thread has got. It waits for that, so call this often."""
        while status := self._wait(os.WNOHANG):
            if self._handle(status) in (_Stop.HELD, _Stop.AT_CALL):
                self.release()

    def _await_stop(self) -> int:
        """Wait for the thread to stop, and return its status.

        We poll at first. Asleep, we would give our core away, and the stopped vCPU would have to
        wait until we had it back.
        """
        if self.has_own_core:
            deadline = monotonic_ns() + _SPIN_NS
            while monotonic_ns() < deadline:
                if status := self._wait(os.WNOHANG):
                    return status
            self.was_slow_to_stop = True
        return self._await_main_thread() if self._is_main else self._wait(0)

    def _await_main_thread(self) -> int:
        """Poll, since its end is not reported until we have seen to the others that we trace."""
        while not (status := self._wait(os.WNOHANG)):
            with suppress(OSError):
                stat = Path(f"/proc/{self._thread}/stat").read_bytes()
                if stat.rpartition(b")")[2].split()[0] == b"Z":
                    raise self._gone()
            time.sleep(_POLL_S)
        return status

    def _wait(self, flags: int) -> int:
        """Return the thread's status, which is zero if WNOHANG finds no change."""
        try:
            thread, status = os.waitpid(self._thread, _ALL_THREADS | flags)
        except ChildProcessError:
            raise self._gone() from None
        if thread and not os.WIFSTOPPED(status):
            raise self._gone()
        return status

    def _handle(self, status: int, resume: int = _CONT) -> _Stop:
        """Return what kind of stop a status is. A signal is passed on with the request `resume`."""
        number = os.WSTOPSIG(status)
        if number == _AT_SYSTEM_CALL:
            return _Stop.AT_CALL
        if status >> 16 != _EVENT_STOP:
            self._ptrace(resume, self._thread, 0, number)
            return _Stop.SIGNALLED
        if number != signal.SIGTRAP:
            self._ptrace(_LISTEN, self._thread, 0, 0)
            return _Stop.SUSPENDED
        return _Stop.HELD

    def close(self) -> None:
        """Stop tracing. A suspended thread cannot be detached, and is let go when we exit."""
        with suppress(GuestGoneError):
            if self.hold():
                self._ptrace(_DETACH, self._thread, 0, 0)
