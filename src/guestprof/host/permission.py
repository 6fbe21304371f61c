"""Why a Linux host may refuse to let us read or trace another process, and what would allow it.

In each function, `name` is what the message calls that process.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from guestprof.errors import UnavailableError

_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
# Its values: trace any process of one's own, only descendants, only as root, or nothing.
_ANY, _DESCENDANTS, _ONLY_ROOT, _NOTHING = range(4)
_PR_SET_PTRACER = 0x59616D61


def tracing_obstacle(name: str) -> UnavailableError | None:
    """Return what about this host keeps us from tracing a process of our own user, if anything."""
    if sys.platform != "linux":
        return UnavailableError(f"Only a Linux host lets us read {name}'s process.")
    try:
        scope = int(_PTRACE_SCOPE.read_text())
    except OSError:
        return None
    if scope == _ANY or (scope < _NOTHING and os.geteuid() == 0):
        return None
    lower = "run `sudo sysctl kernel.yama.ptrace_scope=0`"
    remedies = {
        _DESCENDANTS: f"For engine direct, let guestprof start {name} after `--`, or {lower}.",
        _ONLY_ROOT: f"For engine direct, {lower}.",
    }
    return UnavailableError(
        f"Yama's ptrace_scope is {scope}.", remedies.get(scope, "Only a reboot can lower it.")
    )


def invitation_to_trace() -> Callable[[], object] | None:
    """Return a `preexec_fn` with which our other children may trace a new one, if they need that.

    Yama lets only ancestors trace a process. The leave lasts through exec, but not through fork.
    """
    if sys.platform != "linux" or not tracing_obstacle(""):
        return None
    prctl = ctypes.CDLL(None).prctl
    arguments = [ctypes.c_ulong(each) for each in (_PR_SET_PTRACER, os.getpid(), 0, 0, 0)]
    return lambda: prctl(*arguments)


def refusal(name: str, pid: int, error_number: int) -> UnavailableError:
    """Return the error for a process that the kernel has just refused to let us read or trace."""
    with suppress(OSError):
        for status in Path(f"/proc/{pid}/task").glob("*/status"):
            if (tracer := status.read_text().partition("TracerPid:")[2].split()[0]) != "0":
                return UnavailableError(
                    f"Process {tracer} is already tracing {name}.", "End that recorder or debugger."
                )
    obstacle = tracing_obstacle(name)
    remedy = obstacle.remedy if obstacle else f"Run as {name}'s user; in a container, allow ptrace."
    return UnavailableError(f"Tracing {name} was refused ({os.strerror(error_number)}).", remedy)
