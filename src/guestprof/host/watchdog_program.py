"""The watchdog's own program, which waits for its input to close and then follows a plan.

It runs on a bare interpreter and imports nothing of ours. Its arguments are the descriptor of the
file with the plan, and optionally that of a connection. `watchdog.cleanup_plan` describes the plan.
"""

import json
import mmap
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress

# A peer that is suspended, or busy with another client, reads our final message only later.
PATIENCE_S = 24 * 3600


def state_and_parent(pid: int) -> tuple[bytes, int] | None:
    """Return a process's state letter and its parent's id, or None if /proc does not show them."""
    with suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
        # These follow the name, which is in brackets and may hold any bytes.
        state, parent, *_ = file.read().rpartition(b")")[2].split()
        return state, int(parent)
    return None


def is_alive(pid: int) -> bool:
    """Return whether a process exists and is no zombie."""
    if found := state_and_parent(pid):
        state, _ = found
        return state != b"Z"
    try:
        os.kill(pid, 0)
    except OSError as error:
        # Another user's process exists, though it cannot be signalled.
        return isinstance(error, PermissionError)
    return True


def with_descendants(pids: list[int]) -> list[int]:
    """Return the processes, followed by all that descend from them."""
    parents = {}
    with suppress(OSError):
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            if found := state_and_parent(pid):
                _, parents[pid] = found
    family = list(pids)
    for pid in family:
        family += [each for each, parent in parents.items() if parent == pid and each not in family]
    return family


def terminate(pids: list[int]) -> None:
    """Ask processes and their descendants to end, even if they are suspended.

    A shell passes no signal on, so otherwise its build would go on, and then start a guest.
    """
    for pid in with_descendants(pids):
        with suppress(OSError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)


def send_final(connection: socket.socket, message: bytes) -> None:
    """Send a message and hang up, then wait until the peer has read it and hangs up in turn."""
    connection.settimeout(PATIENCE_S)
    connection.sendall(message)
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(65536):
        pass


def is_vetoed(connection: socket.socket, question: bytes, end: bytes, objection: bytes) -> bool:
    """Ask the peer, and return whether it objects or has hung up. See `watchdog.Veto`."""
    connection.settimeout(PATIENCE_S)
    connection.sendall(question)
    answer = b""
    while end not in answer:
        if not (more := connection.recv(65536)):
            return True
        answer += more
    return objection in answer


def deliver(claim: str, ready: str, address: str, message: str) -> None:
    """Send a message, given in hex, to a process that may yet start. See `watchdog.Delivery`."""
    with suppress(FileExistsError):
        os.symlink("nobody", claim)
        return
    may_yet_listen = True
    while may_yet_listen:
        may_yet_listen = is_alive(int(os.readlink(claim)))
        with socket.socket(socket.AF_UNIX) as connection:
            if os.path.exists(ready) and connection.connect_ex(address) == 0:
                send_final(connection, bytes.fromhex(message))
                return
        time.sleep(0.02)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    plan_file, *connections = map(int, sys.argv[1:])
    sys.stdin.buffer.read()
    plan = json.loads(os.pread(plan_file, 65536, 0).partition(b"\n")[0])
    for descriptor, offset, mask in plan.get("clear", ()):
        with suppress(OSError), mmap.mmap(descriptor, mmap.PAGESIZE) as page:
            page[offset] &= ~mask
    if plan.get("terminate"):
        terminate(plan["terminate"])
    if plan.get("deliver"):
        with suppress(OSError):
            deliver(**plan["deliver"])
    while plan.get("outlive") and is_alive(plan["outlive"]):
        time.sleep(1)
    if plan.get("remove"):
        shutil.rmtree(plan["remove"], ignore_errors=True)
    if plan.get("send"):
        with suppress(OSError), socket.socket(fileno=connections[0]) as connection:
            veto = [bytes.fromhex(part) for part in plan.get("unless", ())]
            if not (veto and is_vetoed(connection, *veto)):
                send_final(connection, bytes.fromhex(plan["send"]))


if __name__ == "__main__":
    main()
