"""Parses the files of /proc that describe the whole system, each into a table of metrics."""

from collections.abc import Callable

from guestprof.guest.metrics import BYTES, NANOSECONDS, Metric, Table
from guestprof.guest_os.linux.overview import memory_in
from guestprof.guest_os.linux.proc_process import sizes_in
from guestprof.guest_os.linux.procfs import Proc

_CPU_MODES = {
    "user": "in user mode",
    "nice": "in user mode at low priority",
    "system": "in the kernel",
    "idle": "idle",
    "iowait": "idle while a task waited for I/O",
    "irq": "in interrupt handlers",
    "softirq": "in deferred interrupt work",
    "steal": "taken by the hypervisor",
}
_SECTOR, _MILLISECOND = 512, 10**6
# For each metric of /proc/diskstats: its column after the name, the factor that gives our unit,
# our name for it, that unit, and what it is.
_DISK = (
    (0, 1, "reads", "", "Read requests completed"),
    (2, _SECTOR, "read_bytes", BYTES, "Bytes read"),
    (4, 1, "writes", "", "Write requests completed"),
    (6, _SECTOR, "write_bytes", BYTES, "Bytes written"),
    (9, _MILLISECOND, "busy_time", NANOSECONDS, "Time with a request in flight"),
)
# These pass requests on to other disks, which would then count twice.
_STACKED = ("dm-", "md", "loop")
# The columns of /proc/net/dev after the name.
_NET = ((0, "received_bytes"), (1, "received_packets"), (8, "sent_bytes"), (9, "sent_packets"))
_MEMORY = {"MemTotal": "total", "MemFree": "free", "MemAvailable": "available"}
_MEMORY |= {"Cached": "cached", "Dirty": "dirty"}
# These lines of /proc/vmstat count events. The others that begin with nr_ are gauges.
_VMSTAT_EVENTS = (
    "nr_dirtied",
    "nr_written",
    "nr_throttled_written",
    "nr_vmscan_",
    "nr_foll_pin_",
    "nr_tlb_",
)
# The gauges of /proc/net/snmp.
_SNMP_LEVELS = (
    "Forwarding",
    "DefaultTTL",
    "RtoAlgorithm",
    "RtoMin",
    "RtoMax",
    "MaxConn",
    "CurrEstab",
)


def _stat(text: str, proc: Proc) -> Table:
    rows = {words[0]: words[1:] for words in map(str.split, text.splitlines()) if words}
    cpus = {name: row for name, row in rows.items() if name.startswith("cpu") and name != "cpu"}
    table: Table = {
        # Linux moves time between idle and iowait after the event.
        Metric(
            f"cpu.{mode}",
            f"Time {about}",
            unit=NANOSECONDS,
            scopes="cpuN",
            slack=10**11 if mode in ("idle", "iowait") else 0,
        ): {name: int(row[column]) * proc.tick_ns for name, row in cpus.items()}
        for column, (mode, about) in enumerate(_CPU_MODES.items())
    }
    for key, metric in {
        "ctxt": Metric("context_switches", "On all CPUs"),
        "intr": Metric("interrupts", "Of every kind"),
        "softirq": Metric("softirqs", "Runs of deferred interrupt work"),
        "processes": Metric("forks", "Processes and threads made", modulus=1 << proc.word_bits),
        "procs_running": Metric("runnable", "Threads that run or could", "gauge", is_detail=True),
        "procs_blocked": Metric("blocked", "Threads that wait for I/O", "gauge", is_detail=True),
    }.items():
        if key in rows:
            table[metric] = {"": int(rows[key][0])}
    return table


def _interrupts(text: str, _: Proc) -> Table:
    heading, *lines = text.splitlines()
    cpus, table = heading.lower().split(), Table()
    for name, _colon, rest in (line.partition(":") for line in lines):
        words = rest.split()
        counts, about = words[: len(cpus)], " ".join(words[len(cpus) :])
        if about and all(map(str.isdecimal, counts)):
            # What stands beside a number changes as drivers come and go.
            about = "A device's line" if name.strip().isdecimal() else about
            metric = Metric(
                f"irq.{name.strip()}", about, scopes="cpuN", modulus=1 << 32, is_detail=True
            )
            table[metric] = dict(zip(cpus, map(int, counts), strict=True))
    return table


def _meminfo(text: str, _: Proc) -> Table:
    used = memory_in(text).used_bytes
    table: Table = {Metric("memory.used", "Total less available", "gauge", BYTES): {"": used}}
    for key, size in sizes_in(text).items():
        plain = key.replace("(", "_").rstrip(")")  # Brackets would need quoting.
        name = f"memory.{_MEMORY[key]}" if key in _MEMORY else f"meminfo.{plain}"
        table[Metric(name, f"{key} in /proc/meminfo", "gauge", BYTES, is_detail=True)] = {"": size}
    return table


def _vmstat(text: str, proc: Proc) -> Table:
    values = {key: int(value) for key, value in map(str.split, text.splitlines())}
    word, table = 1 << proc.word_bits, Table()
    for key, metric in {
        "pgfault": Metric("page_faults", "Minor and major", modulus=word),
        "pgmajfault": Metric("major_faults", "Faults that waited for a disk", modulus=word),
    }.items():
        if key in values:
            table[metric] = {"": values[key]}
    for key, value in values.items():
        is_level = key.startswith(("nr_", "workingset_nodes")) and not key.startswith(
            _VMSTAT_EVENTS
        )
        metric = Metric(f"vmstat.{key}", "From /proc/vmstat", modulus=word, is_detail=True)
        table[metric._replace(kind="gauge") if is_level else metric] = {"": value}
    return table


def _is_partition(name: str, disks: list[str]) -> bool:
    """Return whether `name` is a partition, as vda1 and nvme0n1p1 are but not nvme0n10."""
    stem = name.rstrip("0123456789")
    stems = (f"{disk}p" if disk[-1].isdecimal() else disk for disk in disks)
    return stem != name and stem in stems


def _diskstats(text: str, proc: Proc) -> Table:
    rows = {words[2]: words[3:] for words in map(str.split, text.splitlines())}
    disks = [n for n in rows if not (n.startswith(_STACKED) or _is_partition(n, list(rows)))]
    return {
        Metric(
            f"disk.{name}",
            about,
            unit=unit,
            scopes="disk",
            modulus=scale << (32 if unit == NANOSECONDS else proc.word_bits),
        ): {disk: int(rows[disk][column]) * scale for disk in disks}
        for column, scale, name, unit, about in _DISK
        if disks
    }


def _interfaces(text: str, proc: Proc) -> Table:
    lines = (line.rpartition(":") for line in text.splitlines())
    rows = {name.strip(): rest.split() for name, colon, rest in lines if colon}
    return {
        Metric(
            f"net.{name}",
            "Loopback included",
            unit=BYTES if name.endswith("bytes") else "",
            scopes="interface",
            modulus=1 << proc.word_bits,
        ): {interface: int(row[column]) for interface, row in rows.items()}
        for column, name in _NET
    }


def _snmp(text: str, proc: Proc) -> Table:
    rows, table = [line.split() for line in text.splitlines()], Table()
    for (protocol, *names), (_, *values) in zip(rows[::2], rows[1::2], strict=True):
        for name, value in zip(names, values, strict=True):
            metric = Metric(
                f"snmp.{protocol.rstrip(':')}.{name}",
                "From /proc/net/snmp",
                "gauge" if name in _SNMP_LEVELS else "counter",
                modulus=1 << proc.word_bits,
                is_detail=True,
            )
            table[metric] = {"": int(value)}
    return table


def _loadavg(text: str, _: Proc) -> Table:
    return {
        Metric(f"load.{span}", f"Load average over {span} min", "gauge", is_detail=True): {
            "": float(load)
        }
        for span, load in zip((1, 5, 15), text.split(), strict=False)
    }


def _uptime(text: str, _: Proc) -> Table:
    metric = Metric("uptime", "Time since boot", unit=NANOSECONDS, is_detail=True)
    return {metric: {"": round(float(text.split()[0]) * 100) * 10**7}}


# The parser of each file, by its path under /proc.
PARSERS: dict[str, Callable[[str, Proc], Table]] = {
    "stat": _stat,
    "meminfo": _meminfo,
    "diskstats": _diskstats,
    "net/dev": _interfaces,
    "loadavg": _loadavg,
    "uptime": _uptime,
    "interrupts": _interrupts,
    "vmstat": _vmstat,
    "net/snmp": _snmp,
}
