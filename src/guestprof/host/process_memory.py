"""Reading the memory of another process on a Linux host."""

import errno
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from guestprof.errors import GuestGoneError
from guestprof.host.permission import refusal, tracing_obstacle


class ProcessMemory:
    """Opened for reading alone, so no fault of ours can write to QEMU."""

    def __init__(self, pid: int) -> None:
        if sys.platform != "linux" and (obstacle := tracing_obstacle()):
            raise obstacle
        self._pid = pid
        try:
            self.descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        except (FileNotFoundError, ProcessLookupError):
            raise GuestGoneError from None
        except OSError as error:
            raise refusal(pid, error.errno or errno.EPERM) from error

    def read(self, address: int, size: int) -> bytes:
        try:
            return os.pread(self.descriptor, size, address)
        except OSError:
            return b""

    def heaps(self) -> Iterator[range]:
        """Where malloc may have put things, the likeliest first."""
        found = []
        for line in Path(f"/proc/{self._pid}/maps").read_text(errors="replace").splitlines():
            span, access, _, _, _, *name = line.split(maxsplit=5)
            if access == "rw-p" and (not name or name[0].startswith(("[heap]", "[anon"))):
                start, end = (int(part, 16) for part in span.split("-"))
                found.append((name != ["[heap]"], end - start, start))
        for _, size, start in sorted(found):
            yield range(start, start + size)

    def close(self) -> None:
        os.close(self.descriptor)
