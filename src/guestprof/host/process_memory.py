"""Reading the memory of another process on a Linux host."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from guestprof.errors import GuestGoneError
from guestprof.host.permission import refusal, tracing_obstacle


class ProcessMemory:
    """The memory of a virtual machine monitor's process, which messages call `name`.

    It is opened for reading alone, so no fault of ours can write to it. A `descriptor` that
    the process has opened for us is taken over, and needs no right to trace the process.
    """

    def __init__(self, pid: int, name: str = "the VMM", descriptor: int | None = None) -> None:
        if sys.platform != "linux" and (obstacle := tracing_obstacle(name)):
            raise obstacle
        self._pid, self._name = pid, name
        if descriptor is None:
            with self._errors_explained():
                descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
        self.descriptor = descriptor

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        """Turn a failure to open one of the process's files in /proc into an error of ours."""
        try:
            yield
        except (FileNotFoundError, ProcessLookupError):
            raise GuestGoneError(f"{self._name} has exited.") from None
        except OSError as error:
            raise refusal(self._name, self._pid, error.errno or errno.EPERM) from error

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes at an address, cut short where the memory or the process has ended."""
        try:
            return os.pread(self.descriptor, size, address)
        except OSError:
            return b""

    def heaps(self) -> Iterator[range]:
        """Yield the ranges that malloc may use: the main heap, then others from the smallest."""
        with self._errors_explained():
            maps = Path(f"/proc/{self._pid}/maps").read_text(errors="replace")
        found = []
        for line in maps.splitlines():
            span, access, _offset, _device, _inode, *name = line.split(maxsplit=5)
            if access == "rw-p" and (not name or name[0].startswith(("[heap]", "[anon"))):
                start, end = (int(part, 16) for part in span.split("-"))
                found.append((name != ["[heap]"], end - start, start))
        for _, size, start in sorted(found):
            yield range(start, start + size)

    def close(self) -> None:
        os.close(self.descriptor)
