"""Making a migration that begins while we have the guest stopped wait until it runs again.

QEMU cannot be asked to stop or resume a guest on a condition, so a migration could begin after we
have asked about one, and end before we resume the guest. But a migration does all its work in a
thread that QEMU's main thread starts for it. While that is held, the `migrate` command succeeds as
usual, and the migration's status stays "setup".
Source (7.2, 8.2, 10.0, 11.1): the callers of migration_thread in migration/migration.c.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from guestprof.host.new_threads import NewThreadHold
from guestprof.host.permission import tracing_obstacle
from guestprof.host.thread_states import has_busy_thread
from guestprof.vmm.qemu.link import while_waiting

_LOOK_EVERY_S = 0.001
# One look cannot tell, since QEMU may have answered and gone to sleep just before it.
_IDLE_LOOKS = 8
# However busy QEMU seems, a thread is let go after so many looks.
_MOST_LOOKS = 500


class MigrationDelay:
    """Delays one QEMU's migrations. It does nothing if `process` is None or may not be traced."""

    def __init__(self, process: psutil.Process | None) -> None:
        self._pid = process.pid if process else None
        self._hold: NewThreadHold | None = None
        self._looks = self._idle_looks = 0
        self._has_released_thread = False

    @property
    def is_in_force(self) -> bool:
        """Whether a migration that has not begun yet is sure to wait."""
        return bool(self._hold and self._hold.is_in_force) and not self._has_released_thread

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Have any migration that begins within the block wait for its end. Blocks may nest."""
        if self._hold or self._pid is None:
            yield
            return
        self._looks, self._idle_looks, self._has_released_thread = 0, 0, False
        hold = self._hold = NewThreadHold(self._pid)
        try:
            # Another tracer may soon leave, but Yama would refuse again, and log each refusal.
            if not hold.is_in_force and tracing_obstacle("QEMU"):
                self._pid = None
            with while_waiting(self._release_thread_if_stuck, every_s=_LOOK_EVERY_S):
                yield
        finally:
            self._hold = None
            hold.release()

    def _release_thread_if_stuck(self) -> None:
        """Let a new thread run if QEMU cannot answer without it, as when it is to flush a disk."""
        if not (self._pid and self._hold and self._hold.held):
            return
        self._looks += 1
        self._idle_looks = 0 if has_busy_thread(self._pid) else self._idle_looks + 1
        if self._idle_looks >= _IDLE_LOOKS or self._looks >= _MOST_LOOKS:
            self._looks, self._idle_looks, self._has_released_thread = 0, 0, True
            self._hold.release_newest()
