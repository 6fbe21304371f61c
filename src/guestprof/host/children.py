"""Waiting for and ending the processes that we started."""

import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

# How long a process gets to obey SIGTERM before it is killed.
_GRACE_S = 2.0


def is_alive(process: psutil.Process) -> bool:
    """Return whether a process exists and is no zombie."""
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_exit(processes: Sequence[psutil.Process], timeout: float) -> None:
    """Wait until the processes have ended or the time is up. Their parents have to reap them."""
    deadline = time.monotonic() + timeout
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.005)


def end_processes(processes: Sequence[psutil.Process]) -> None:
    """End processes, even suspended ones: with SIGTERM, and after a while with SIGKILL."""
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in filter(is_alive, processes):
            with suppress(psutil.Error):
                end(process)
                process.resume()
        wait_for_exit(processes, _GRACE_S)


def family_of(child: "subprocess.Popen[bytes]") -> list[psutil.Process]:
    """Return a child of ours followed by all its descendants, or nothing if it has ended."""
    with suppress(psutil.Error):
        if child.poll() is None:
            process = psutil.Process(child.pid)
            return [process, *process.children(recursive=True)]
    return []
