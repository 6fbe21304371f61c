"""Parses the files under /proc/PID, which describe one process."""

import re
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.guest.metrics import BYTES, NANOSECONDS, Metric, Table
from guestprof.guest_os.linux.procfs import Proc

_IO = {
    "syscr": Metric("io.reads", "Calls of read and its kin"),
    "rchar": Metric("io.read_bytes", "Bytes that they gave", unit=BYTES),
    "syscw": Metric("io.writes", "Calls of write and its kin"),
    "wchar": Metric("io.write_bytes", "Bytes that they took", unit=BYTES),
    "read_bytes": Metric("disk.read_bytes", "Bytes fetched from a disk", unit=BYTES),
    "write_bytes": Metric("disk.write_bytes", "Bytes made dirty for a disk", unit=BYTES),
}
_MEMORY = {
    "VmRSS": Metric("memory.resident", "In RAM", "gauge", BYTES),
    "VmHWM": Metric("memory.peak", "The most that was in RAM", "gauge", BYTES),
    "VmSize": Metric("memory.virtual", "Mapped", "gauge", BYTES),
    "VmSwap": Metric("memory.swapped", "Swapped out", "gauge", BYTES),
}


class Stat(NamedTuple):
    """The fields that we use of the file `stat` of a process or a thread."""

    pid: int
    name: str
    state: str
    parent: int
    minor_faults: int
    major_faults: int
    user_ticks: int
    system_ticks: int
    threads: int
    start_ticks: int
    virtual_bytes: int
    resident_pages: int


def parse_stat(text: str) -> Stat:
    """Parse a file `stat`. The name in it may hold anything, brackets and line breaks too."""
    head, _, tail = text.rpartition(")")
    pid, _, name = head.partition(" (")
    state, *rest = tail.split()
    # By their numbers in proc(5), where the first after the state is 4.
    numbers = (int(rest[field - 4]) for field in (4, 10, 12, 14, 15, 20, 22, 23, 24))
    return Stat(int(pid), name, state, *numbers)


def fields_of(text: str) -> dict[str, str]:
    """Parse lines of the form `Key: value`."""
    rows = (line.partition(":") for line in text.split("\n"))
    return {key: value.strip() for key, colon, value in rows if colon}


def sizes_in(text: str) -> dict[str, int]:
    """Parse lines of the form `Key: N kB`, into sizes in bytes."""
    return {key: int(n) * 1024 for key, n in re.findall(r"^(\S+):\s+(\d+) kB$", text, re.MULTILINE)}


def no_process(pid: int | str, proc: Proc) -> GuestprofError:
    """Return the error for a PID that no process has."""
    return GuestprofError(
        f"There is no process {pid} on {proc.name}.", "`guestprof stats ps` lists them."
    )


def process_patterns(pid: str) -> list[str]:
    """Return the patterns of the files that `process_table` needs."""
    return [
        f"{pid}/{name}" for name in ("stat", "status", "io", "task/*/status", "task/*/schedstat")
    ]


def process_table(pid: str, files: dict[str, str], proc: Proc) -> Table:
    """Return a process's metrics. One that Linux keeps only by thread has a part for each."""
    stat, sizes = parse_stat(files[f"{pid}/stat"]), sizes_in(files.get(f"{pid}/status", ""))
    io, word = fields_of(files.get(f"{pid}/io", "")), 1 << proc.word_bits
    user, system = stat.user_ticks * proc.tick_ns, stat.system_ticks * proc.tick_ns
    faults = stat.minor_faults + stat.major_faults
    whole = {
        Metric("cpu.user", "Time in user mode", unit=NANOSECONDS): user,
        Metric("cpu.system", "Time in the kernel", unit=NANOSECONDS): system,
        Metric("page_faults", "Minor and major", modulus=word): faults,
        Metric("major_faults", "Faults that waited for a disk", modulus=word): stat.major_faults,
        Metric("threads", "Threads now", "gauge"): stat.threads,
        **{metric: sizes[key] for key, metric in _MEMORY.items() if key in sizes},
        **{metric: int(io[key]) for key, metric in _IO.items() if key in io},
    }
    table: Table = {metric: {"": value} for metric, value in whole.items()}
    switches, forced, waits = {}, {}, {}
    for path, text in files.items():
        if path.startswith(f"{pid}/task/"):
            thread, name = path.split("/")[2:]
            if name == "schedstat":
                waits[thread] = int(text.split()[1])
            elif name == "status" and "voluntary_ctxt_switches" in (fields := fields_of(text)):
                forced[thread] = int(fields["nonvoluntary_ctxt_switches"])
                switches[thread] = int(fields["voluntary_ctxt_switches"]) + forced[thread]
    by_thread = {
        Metric("context_switches", "Times that its threads left a CPU", modulus=word): switches,
        Metric("preemptions", "Those switches that they did not ask for", modulus=word): forced,
        Metric("cpu.wait", "Time that its threads waited for a CPU", unit=NANOSECONDS): waits,
    }
    table |= {metric: parts for metric, parts in by_thread.items() if parts}
    return {metric._replace(scopes="PID"): parts for metric, parts in table.items()}
