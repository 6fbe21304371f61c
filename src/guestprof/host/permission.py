"""Why a Linux host may refuse to let us read or trace another process, and what would allow it."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from guestprof.errors import UnavailableError


def tracing_obstacle() -> UnavailableError | None:
    """What about this host keeps us from tracing a QEMU of our own user."""
    if sys.platform != "linux":
        return UnavailableError("Only a Linux host lets us read QEMU's process.")
    try:
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    except OSError:
        return None
    if scope == 0 or (scope < 3 and os.geteuid() == 0):
        return None
    lower = "run `sudo sysctl kernel.yama.ptrace_scope=0`"
    remedies = {
        1: f"For engine direct, let guestprof start QEMU after `--`, or {lower}.",
        2: f"For engine direct, {lower}.",
    }
    return UnavailableError(
        f"Yama's ptrace_scope is {scope}.", remedies.get(scope, "Only a reboot can lower it.")
    )


def refusal(pid: int, error_number: int) -> UnavailableError:
    """Why this process may not look into another, and what would allow it."""
    with suppress(OSError):
        for status in Path(f"/proc/{pid}/task").glob("*/status"):
            if (tracer := status.read_text().partition("TracerPid:")[2].split()[0]) != "0":
                return UnavailableError(
                    f"Process {tracer} is already tracing QEMU.", "End that recorder or debugger."
                )
    obstacle = tracing_obstacle()
    remedy = obstacle.remedy if obstacle else "Run as QEMU's user; in a container, allow ptrace."
    return UnavailableError(f"Tracing QEMU was refused ({os.strerror(error_number)}).", remedy)
