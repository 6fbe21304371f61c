"""What Linux says that the threads of another process are doing."""

from contextlib import suppress
from pathlib import Path


def has_busy_thread(pid: int) -> bool:
    """Return whether a thread of a process runs or waits for a disk, and so may yet answer."""
    for path in Path(f"/proc/{pid}/task").glob("*/stat"):
        with suppress(OSError):
            if path.read_bytes().rpartition(b")")[2].lstrip()[:1] in (b"R", b"D"):
                return True
    return False
