"""Linux's memory, uptime and TCP sockets. The fields' names are keys of `--json`."""

import ipaddress
import struct
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.guest_os.linux.proc_process import sizes_in
from guestprof.guest_os.linux.procfs import Proc

# By their numbers in Linux's include/net/tcp_states.h, which begin at 1.
_TCP_STATES = (
    *("established", "syn-sent", "syn-recv", "fin-wait-1", "fin-wait-2", "time-wait", "close"),
    *("close-wait", "last-ack", "listen", "closing", "syn-recv"),
)


class Memory(NamedTuple):
    """How memory is used, in the terms of free(1)."""

    total_bytes: int
    used_bytes: int
    free_bytes: int
    shared_bytes: int
    cache_bytes: int
    available_bytes: int
    swap_total_bytes: int
    swap_used_bytes: int


class Uptime(NamedTuple):
    """The time since boot, the load averages, and how many threads could run."""

    seconds: float
    # Over 1, 5 and 15 minutes.
    load: list[float]
    runnable: int
    threads: int


class Socket(NamedTuple):
    """A TCP socket, with the processes that are seen to hold it."""

    state: str
    # For a listener, this counts connections that wait to be accepted. Otherwise it is bytes.
    receive_queue: int
    send_queue: int
    local_address: str
    local_port: int
    peer_address: str
    peer_port: int
    pids: list[int]


def memory_in(meminfo: str) -> Memory:
    """Parse the text of /proc/meminfo."""
    sizes = sizes_in(meminfo)
    total, free, swap = sizes["MemTotal"], sizes["MemFree"], sizes.get("SwapTotal", 0)
    cache = sum(sizes.get(key, 0) for key in ("Buffers", "Cached", "SReclaimable"))
    available = sizes.get("MemAvailable", free + cache)
    return Memory(
        total_bytes=total,
        used_bytes=total - available,
        free_bytes=free,
        shared_bytes=sizes.get("Shmem", 0),
        cache_bytes=cache,
        available_bytes=available,
        swap_total_bytes=swap,
        swap_used_bytes=swap - sizes.get("SwapFree", 0),
    )


def memory(proc: Proc) -> Memory:
    files = proc.read(["meminfo"])
    with proc.parsing():
        return memory_in(files["meminfo"])


def uptime(proc: Proc) -> Uptime:
    files = proc.read(["uptime", "loadavg"])
    with proc.parsing():
        *load, tasks = files["loadavg"].split()[:4]
        runnable, threads = map(int, tasks.split("/"))
        return Uptime(float(files["uptime"].split()[0]), list(map(float, load)), runnable, threads)


def sockets(proc: Proc) -> list[Socket]:
    """Return the TCP sockets of IPv4 and IPv6, listeners first and then by port."""
    files = proc.read(["net/tcp", "net/tcp6"])
    if not files:
        raise GuestprofError(f"The kernel on {proc.name} has no TCP.")
    owners = proc.socket_owners()
    with proc.parsing():
        lines = (line for text in files.values() for line in text.splitlines()[1:])
        found = [parse_socket(line, owners) for line in lines]
    return sorted(found, key=lambda each: (each.state != "listen", each.local_port, each))


def parse_socket(line: str, owners: dict[int, set[int]]) -> Socket:
    """Parse a line of /proc/net/tcp or tcp6. `owners` has the PIDs for each inode."""
    _, local, peer, state, queues, _, _, _, _, inode, *_ = line.split()
    unsent, unread = (int(each, 16) for each in queues.split(":"))
    pids = sorted(owners.get(int(inode), ()))
    name = _TCP_STATES[int(state, 16) - 1]
    return Socket(name, unread, unsent, *_endpoint(local), *_endpoint(peer), pids)


def _endpoint(text: str) -> tuple[str, int]:
    """Parse ADDRESS:PORT, where the address is printed as 32-bit words of a little-endian CPU."""
    digits, _, port = text.partition(":")
    words = [int(digits[at : at + 8], 16) for at in range(0, len(digits), 8)]
    address = ipaddress.ip_address(struct.pack(f"<{len(words)}I", *words))
    mapped = getattr(address, "ipv4_mapped", None)
    return f"::ffff:{mapped}" if mapped else str(address), int(port, 16)
