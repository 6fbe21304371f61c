"""Opening QMP and stub sockets, with a quick and harmless end when one is wrong or busy."""

import errno
import logging
import os
import stat
import time
from contextlib import nullcontext, suppress

import psutil

from guestprof.errors import GuestBusyError, GuestGoneError, GuestprofError
from guestprof.guest.address import Address
from guestprof.vmm.qemu.arguments import Role
from guestprof.vmm.qemu.discovery import RunningQemu, owner_of
from guestprof.vmm.qemu.guarded_stub import GuardedStub
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S, Link, SilenceError, is_suspended
from guestprof.vmm.qemu.qmp import Qmp
from guestprof.vmm.qemu.stub import RESUME, RESUME_UNASKED, Stub
from guestprof.vmm.qemu.vcpus import parse_vcpus

_log = logging.getLogger(__name__)

# The flag that remedies tell the user to add.
ADD_QMP = "-qmp unix:/tmp/qmp.sock,server=on,wait=off"

# Long enough for a script that starts QEMU and guestprof together, or for a client to leave.
_GRACE_S = 1.5
# For a socket that is not known to be a free one of QEMU's.
_STRANGER_TIMEOUT_S = 3.0

_USE_INSTEAD: dict[Role, str] = {
    "QMP socket": "Give it with --qmp.",
    "gdb stub": "Give it with --gdb.",
}
_WHEN_BUSY: dict[Role, str] = {
    "QMP socket": f"QMP serves one client at a time: give QEMU a second -qmp, such as `{ADD_QMP}`.",
    "gdb stub": "Detach that debugger, or use --qmp.",
}


def open_qmp(address: Address, owner: RunningQemu | None) -> tuple[Qmp, RunningQemu | None]:
    """Connect to a QMP socket. Return the client, and its QEMU if that is in sight.

    `owner` is the QEMU that the socket is expected to belong to, if any.
    """
    link, owner = _connect(address, "QMP socket", owner)
    try:
        try:
            greeting = link.receive(_patience(address, owner))
        except SilenceError:
            greeting = b""
        if greeting.lstrip().startswith(b"{"):
            qmp = Qmp(link, greeting)
            _log.debug("Connected to the QMP socket %s, %s.", address, _whose(owner))
            return qmp, owner
        if greeting[:1] in (b"", b"$"):
            # If this is a stub, our connecting has paused the guest.
            link.watchdog.arm(RESUME_UNASKED)
            stub = Stub(link, greeting)
            with suppress(SilenceError):
                if stub.greet(timeout=0.5):
                    stub.finish_connecting(stub.saw_stop or _was_started(stub))
                    raise _wrong_socket(address, "gdb stub", "QMP socket")
            raise _silent(address, "QMP socket")
        # Source (7.2, 10.0, 11.1): the banner of monitor_event in monitor/hmp.c.
        is_human = b"QEMU" in greeting and b"monitor" in greeting
        raise _wrong_socket(address, "human monitor" if is_human else None, "QMP socket")
    except BaseException:
        link.close()
        raise


def open_stub(
    address: Address, owner: RunningQemu | None, qmp: Qmp | None = None
) -> tuple[GuardedStub, RunningQemu | None]:
    """Connect to a stub and leave the guest as it was. The rest is as for `open_qmp`.

    Connecting stops the guest, so with `qmp`, this raises GuestBusyError during a migration.
    """
    with qmp.migration_delay.applied() if qmp else nullcontext():
        return _open_stub(address, owner, qmp)


def _open_stub(
    address: Address, owner: RunningQemu | None, qmp: Qmp | None
) -> tuple[GuardedStub, RunningQemu | None]:
    owner = owner or owner_of(address)
    sockets = owner.sockets_at(address) if qmp and owner else 0
    is_known = sockets == 1  # One that was started through QMP is not on the command line.
    if sockets > 1:
        # Waiting for that client to leave would make the run state below an old one.
        raise _taken(address, "gdb stub")
    was_running = qmp.state_before_stop() == "running" if qmp else None
    switches = _context_switches(owner) if was_running is None else {}
    link, owner = _connect(address, "gdb stub", owner, resume=was_running is not False)
    try:
        stub = GuardedStub(link, qmp)
        try:
            is_stub = stub.greet(REPLY_TIMEOUT_S if is_known else _patience(address, owner))
        except SilenceError:
            raise _silent(address, "gdb stub") from None
        if not is_stub:
            link.watchdog.disarm()
            raise _wrong_socket(address, None, "gdb stub")
        if was_running is not False:
            link.watchdog.arm(RESUME)
        evidence = "QMP said so"
        if was_running is None:
            was_running, evidence = _infer_running(stub, switches, owner)
        stub.finish_connecting(was_running)
        # Only now, since a log that blocks would have kept the guest stopped.
        _log.debug(
            "Connected to the gdb stub %s, %s. The guest is taken to have been %s, since %s.",
            address,
            _whose(owner),
            "running" if was_running else "paused",
            evidence,
        )
        return stub, owner
    except BaseException:
        link.close()
        raise


def _was_started(stub: Stub) -> bool:
    """Return whether the run state is plain "paused", which is what our connecting causes.

    Any other, such as "paused (prelaunch)" after -S, was there before.
    Source (7.2, 10.0, 11.1): hmp_info_status in system/runstate-hmp-cmds.c (7.2:
    monitor/hmp-cmds.c).
    """
    return stub.hmp("info status").strip().endswith("paused")


def _infer_running(
    stub: Stub, before: dict[int, int], owner: RunningQemu | None
) -> tuple[bool, str]:
    """Return whether the guest ran until we connected to its stub, and the evidence for that.

    7.2 reports the stop, and later releases do not. But stopping a guest wakes its vCPUs' threads,
    so their counts of context switches then differ from those `before`.
    Source (10.0, 11.1): allow_stop_reply in gdb_vm_state_change, gdbstub/system.c.
    """
    if stub.saw_stop:
        return True, "the stub reported a stop"
    if not _was_started(stub):
        return False, "its run state is none that connecting causes"
    after = _context_switches(owner)
    threads = [thread for thread in parse_vcpus(stub.hmp("info cpus"))[1] if thread in before]
    if not threads:
        return True, "nothing shows otherwise"
    if any(before[thread] != after.get(thread) for thread in threads):
        return True, "its vCPUs' threads have run"
    return False, "its vCPUs' threads have slept throughout"


def _whose(owner: RunningQemu | None) -> str:
    return f"of process {owner.pid}" if owner else "of no QEMU that is in sight"


def _context_switches(owner: RunningQemu | None) -> dict[int, int]:
    """Return each of QEMU's threads with its count of context switches, or none if not known."""
    with suppress(psutil.Error):
        if owner and psutil.LINUX:
            threads = [thread.id for thread in owner.process.threads()]
            return {thread: sum(psutil.Process(thread).num_ctx_switches()) for thread in threads}
    return {}


def _connect(
    address: Address, role: Role, owner: RunningQemu | None, *, resume: bool = False
) -> tuple[Link, RunningQemu | None]:
    """Connect once the socket is there and free, and return the link with the socket's owner.

    What QEMU's process shows is checked first, since merely connecting to a stub stops the guest.
    With `resume`, the watchdog is to resume the guest if we die.
    """
    if owner:
        _check_owner(address, owner)
    deadline = time.monotonic() + _GRACE_S
    is_first_try = True
    while True:
        owner = owner or owner_of(address)
        if owner and is_suspended(owner.process):
            raise GuestprofError(
                f"QEMU (process {owner.pid}) is suspended.", "Continue it with `fg` or SIGCONT."
            )
        if owner and (actual := owner.role_of(address)) not in (role, None):
            raise _wrong_socket(address, actual, role)
        if owner and owner.sockets_at(address) > 1:
            failure: GuestprofError = _taken(address, role)
        else:
            try:
                process = owner.process if owner else None
                return Link(address, process, RESUME_UNASKED if resume else None), owner
            except OSError as error:
                failure = _unreachable(address, role, error)
                if error.errno not in (errno.ENOENT, errno.ECONNREFUSED):
                    raise failure from error
        if owner and not owner.process.is_running():
            raise GuestGoneError
        if time.monotonic() > deadline:
            raise failure
        if is_first_try:
            is_first_try = False
            _log.debug("%s Trying again for %g s.", failure.cause, _GRACE_S)
        time.sleep(0.1)


def _check_owner(address: Address, expected: RunningQemu) -> None:
    """Raise if another QEMU has the address: its samples would be named from the wrong kernel."""
    if address.port is not None and expected.sockets_at(address):
        return
    if (actual := owner_of(address)) and actual.pid != expected.pid:
        raise GuestprofError(
            f"{address} belongs to another QEMU (process {actual.pid}), not to {expected.pid}.",
            "Give each QEMU a socket of its own: a later one takes a shared path over.",
        )


def _patience(address: Address, owner: RunningQemu | None) -> float:
    """Return how long to wait for a first answer: long only if the socket is known to be QEMU's."""
    return REPLY_TIMEOUT_S if owner and owner.role_of(address) else _STRANGER_TIMEOUT_S


def _how_to_add(role: Role) -> str:
    flag = ADD_QMP if role == "QMP socket" else "-gdb unix:/tmp/gdb.sock,server=on,wait=off"
    return f"Start QEMU with `{flag}` and give that path, or let guestprof start it after `--`."


def _unreachable(address: Address, role: Role, error: OSError) -> GuestprofError:
    """Return the error for a connection that the host refused."""
    if isinstance(error, BlockingIOError):
        return _silent(address, role)
    if isinstance(error, PermissionError):
        return GuestprofError(f"You may not open {address}.", "Run guestprof as QEMU's user.")
    if error.errno == errno.ENOENT:
        cause = f"There is no socket at {address}."
    elif error.errno != errno.ECONNREFUSED:
        cause = f"Cannot connect to {address}: {error.strerror or error}."
    elif address.port is None and not stat.S_ISSOCK(os.stat(address.place).st_mode):
        cause = f"{address} is not a socket."
    else:
        cause = f"Nothing listens on {address}."
    return GuestprofError(cause, _how_to_add(role))


def _taken(address: Address, role: Role) -> GuestBusyError:
    return GuestBusyError(f"Another client holds the {role} {address}.", _WHEN_BUSY[role])


def _silent(address: Address, role: Role) -> GuestprofError:
    return GuestprofError(
        f"{address} does not answer: another client holds it, or it is no {role}.", _WHEN_BUSY[role]
    )


def _wrong_socket(address: Address, actual: Role | None, wanted: Role) -> GuestprofError:
    """Return the error for a socket that has another role, or one that is not known."""
    if actual is None:
        return GuestprofError(f"{address} is not a {wanted}.", _how_to_add(wanted))
    return GuestprofError(
        f"{address} is QEMU's {actual}, not a {wanted}.",
        _USE_INSTEAD.get(actual) or _how_to_add(wanted),
    )
