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
    """One process at one moment."""

    pid: int
    parent: int
    name: str
    state: str
    threads: int
    cpu_ns: int
    # The time from boot until it started.
    started_ns: int
    resident_bytes: int
    virtual_bytes: int
    # The command line. It is None unless it was asked for, and for a kernel thread.
    command: str | None


class Census(NamedTuple):
    """A system's processes at one moment."""

    # The system's own clock, which is the one that it counts CPU time by.
    uptime_s: float
    processes: list[Process]


class KernelFrame(NamedTuple):
    """A frame of a thread's kernel stack, as Linux names it."""

    function: str
    offset: str | None
    module: str | None


class Thread(NamedTuple):
    """One thread, and where in the kernel it waits."""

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


def census(proc: Proc, pid: int | None = None, *, with_commands: bool = False) -> Census:
    """Return every process, or only the one with `pid`, in the order of their PIDs.

    Command lines are read only if asked for. Each lies in its process's memory, so reading it
    hangs while that is locked.
    """
    folder = pid or "[0-9]*"
    patterns = ["uptime", f"{folder}/stat"]
    if with_commands:
        patterns.append(f"{folder}/cmdline")
    files = proc.read(patterns)
    with proc.parsing():
        stats = sorted(parse_stat(text) for path, text in files.items() if path.endswith("/stat"))
        uptime_s = float(files["uptime"].split()[0])
    if pid and not stats:
        raise no_process(pid, proc)
    processes = [
        Process(
            pid=stat.pid,
            parent=stat.parent,
            name=stat.name,
            state=_STATES.get(stat.state, stat.state),
            threads=stat.threads,
            cpu_ns=_cpu_ns(stat, proc),
            started_ns=stat.start_ticks * proc.tick_ns,
            resident_bytes=stat.resident_pages * proc.page_bytes,
            virtual_bytes=stat.virtual_bytes,
            command=re.sub("[\0\n]", " ", files.get(f"{stat.pid}/cmdline", "")).strip() or None,
        )
        for stat in stats
    ]
    return Census(uptime_s, processes)


def cpu_shares(before: Census, after: Census) -> dict[int, float]:
    """Return how many CPUs each process kept busy between two censuses, by its PID."""
    earlier = {(each.pid, each.started_ns): each.cpu_ns for each in before.processes}
    elapsed_ns = (after.uptime_s - before.uptime_s) * 1e9
    return {
        each.pid: max(each.cpu_ns - earlier.get((each.pid, each.started_ns), 0), 0) / elapsed_ns
        for each in after.processes
        if elapsed_ns > 0
    }


def threads_of(proc: Proc, pid: int, *, with_stacks: bool = False) -> list[Thread]:
    """Return a process's threads, and if `with_stacks` their system calls and kernel stacks."""
    names = ("stat", "wchan", "syscall", "stack") if with_stacks else ("stat", "wchan")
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
        tid=stat.pid,
        name=stat.name,
        state=_STATES.get(stat.state, stat.state),
        cpu_ns=_cpu_ns(stat, proc),
        waits_in=None if wchan in ("", "0") else wchan,
        syscall=int(number) if number.isdecimal() else None,
        arguments=rest[:6] if number.isdecimal() else [],
        # The stack of a thread that is on a CPU changes as it is walked.
        frames=frames if frames and stat.state != "R" else None,
    )
