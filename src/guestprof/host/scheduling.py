"""A Linux host's scheduler: having it run the sampler on time, and seeing how it treats vCPUs.

None of it needs privileges.
"""

import ctypes
import os
import platform
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PR_SET_TIMERSLACK = 29
# The number of this system call on each host. The C library may have no function for it.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274, "riscv64": 274}
# The sampler's time slice, and the shortest that Linux gives.
_SLICE_NS, SHORTEST_SLICE_NS = 300_000, 100_000
# Places among the fields of /proc's `stat` that follow the name.
_STATE, _PROCESSOR = 0, 36


def be_prompt() -> None:
    """Ask the kernel to wake the calling thread as exactly on time as it can."""
    if sys.platform != "linux":
        return
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    # By default a sleep may last 50 µs longer, and so end together with one of the guest's.
    libc.prctl(_PR_SET_TIMERSLACK, word(1), word(0), word(0), word(0))
    ask_for_slices(0, _SLICE_NS)


def ask_for_slices(thread: int, slice_ns: int) -> None:
    """Set the time slice of a thread, or for 0 of the calling one. A length of 0 is the default.

    From Linux 6.12, a thread that wakes goes before those whose slices are longer.
    """
    libc, word = ctypes.CDLL(None), ctypes.c_ulong
    number = _SCHED_SETATTR.get(platform.machine())
    if number and os.sched_getscheduler(thread) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, thread)
        # struct sched_attr: size, policy, flags, nice, priority, runtime, deadline, period.
        request = struct.pack("=IIQiIQQQ", 48, os.SCHED_OTHER, 0, nice, 0, slice_ns, 0, 0)
        libc.syscall(word(number), word(thread), request, word(0))


class CoreChooser:
    """Keeps the sampler off the cores that run vCPUs, where all its time would be the guest's.

    The host's scheduler does not: it wakes us beside a vCPU whenever the recorder is busy.
    `followers` are other threads that work for the sampler, and are moved along with it.
    """

    def __init__(self, pid: int, threads: Iterable[int], followers: Iterable[int] = ()) -> None:
        self._moved = (0, *followers)
        self._paths = {each: Path(f"/proc/{pid}/task/{each}/stat") for each in threads}
        self._allowed = os.sched_getaffinity(0)
        # The cores on which no vCPU was running at the last look. Empty if there were none.
        self.spare: set[int] = set()

    def step_aside(self) -> set[int]:
        """Move to the spare cores, and return the vCPU threads that now run on others than ours."""
        try:
            stats = {each: path.read_bytes() for each, path in self._paths.items()}
            fields = {each: stat.rpartition(b")")[2].split() for each, stat in stats.items()}
            busy = {each: int(f[_PROCESSOR]) for each, f in fields.items() if f[_STATE] == b"R"}
            spare = self._allowed - set(busy.values())
            if spare != self.spare:
                self._move_to(spare or self._allowed)
        except (OSError, IndexError):
            return set()
        self.spare = spare
        return set(busy) if spare else set()

    def close(self) -> None:
        """Allow this thread all the cores that it had at first."""
        with suppress(OSError):
            self._move_to(self._allowed)

    def _move_to(self, cores: set[int]) -> None:
        for thread in self._moved:
            os.sched_setaffinity(thread, cores)


class QueueingTime:
    """Adds up how long some threads have been ready to run and have had no core.

    Source (Linux 2.6.23 and later): Documentation/scheduler/sched-stats.rst.
    """

    def __init__(self, pid: int | None, threads: Iterable[int]) -> None:
        self._paths = [Path(f"/proc/{pid}/task/{each}/schedstat") for each in set(threads) if pid]
        self._at_start: dict[Path, int] = {}
        self.total_ns = 0

    def set_counting(self, is_on: bool) -> None:
        """Begin a stretch, or end one and add it to `total_ns`. Ended threads add nothing."""
        now = {}
        for path in self._paths:
            with suppress(OSError, IndexError):
                now[path] = int(path.read_bytes().split()[1])
        if not is_on:
            self.total_ns += sum(ns - self._at_start.get(path, ns) for path, ns in now.items())
        self._at_start = now


@contextmanager
def on_cores(cores: set[int]) -> Iterator[None]:
    """Keep this thread on some cores for the block, or anywhere if the set is empty.

    It is undone afterwards, so that no command that the thread starts inherits the choice.
    """
    with ExitStack() as undoing:
        if cores:
            with suppress(OSError):
                undoing.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
                os.sched_setaffinity(0, cores)
        yield
