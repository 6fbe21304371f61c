"""Getting a copy of another process's file descriptor, with Linux's pidfd_getfd."""

import ctypes
import errno
import os

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.host.permission import refusal

# The same on every CPU that we run on. The C library may have no function for them.
_PIDFD_OPEN, _PIDFD_GETFD = 434, 438


def copy_descriptor(pid: int, number: int, name: str) -> int:
    """Return our own descriptor for one of a process, which messages call `name`.

    It needs the same leave as tracing that process.
    """

    def call(*arguments: int) -> int:
        result = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, arguments))
        if result >= 0:
            return int(result)
        if ctypes.get_errno() in (errno.ESRCH, errno.EBADF):
            raise GuestGoneError(f"{name} has exited.")
        if ctypes.get_errno() == errno.ENOSYS:
            raise UnavailableError(
                "This host has no system call pidfd_getfd.",
                "It needs Linux 5.6, and in a container leave to use ptrace.",
            )
        raise refusal(name, pid, ctypes.get_errno())

    process = call(_PIDFD_OPEN, pid, 0)
    try:
        return call(_PIDFD_GETFD, process, number, 0)
    finally:
        os.close(process)
