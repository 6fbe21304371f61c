"""Opening QMP and stub sockets, with a quick and harmless end when one is wrong or busy."""

import errno
import os
import stat
import time
from contextlib import suppress

import psutil

from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.address import Address
from guestprof.vmm.qemu.arguments import Role
from guestprof.vmm.qemu.discovery import RunningQemu, owner_of
from guestprof.vmm.qemu.link import REPLY_TIMEOUT_S, Link, SilenceError, is_suspended
from guestprof.vmm.qemu.qmp import Qmp
from guestprof.vmm.qemu.stub import RESUME, Stub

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
    link, owner = _connect(address, "QMP socket", owner)
    try:
        try:
            greeting = link.receive(_patience(address, owner))
        except SilenceError:
            greeting = b""
        if greeting.lstrip().startswith(b"{"):
            return Qmp(link, greeting), owner
        if greeting[:1] in (b"", b"$"):
            # If this is a stub, our connecting has paused the guest.
            link.watchdog.arm(RESUME)
            stub = Stub(link, greeting)
            with suppress(SilenceError):
                if stub.greet(timeout=0.5):
                    stub.let_go(stub.saw_stop or _was_started(stub))
                    raise _wrong_socket(address, "gdb stub", "QMP socket")
            raise _silent(address, "QMP socket")
        is_human = b"QEMU" in greeting and b"monitor" in greeting
        raise _wrong_socket(address, "human monitor" if is_human else None, "QMP socket")
    except BaseException:
        link.close()
        raise


def open_stub(
    address: Address, owner: RunningQemu | None, was_running: bool | None = None
) -> tuple[Stub, RunningQemu | None]:
    """Connect, and leave the guest as it was. `was_running` is None when QMP cannot tell us."""
    owner = owner or owner_of(address)
    switches = _context_switches(owner) if was_running is None else {}
    link, owner = _connect(address, "gdb stub", owner, was_running is not False)
    try:
        stub = Stub(link)
        try:
            is_stub = stub.greet(_patience(address, owner))
        except SilenceError:
            raise _silent(address, "gdb stub") from None
        if not is_stub:
            link.watchdog.disarm()
            raise _wrong_socket(address, None, "gdb stub")
        if was_running is None:
            was_running = stub.saw_stop or (
                _was_started(stub) and _vcpus_were_stopped(stub, switches, owner)
            )
        stub.let_go(was_running)
        return stub, owner
    except BaseException:
        link.close()
        raise


def _was_started(stub: Stub) -> bool:
    """Our connecting gives plain "paused". Any other state, as after -S, was there before."""
    return stub.human("info status").strip().endswith("paused")


def _vcpus_were_stopped(stub: Stub, before: dict[int, int], owner: RunningQemu | None) -> bool:
    """Newer QEMUs do not say if they stopped the guest for us, but doing so wakes its vCPUs."""
    after = _context_switches(owner)
    threads = [thread for thread in vcpu_threads(stub.human("info cpus")) if thread in before]
    return not threads or any(before[thread] != after.get(thread) for thread in threads)


def vcpu_threads(info_cpus: str) -> list[int]:
    return [int(part.split()[0]) for part in info_cpus.split("thread_id=")[1:]]


def _context_switches(owner: RunningQemu | None) -> dict[int, int]:
    with suppress(psutil.Error):
        if owner and psutil.LINUX:
            threads = [thread.id for thread in owner.process.threads()]
            return {thread: sum(psutil.Process(thread).num_ctx_switches()) for thread in threads}
    return {}


def _connect(
    address: Address, role: Role, owner: RunningQemu | None, resume: bool = False
) -> tuple[Link, RunningQemu | None]:
    if owner:
        _check_owner(address, owner)
    deadline = time.monotonic() + _GRACE_S
    while True:
        owner = owner or owner_of(address)
        if owner and is_suspended(owner.process):
            raise GuestprofError(
                f"QEMU (process {owner.pid}) is suspended.", "Continue it with `fg` or SIGCONT."
            )
        if owner and (actual := owner.role_of(address)) not in (role, None):
            raise _wrong_socket(address, actual, role)
        if owner and owner.sockets_at(address) > 1:
            failure = GuestprofError(
                f"Another client holds the {role} {address}.", _WHEN_BUSY[role]
            )
        else:
            try:
                process = owner.process if owner else None
                return Link(address, process, RESUME if resume else None), owner
            except OSError as error:
                failure = _unreachable(address, role, error)
                if error.errno not in (errno.ENOENT, errno.ECONNREFUSED):
                    raise failure from error
        if owner and not owner.process.is_running():
            raise GuestGoneError
        if time.monotonic() > deadline:
            raise failure
        time.sleep(0.1)


def _check_owner(address: Address, expected: RunningQemu) -> None:
    """Otherwise one guest's samples would be named from another's kernel."""
    if address.port is not None and expected.sockets_at(address):
        return
    if (actual := owner_of(address)) and actual.pid != expected.pid:
        raise GuestprofError(
            f"{address} belongs to another QEMU (process {actual.pid}), not to {expected.pid}.",
            "Give each QEMU a socket of its own: a later one takes a shared path over.",
        )


def _patience(address: Address, owner: RunningQemu | None) -> float:
    return REPLY_TIMEOUT_S if owner and owner.role_of(address) else _STRANGER_TIMEOUT_S


def _how_to_add(role: Role) -> str:
    flag = ADD_QMP if role == "QMP socket" else "-gdb unix:/tmp/gdb.sock,server=on,wait=off"
    return f"Start QEMU with `{flag}` and give that path, or let guestprof start it after `--`."


def _unreachable(address: Address, role: Role, error: OSError) -> GuestprofError:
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


def _silent(address: Address, role: Role) -> GuestprofError:
    return GuestprofError(
        f"{address} does not answer: another client holds it, or it is no {role}.", _WHEN_BUSY[role]
    )


def _wrong_socket(address: Address, actual: Role | None, wanted: Role) -> GuestprofError:
    if actual is None:
        return GuestprofError(f"{address} is not a {wanted}.", _how_to_add(wanted))
    return GuestprofError(
        f"{address} is QEMU's {actual}, not a {wanted}.",
        _USE_INSTEAD.get(actual) or _how_to_add(wanted),
    )
