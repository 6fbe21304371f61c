"""Seeing whether a client waits at another process's socket, from Linux's /proc."""

import os
from contextlib import suppress
from pathlib import Path

# The states in /proc/net/unix and /proc/net/tcp, as proc_net(5) and the kernel's headers have them.
_UNIX_CONNECTING, _TCP_LISTENING = "02", "0A"


def client_waits_at_path(pid: int, directory: Path, path: str) -> bool:
    """Return whether a Unix socket has a connection that the process has not accepted.

    The kernel shows each path as it was bound, so a relative one is resolved from `directory`.
    """
    for line in _table(pid, "unix"):
        _, _, _, _, _, state, _, *name = line.split(maxsplit=7)
        is_waiting = state == _UNIX_CONNECTING and name
        if is_waiting and os.path.realpath(directory / name[0]) == os.path.realpath(path):
            return True
    return False


def client_waits_at_port(pid: int, port: int) -> bool:
    """Return whether a TCP port has a connection that the process has not accepted."""
    for line in _table(pid, "tcp") + _table(pid, "tcp6"):
        _, local, _, state, queues, *_ = line.split()
        is_the_listener = state == _TCP_LISTENING and local.endswith(f":{port:04X}")
        # A listener's receive queue holds connections.
        if is_the_listener and int(queues.partition(":")[2], 16):
            return True
    return False


def _table(pid: int, protocol: str) -> list[str]:
    """Return the rows about sockets in a process's network namespace, or none if /proc has none."""
    with suppress(OSError):
        lines = Path(f"/proc/{pid}/net/{protocol}").read_text(errors="replace").split("\n")
        # A path may have a line break in it, and what follows that is no row.
        return [line for line in lines[1:] if len(line.split()) >= 7]
    return []
