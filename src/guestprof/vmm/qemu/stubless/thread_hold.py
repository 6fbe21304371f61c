"""Keeping every vCPU still by holding its thread, which QEMU knows nothing of.

The run state does not change, so neither a debugger nor a migration can tell. But a thread may be
held while it has QEMU's big lock, and then the monitor cannot answer until it is let go.
"""

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from guestprof.host.ptrace import TracedThread
from guestprof.host.thread_states import has_busy_thread
from guestprof.vmm.qemu.link import while_waiting

_LOOK_EVERY_S = 0.001
# However busy QEMU seems, the threads are let go after this.
_LONGEST_WAIT_S = 0.5

Answer = TypeVar("Answer")


class ThreadHold:
    """One attempt to hold the threads, which `release` ends."""

    def __init__(self, pid: int, threads: Collection[TracedThread]) -> None:
        self._pid, self._threads = pid, threads
        self._held: list[TracedThread] = []

    def hold_and_ask(self, ask: Callable[[], Answer]) -> Answer | None:
        """Hold the threads and call `ask`. Return its answer, or None if they had to be let go."""
        for thread in self._threads:
            if not thread.hold():
                self.release()
                ask()  # This waits for as long as QEMU is suspended.
                return None
            self._held.append(thread)
        deadline = time.monotonic() + _LONGEST_WAIT_S

        def release_if_stuck() -> None:
            if self._held and (time.monotonic() > deadline or not has_busy_thread(self._pid)):
                self.release()

        with while_waiting(release_if_stuck, every_s=_LOOK_EVERY_S):
            answer = ask()
        return answer if self._held else None

    def release(self) -> None:
        """Let go of the threads that are held, if any."""
        while self._held:
            self._held.pop().release()
