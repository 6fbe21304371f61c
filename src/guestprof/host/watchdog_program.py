"""The guardian's own program. It runs on a bare interpreter and imports nothing of ours."""

import json
import os
import shutil
import signal
import socket
import sys
import time
from contextlib import suppress

# A QEMU that is suspended, or busy with another client, reads our last words only later.
PATIENCE_S = 24 * 3600


def is_alive(pid: int) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/stat") as status:
        return status.read().rpartition(")")[2].split()[0] != "Z"
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def with_descendants(pids: list[int]) -> list[int]:
    """A shell passes no signal on, so its build would go on, and then start QEMU."""
    parents = {}
    with suppress(OSError):
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as status:
                parents[int(name)] = int(status.read().rpartition(b")")[2].split()[1])
    family = list(pids)
    for pid in family:
        family += [each for each, parent in parents.items() if parent == pid and each not in family]
    return family


def say_last_words(connection: socket.socket, words: bytes) -> None:
    connection.settimeout(PATIENCE_S)
    connection.sendall(words)
    # QEMU hangs up in turn once it has read everything.
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(65536):
        pass


def open_gate(folder: str) -> None:
    """Start a guest that waits for a sampler, and see that no later one is made to wait."""
    claim = os.path.join(folder, "pid")
    with suppress(FileExistsError):
        os.symlink("nobody", claim)
        return
    # The sampler's own socket, to queue behind it. One that is still attaching would put the guest
    # back as it found it, which is paused.
    gate, monitor = os.path.join(folder, "gate"), os.path.join(folder, "qmp")
    may_yet_listen = True
    while may_yet_listen:
        may_yet_listen = is_alive(int(os.readlink(claim)))
        with socket.socket(socket.AF_UNIX) as connection:
            if os.path.exists(gate) and connection.connect_ex(monitor) == 0:
                say_last_words(connection, b'{"execute": "qmp_capabilities"}{"execute": "cont"}\n')
                return
        time.sleep(0.02)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    orders = json.loads(os.pread(int(sys.argv[1]), 65536, 0).partition(b"\n")[0])
    for pid in with_descendants(orders["terminate"]) if orders.get("terminate") else ():
        with suppress(OSError):
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
    if orders.get("open_gate"):
        with suppress(OSError):
            open_gate(orders["open_gate"])
    while orders.get("outlive") and is_alive(orders["outlive"]):
        time.sleep(1)
    if orders.get("remove"):
        shutil.rmtree(orders["remove"], ignore_errors=True)
    if orders.get("send"):
        with suppress(OSError), socket.socket(fileno=int(sys.argv[2])) as connection:
            say_last_words(connection, bytes.fromhex(orders["send"]))


if __name__ == "__main__":
    main()
