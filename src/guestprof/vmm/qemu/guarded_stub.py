"""A connection to the stub whose holds keep out of a migration's way.

The stub's `c` starts the guest whatever its state. In a migration's last stage, QEMU has handed the
disks over, so the guest's next write aborts it, and after that stage two copies of the guest would
run. The monitor's `cont` refuses the first case, so `c` is used only where no migration can
be that far.
Source (7.2, 10.0, 11.1): gdb_continue in gdbstub/system.c (7.2: gdbstub/gdbstub.c), and qmp_cont in
monitor/qmp-cmds.c.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic_ns

from guestprof.notices import Notice
from guestprof.vmm.qemu.link import Link
from guestprof.vmm.qemu.migration import (
    RESUMED_SOURCE,
    SENT_OUR_PAUSE,
    is_under_way,
    migrating_error,
)
from guestprof.vmm.qemu.migration_delay import MigrationDelay
from guestprof.vmm.qemu.qmp import Qmp
from guestprof.vmm.qemu.stub import Stub, decode_hex, packet

# Source (7.2, 10.0, 11.1): hmp_info_migrate in migration/migration-hmp-cmds.c (7.2:
# monitor/hmp-cmds.c).
_MIGRATION_STATUS = re.compile(r"^(?:Migration status|Status):\s*([\w-]+)", re.MULTILINE)
# This stops a guest that someone has resumed, which would otherwise swallow a request's first byte.
_STOP_IF_RUNNING = b"+\x03"


class GuardedStub(Stub):
    """A `Stub` that raises GuestBusyError where it would stop a guest that is migrating.

    With `qmp`, it asks before each hold. Without, it can ask only within a hold. A migration that
    begins after the question is delayed until the hold has ended, if QEMU may be traced.
    """

    def __init__(self, link: Link, qmp: Qmp | None) -> None:
        super().__init__(link)
        self._qmp = qmp
        self._delay = qmp.migration_delay if qmp else MigrationDelay(link.process)
        self._has_met_migration = False
        # What a hold of ours has done to a migration, if anything.
        self.harm: Notice | None = None
        # From the last request to stop until the guest ran again, without what we asked before it.
        self.last_hold_ns = 0

    def finish_connecting(self, was_running: bool) -> None:
        with self._delay.applied():
            super().finish_connecting(was_running)

    @contextmanager
    def held(self, requests: Sequence[str] = ()) -> Iterator[list[bytes]]:
        with self._delay.applied():
            if not self._is_held:
                if self._qmp:
                    self.drain()
                    self.is_paused = self._qmp.state_before_stop() != "running"
                elif self._has_met_migration:
                    raise migrating_error()
            start = monotonic_ns()
            with super().held(requests) as replies:
                yield replies
            self.last_hold_ns = monotonic_ns() - start

    def _release(self) -> None:
        if not self._must_resume:
            super()._release()
        elif self._qmp:
            self._leave(is_running=self._resume_beside(self._qmp))
        else:
            self._release_without_qmp()

    def _resume_beside(self, qmp: Qmp) -> bool:
        """Resume the guest unless a migration has taken it, and return whether it runs.

        The stub's monitor is used, since the time from the question to `cont` is then shortest.
        """
        (status,) = self._at_once("info status")
        if status.strip().endswith("paused") and (is_running := self._cont()) is not None:
            return is_running
        is_running = qmp.resume_own_stop()
        if qmp.run_state().endswith("migrate"):
            self.harm = SENT_OUR_PAUSE
        return is_running

    def _cont(self) -> bool | None:
        """Resume the guest, and return whether it runs. None means that QEMU refused."""
        status, refusal = self._at_once("info status", "cont")
        if refusal:
            return None
        if "postmigrate" in status:
            # The whole last stage has passed since we last asked. This undoes what it can.
            self._at_once("info status")
            self.harm = RESUMED_SOURCE
            return False
        return True

    def _at_once(self, *commands: str) -> list[str]:
        """Stop the guest if it runs, run monitor commands, and return what each prints.

        QEMU takes one write in one go, with its big lock held, so nothing comes between them.
        """
        requests = (packet(f"qRcmd,{each.encode().hex()}") for each in commands)
        self.link.send(_STOP_IF_RUNNING + b"".join(requests))
        outputs = []
        for _ in commands:
            text = b""
            while (reply := self._reply()).startswith(b"O") and reply != b"OK":
                text += decode_hex(reply[1:])
            outputs.append(text.decode(errors="replace"))
        return outputs

    def _release_without_qmp(self) -> None:
        migration, status = self._at_once("info migrate", "info status")
        found = _MIGRATION_STATUS.search(migration)
        self._has_met_migration = is_under_way(found[1] if found else None)
        # The states are "finish-migrate" and "postmigrate".
        if "migrate" in status:
            self.harm = SENT_OUR_PAUSE
            self._leave(is_running=False)
        elif self._delay.is_in_force and not self._has_met_migration:
            # Only after its own `c` does a stub report that someone else has paused the guest.
            # After `cont`, that shows at the next hold.
            super()._release()
            self._await_acknowledgement()
        else:
            is_running = self._cont()
            if is_running is None and "migrate" in self._at_once("info status")[0]:
                self.harm = SENT_OUR_PAUSE
            self._leave(is_running=bool(is_running))

    def _await_acknowledgement(self) -> None:
        """Wait until QEMU has taken `c`, which it obeys before it next lets go of its big lock.

        Source (7.2, 10.0, 11.1): gdb_read_byte in gdbstub/gdbstub.c.
        """
        while b"+" not in self._buffer:
            self._buffer += self.link.receive()

    def _leave(self, *, is_running: bool) -> None:
        """End the hold without sending `c`."""
        self._must_resume = False
        super()._release()
        self.is_paused = not is_running
