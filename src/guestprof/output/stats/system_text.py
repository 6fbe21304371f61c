"""A system's processes, memory, uptime and sockets as text."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from guestprof.counters.linux import ProcessDetails
from guestprof.guest_os.linux.overview import Memory, Socket, Uptime
from guestprof.guest_os.linux.processes import Process
from guestprof.guest_os.motor.programs import ProgramOutput
from guestprof.output.columns import columns
from guestprof.output.stats.text import UNKNOWN, joined, size, value_lines
from guestprof.output.text import printable


def program_output_text(output: ProgramOutput) -> str:
    """Return what a guest's program printed, made safe for a terminal."""
    return joined(map(printable, output.text.expandtabs().splitlines()))


def processes_text(processes: Iterable[Process]) -> str:
    return joined(process_lines(processes))


def process_lines(
    processes: Iterable[Process], shares: Mapping[int, float] | None = None
) -> list[str]:
    """Return a table of processes. `shares` adds a column with each one's use of the CPUs."""
    heading = [">PID", ">Parent", "State", ">Threads"]
    if shares is not None:
        heading.append(">CPU")
    heading += [">CPU time", ">Resident", ">Virtual", "Name"]
    rows = []
    for each in processes:
        row = [each.pid, each.parent, each.state, each.threads]
        if shares is not None:
            row.append(f"{shares[each.pid]:.1%}" if each.pid in shares else UNKNOWN)
        row += [_seconds(each.cpu_ns), size(each.resident_bytes), size(each.virtual_bytes)]
        rows.append([*row, each.command or each.name])
    return columns(heading, rows)


def process_details_text(details: ProcessDetails) -> str:
    """Return three tables: the process, its counters and its threads."""
    rows = (
        (each.tid, each.state, _seconds(each.cpu_ns), each.waits_in or "", each.name)
        for each in details.threads
    )
    threads = columns((">Thread", "State", ">CPU time", "Waits in", "Name"), rows)
    counters = value_lines(details.reading)
    return joined([*process_lines([details.process]), "", *counters, "", *threads])


def memory_text(memory: Memory) -> str:
    ram = (
        memory.total_bytes,
        memory.used_bytes,
        memory.free_bytes,
        memory.shared_bytes,
        memory.cache_bytes,
        memory.available_bytes,
    )
    swap_free = memory.swap_total_bytes - memory.swap_used_bytes
    swap = (memory.swap_total_bytes, memory.swap_used_bytes, swap_free)
    heading = ("", ">Total", ">Used", ">Free", ">Shared", ">Cache", ">Available")
    rows = (("Memory", *map(size, ram)), ("Swap", *map(size, swap), "", "", ""))
    return joined(columns(heading, rows))


def uptime_text(uptime: Uptime) -> str:
    return (
        f"Up {timedelta(seconds=int(uptime.seconds))}; "
        f"load {', '.join(f'{each:.2f}' for each in uptime.load)}; "
        f"{uptime.runnable:,} of {uptime.threads:,} threads runnable\n"
    )


def sockets_text(sockets: Iterable[Socket]) -> str:
    rows = (
        (
            each.state,
            each.receive_queue,
            each.send_queue,
            _endpoint(each.local_address, each.local_port),
            _endpoint(each.peer_address, each.peer_port),
            ",".join(map(str, each.pids)),
        )
        for each in sockets
    )
    return joined(columns(("State", ">Recv-Q", ">Send-Q", "Local", "Peer", "PIDs"), rows))


def _endpoint(address: str, port: int) -> str:
    host = f"[{address}]" if ":" in address else address
    return f"{host}:{port or '*'}"


def _seconds(nanoseconds: int) -> str:
    return f"{nanoseconds / 1e9:,.2f} s"
