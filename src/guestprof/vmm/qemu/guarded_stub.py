"""A connection to the stub whose holds keep out of a migration's way.

The stub's `c` starts the guest whatever its state. In a migration's last stage, QEMU has handed the
disks over, so the guest's next write aborts it, and after that stage two copies of the guest would
run. The monitor's `cont` refuses the first case, so it is used wherever it can be.
Source (7.2, 10.0, 11.1): gdb_continue in gdbstub/system.c (7.2: gdbstub/gdbstub.c), and qmp_cont in
monitor/qmp-cmds.c.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from guestprof.vmm.qemu.link import Link
from guestprof.vmm.qemu.migration import is_under_way, migrating_error
from guestprof.vmm.qemu.qmp import Qmp
from guestprof.vmm.qemu.stub import Stub, decode_hex, packet

# Source (7.2, 10.0, 11.1): hmp_info_migrate in migration/migration-hmp-cmds.c (7.2:
# monitor/hmp-cmds.c).
_MIGRATION_STATUS = re.compile(r"^(?:Migration status|Status):\s*([\w-]+)", re.MULTILINE)
# This stops a guest that someone has resumed, which would otherwise swallow a request's first byte.
_STOP_IF_RUNNING = b"+\x03"


class GuardedStub(Stub):
    """A `Stub` that raises GuestBusyError where it would stop a guest that is migrating.

    With `qmp`, it asks before each hold. Without, it can ask only within a hold.
    """

    def __init__(self, link: Link, qmp: Qmp | None) -> None:
        super().__init__(link)
        self._qmp = qmp
        self._has_met_migration = False
        # Whether our `cont` came just after a migration's end, so that we stopped the guest again.
        self.has_resumed_migrated_guest = False

    @contextmanager
    def held(self, requests: Sequence[str] = ()) -> Iterator[list[bytes]]:
        if not self._is_held:
            if self._qmp:
                self.drain()
                self.is_paused = self._qmp.state_before_stop() != "running"
            elif self._has_met_migration:
                raise migrating_error()
        with super().held(requests) as replies:
            yield replies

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
        if status.strip().endswith("paused"):
            status, refusal = self._at_once("info status", "cont")
            if not refusal and "postmigrate" in status:
                # The whole last stage fell between the two requests. This undoes what it can.
                self._at_once("info status")
                self.has_resumed_migrated_guest = True
                return False
            if not refusal:
                return True
        return qmp.resume_own_stop()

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
            self._leave(is_running=False)
        elif self._has_met_migration:
            self._leave(is_running=not self.hmp("cont"))
        else:
            # Only after its own `c` does a stub report that someone else has paused the guest.
            super()._release()

    def _leave(self, *, is_running: bool) -> None:
        """End the hold without sending `c`."""
        self._must_resume = False
        super()._release()
        self.is_paused = not is_running
