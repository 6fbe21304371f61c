"""Linux's processes and their threads. The fields' names are keys of `--json`."""

import re
from typing import NamedTuple

from guestprof.guest_os.linux.proc_process import Stat, no_process, parse_stat
from guestprof.guest_os.linux.procfs import Proc
from guestprof.notices import Notice

_STATES = {
    "R": "running",
    "S": "sleeping",
    "D": "uninterruptible",
    "T": "stopped",
    "t": "traced",
    "Z": "zombie",
    "X": "dead",
    "I": "idle",
    "P": "parked",
}
# A thread in one of these states has no kernel stack to show, even to root.
STATES_WITHOUT_STACK = frozenset({"running", "zombie", "dead"})
# A line of /proc/PID/stack, as in `[<0>] ep_poll+0x2a/0x3c0 [module]`.
_FRAME = re.compile(r"\[<\w+>\] (\S+?)(?:\+(0x[0-9a-f]+)/0x[0-9a-f]+)?(?: \[(\S+?)(?: \w+)?\])?")


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    state: str
    threads: int
    cpu_ns: int
    # Since boot.
    started_ns: int
    resident_bytes: int
    virtual_bytes: int
    # None unless asked for, and for a thread of the kernel's.
    command: str | None


class Census(NamedTuple):
    # The system's own clock, which is the one that it counts CPU time by.
    uptime_s: float
    processes: list[Process]


class KernelFrame(NamedTuple):
    function: str
    offset: str | None
    module: str | None


class Thread(NamedTuple):
    tid: int
    name: str
    state: str
    cpu_ns: int
    waits_in: str | None
    # The system call that it is in.
    syscall: int | None
    arguments: list[str]
    # Innermost first. None where Linux does not show it.
    frames: list[KernelFrame] | None


class ProcessDump(NamedTuple):
    """Where each thread of one process waits in the kernel."""

    pid: int
    threads: list[Thread]
    warnings: list[Notice]


def _cpu_ns(stat: Stat, proc: Proc) -> int:
    return (stat.user_ticks + stat.system_ticks) * proc.tick_ns


def census(proc: Proc, pid: int | None = None, with_commands: bool = False) -> Census:
    """A command line is in its process's memory, so reading it hangs where that is locked."""
    folder = pid or "[0-9]*"
    files = proc.read(["uptime", f"{folder}/stat", *[f"{folder}/cmdline"] * with_commands])
    with proc.parsing():
        stats = sorted(parse_stat(text) for path, text in files.items() if path.endswith("/stat"))
        uptime_s = float(files["uptime"].split()[0])
    if pid and not stats:
        raise no_process(pid, proc)
    processes = [
        Process(
            *(stat.pid, stat.parent, stat.name, _STATES.get(stat.state, stat.state), stat.threads),
            _cpu_ns(stat, proc),
            stat.start_ticks * proc.tick_ns,
            stat.resident_pages * proc.page_bytes,
            stat.virtual_bytes,
            re.sub("[\0\n]", " ", files.get(f"{stat.pid}/cmdline", "")).strip() or None,
        )
        for stat in stats
    ]
    return Census(uptime_s, processes)


def cpu_shares(before: Census, after: Census) -> dict[int, float]:
    """By PID, in CPUs. A process that is new has had all its time since."""
    earlier = {(each.pid, each.started_ns): each.cpu_ns for each in before.processes}
    elapsed_ns = (after.uptime_s - before.uptime_s) * 1e9
    return {
        each.pid: max(each.cpu_ns - earlier.get((each.pid, each.started_ns), 0), 0) / elapsed_ns
        for each in after.processes
        if elapsed_ns > 0
    }


def threads_of(proc: Proc, pid: int, with_stacks: bool = False) -> list[Thread]:
    names = ("stat", "wchan", *("syscall", "stack") * with_stacks)
    files = proc.read([f"{pid}/task/*/{name}" for name in names])
    folders = [path.removesuffix("stat") for path in files if path.endswith("/stat")]
    if not folders:
        raise no_process(pid, proc)
    with proc.parsing():
        return sorted(
            _thread(proc, *(files.get(at + name, "") for name in names)) for at in folders
        )


def _thread(proc: Proc, stat_text: str, wchan: str, syscall: str = "", stack: str = "") -> Thread:
    stat, wchan = parse_stat(stat_text), wchan.strip()
    # "running", or a number, six arguments, SP and PC. Outside a call the number is -1.
    number, *rest = syscall.split() or [""]
    found = filter(None, map(_FRAME.fullmatch, stack.splitlines()))
    frames = [KernelFrame(*each.groups()) for each in found]
    return Thread(
        *(stat.pid, stat.name, _STATES.get(stat.state, stat.state), _cpu_ns(stat, proc)),
        None if wchan in ("", "0") else wchan,
        int(number) if number.isdecimal() else None,
        rest[:6] if number.isdecimal() else [],
        # The stack of a thread that is on a CPU changes as it is walked.
        frames if frames and stat.state != "R" else None,
    )
