"""Keeping the threads that another process starts from running, with Linux's ptrace."""

import ctypes
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

# Requests, an option and events, as ptrace(2) names them after PTRACE_.
_CONT, _DETACH, _GETEVENTMSG, _SEIZE = 7, 17, 0x4201, 0x4206
_O_TRACECLONE = 8
_EVENT_CLONE, _EVENT_STOP = 3, 128
# __WALL, which makes waitid see threads as well as processes.
_ALL_THREADS = 0x4000_0000
# For so long the main thread may have to wait when it starts a thread or gets a signal.
_TEND_EVERY_S = 0.005
_TRACER_EXIT_TIMEOUT_S = 1.0


@cache
def _ptrace() -> Any:
    function = ctypes.CDLL(None).ptrace
    function.argtypes = [ctypes.c_long] * 4
    function.restype = ctypes.c_long
    return function


def _seize(pid: int) -> bool:
    """Trace a main thread and those that it starts, without stopping it. False means refused."""
    return sys.platform == "linux" and bool(_ptrace()(_SEIZE, pid, 0, _O_TRACECLONE) == 0)


class NewThreadHold:
    """Holds each thread that a process's main thread starts, before its first instruction.

    It lasts from its making until `release`. The kernel does the stopping, so it does not matter
    how late we are scheduled. The tracer is a thread of its own, because when a thread ends, the
    kernel lets go of all that it traces, in whatever state and without stopping the main thread.
    The same happens if we are killed.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        # Whether the host lets us trace the process. If not, nothing is held.
        self.is_in_force = False
        # The ids of the threads that are held, oldest first.
        self.held: list[int] = []
        self._must_release_newest = False
        self._has_tried, self._must_end = threading.Event(), threading.Event()
        self._tracer = threading.Thread(target=self._trace, daemon=True)
        try:
            self._tracer.start()
            self._has_tried.wait()
        except BaseException:
            self._must_end.set()
            raise

    def release_newest(self) -> None:
        """Have the thread that was started last run soon, as when the process waits for it."""
        self._must_release_newest = True

    def release(self) -> None:
        """Let every thread run, and stop tracing."""
        self._must_end.set()
        self._tracer.join()
        # Python's part of a thread ends before the kernel's, and until then nobody else can trace.
        deadline = time.monotonic() + _TRACER_EXIT_TIMEOUT_S
        tracer = f"/proc/self/task/{self._tracer.native_id}"
        while os.path.exists(tracer) and time.monotonic() < deadline:
            time.sleep(1e-5)

    def _trace(self) -> None:
        try:
            self.is_in_force = _seize(self._pid)
        finally:
            self._has_tried.set()
        # The process may end at any time.
        with suppress(ChildProcessError):
            while self.is_in_force and not self._must_end.wait(_TEND_EVERY_S):
                self._tend_main_thread()
                if self._must_release_newest and self.held:
                    self._must_release_newest = False
                    if _stop_of(self.held[-1]):
                        _ptrace()(_DETACH, self.held.pop(), 0, 0)

    def _tend_main_thread(self) -> None:
        """Let the main thread go on if it has stopped for us."""
        while stop := _stop_of(self._pid):
            # What seemed to be a wait for a new thread may have been this one.
            self._must_release_newest = False
            event, number = divmod(stop, 256)
            if event == _EVENT_STOP and number != signal.SIGTRAP:
                # The process is being suspended, which takes its course once we have gone.
                self.is_in_force = False
                return
            if event == _EVENT_CLONE:
                thread = ctypes.c_ulong()
                if _ptrace()(_GETEVENTMSG, self._pid, 0, ctypes.addressof(thread)) == 0:
                    self.held.append(thread.value)
            _ptrace()(_CONT, self._pid, 0, 0 if event else number)


def _stop_of(thread: int) -> int:
    """Return the event and the signal that a traced thread has stopped for, or zero if it runs.

    The status is left in place, so that the signal is delivered even if we are killed just then.
    """
    stop = os.waitid(os.P_PID, thread, os.WSTOPPED | os.WNOHANG | os.WNOWAIT | _ALL_THREADS)
    return stop.si_status if stop else 0
