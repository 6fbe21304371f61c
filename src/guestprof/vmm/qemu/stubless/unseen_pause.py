"""Stopping a guest in the one way that QEMU does not report to a debugger.

While QEMU writes a core file of the guest, the run state is "save-vm", which its stub passes over.
Given a pipe that is full, QEMU stays in that state until the pipe is closed, and then resumes the
guest by itself. So this needs no watchdog, and no byte of the guest is written.
Source (7.2, 10.0, 11.1): dump_init and dump_cleanup in dump/dump.c, and gdb_vm_state_change in
gdbstub/system.c (7.2: gdbstub/gdbstub.c).
"""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from guestprof.errors import GuestBusyError, GuestGoneError, GuestprofError
from guestprof.files import make_private_directory
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S
from guestprof.vmm.qemu.qmp import Qmp


@contextmanager
def unseen_pause(qmp: Qmp) -> Iterator[None]:
    """Keep a running guest in the state "save-vm" for the block. A stopped one stays as it is.

    Raises GuestBusyError during a migration, and if QEMU cannot reach our pipe.
    """
    qmp.state_before_stop()
    with ExitStack() as undoing:
        directory = make_private_directory()
        try:
            os.mkfifo(path := directory / "pipe", 0o600)
            pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
            try:
                with suppress(BlockingIOError):
                    while True:
                        os.write(pipe, bytes(4096))
                _begin_core_file(qmp, str(path))
                undoing.callback(_wait_for_end, qmp)
            finally:
                undoing.callback(os.close, pipe)
        finally:
            shutil.rmtree(directory, ignore_errors=True)
        yield


def _begin_core_file(qmp: Qmp, path: str) -> None:
    try:
        arguments = {"paging": False, "protocol": f"file:{path}", "detach": True}
        qmp.execute("dump-guest-memory", arguments)
    except GuestGoneError:
        raise
    except GuestprofError as error:
        raise GuestBusyError(
            f"The guest cannot be held without a stop that a debugger would see. {error.cause}",
            "Pause it first, as by interrupting it in the debugger.",
        ) from error


def _wait_for_end(qmp: Qmp) -> None:
    deadline = time.monotonic() + REPLY_TIMEOUT_S
    while time.monotonic() < deadline and (
        qmp.execute("query-dump")["status"] == "active" or qmp.current_run_state() == "save-vm"
    ):
        time.sleep(0.001)
