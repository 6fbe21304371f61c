"""Reads what a Linux host's /proc shows about QEMU's threads."""

import os
from collections.abc import Sequence
from pathlib import Path

from guestprof.errors import GuestGoneError
from guestprof.guest.metrics import BYTES, NANOSECONDS, Metric, Table
from guestprof.guest_os.linux.proc_process import fields_of, parse_stat

_RUN = Metric("cpu_time", "Time that vCPU threads ran", unit=NANOSECONDS, scopes="vCPU")
_WAIT = Metric("cpu_wait", "Time that they waited for a host CPU", unit=NANOSECONDS, scopes="vCPU")
_SWITCHES = Metric("context_switches", "Times that they left a host CPU", scopes="vCPU")
_PREEMPTIONS = Metric("preemptions", "Those switches that they did not ask for", scopes="vCPU")
_ALL_TIME = Metric("qemu.cpu_time", "Time that all of QEMU's threads ran", unit=NANOSECONDS)
_RESIDENT = Metric("qemu.resident", "QEMU's memory in the host's RAM", "gauge", BYTES)


def thread_table(pid: int, threads: Sequence[int]) -> Table:
    """Return the metrics of QEMU's process, and of `threads`, which holds each vCPU's thread id.

    A thread that runs several vCPUs is counted once, under the first of them. The table is empty
    on a host without /proc.
    """
    if not os.path.exists("/proc/self/task"):
        return {}
    table: dict[Metric, dict[str, int]] = {}
    tick_ns = 10**9 // os.sysconf("SC_CLK_TCK")
    try:
        for thread in dict.fromkeys(threads):
            values = _of_thread(Path(f"/proc/{pid}/task/{thread}"), tick_ns)
            for metric, value in values.items():
                table.setdefault(metric, {})[str(threads.index(thread))] = value
        whole = parse_stat(_text(Path(f"/proc/{pid}/stat")))
    except (FileNotFoundError, ProcessLookupError):
        raise GuestGoneError from None
    if whole.state == "Z":
        raise GuestGoneError
    return {
        **table,
        _ALL_TIME: {"": (whole.user_ticks + whole.system_ticks) * tick_ns},
        _RESIDENT: {"": whole.resident_pages * os.sysconf("SC_PAGE_SIZE")},
    }


def _of_thread(folder: Path, tick_ns: int) -> dict[Metric, int]:
    status = fields_of(_text(folder / "status"))
    forced = int(status["nonvoluntary_ctxt_switches"])
    switches = {_SWITCHES: int(status["voluntary_ctxt_switches"]) + forced, _PREEMPTIONS: forced}
    if (folder / "schedstat").exists():
        ran, waited, _ = map(int, _text(folder / "schedstat").split())
        if ran:  # A kernel that keeps no such statistics shows zeros.
            return {_RUN: ran, _WAIT: waited, **switches}
    stat = parse_stat(_text(folder / "stat"))
    return {_RUN: (stat.user_ticks + stat.system_ticks) * tick_ns, **switches}


def _text(path: Path) -> str:
    return path.read_text(errors="replace")
