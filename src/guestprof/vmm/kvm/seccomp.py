"""Tracing a VMM's thread so that its seccomp filter does not kill the VMM for it.

Linux resumes a timed sleep that a hold has interrupted with restart_syscall, which the filter of a
vCPU's thread may forbid. So such a sleep is left alone where that can be done. Otherwise it is made
to fail with EINTR, as after any signal, which takes a tracer that is still alive.
Source (Cloud Hypervisor 54): vcpu_thread_rules in vmm/src/seccomp_filters.rs.
"""

import errno
import os
from contextlib import suppress

from guestprof.host.ptrace import SystemCall, TracedThread
from guestprof.vmm.kvm.discovery import has_seccomp_filter

# The calls on x86-64 that restart_syscall resumes: poll, nanosleep and clock_nanosleep, and futex
# if it has a timeout, which is its fourth argument.
# Source (Linux man-pages 5.11): restart_syscall(2).
_RESTARTED_SLEEPS, _FUTEX = frozenset({7, 35, 230}), 202
_LONGEST_CALL_LINE = 256


class FilteredThread(TracedThread):
    """A traced thread that may have a seccomp filter."""

    def __init__(self, pid: int, thread: int, name: str) -> None:
        super().__init__(pid, thread, name)
        # The file that shows its system call. It is kept open, since each sample reads it.
        self._call_file: int | None = None
        if has_seccomp_filter(thread):
            with suppress(OSError):
                self._call_file = os.open(f"/proc/{thread}/syscall", os.O_RDONLY)

    def sleep_to_spare(self) -> SystemCall | None:
        """Return the call that the thread sleeps in, if a hold would put the VMM at risk."""
        if self._call_file is None:
            return None
        # A thread that is running shows no number, and one that has ended shows nothing.
        with suppress(OSError, ValueError):
            words = os.pread(self._call_file, _LONGEST_CALL_LINE, 0).split()
            number, first, second, _, fourth = (int(word, 0) for word in words[:5])
            if number in _RESTARTED_SLEEPS or (number == _FUTEX and fourth):
                return SystemCall(number, first, second)
        return None

    def _await_hold(self) -> bool:
        is_held = super()._await_hold()
        if is_held and self.awaits_restart_syscall() and has_seccomp_filter(self.thread):
            self.fail_system_call(errno.EINTR)
        return is_held

    def close(self) -> None:
        super().close()
        if self._call_file is not None:
            os.close(self._call_file)
            self._call_file = None
