"""Holding the threads that run a VMM's vCPUs, and reading their registers meanwhile."""

import errno
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.host.descriptors import copy_descriptor
from guestprof.host.ptrace import TracedThread
from guestprof.host.watchdog import SharedBits, Watchdog, cleanup_plan
from guestprof.vmm.kvm.discovery import (
    descriptor_run_by,
    has_seccomp_filter,
    may_be_confidential,
    vcpu_descriptors,
)
from guestprof.vmm.kvm.run_page import HLT, Exit, RunPage


class RunPages:
    """The page of each vCPU that a process has now. Their words are put back even if we are killed.

    `name` is what messages call the process.
    """

    def __init__(self, pid: int, name: str) -> None:
        if sys.platform != "linux" or platform.machine() != "x86_64":
            raise UnavailableError(
                "Only on x86-64 does KVM show a vCPU's registers to another process.",
                "Use QEMU, with a QMP socket.",
            )
        if may_be_confidential(pid):
            # Source (Linux 6.14): kvm_sync_valid_fields in arch/x86/kvm/x86.c.
            raise UnavailableError(
                f"The guest of {name} has private memory, as under SEV or TDX. Asking KVM for the "
                "registers of such a guest would end it.",
                "Run it as an ordinary guest.",
            )
        self.pid, self.name = pid, name
        # Both go by the descriptor's number in the VMM.
        self.ids = vcpu_descriptors(pid)
        self._pages: dict[int, RunPage] = {}
        self._to_clear: dict[int, SharedBits] = {}
        try:
            for number in self.ids:
                self._pages[number] = RunPage(copy_descriptor(pid, number, name))
        except BaseException:
            for page in self._pages.values():
                page.close()
            raise
        self._watchdog = Watchdog(descriptors=[each.descriptor for each in self._pages.values()])

    def ask(self, number: int) -> RunPage | None:
        """Call `RunPage.ask` for a descriptor of the VMM's, and return its page if we have it."""
        if (page := self._pages.get(number)) and not page.is_asking:
            self._to_clear[number] = page.bits_to_clear_after_asking()
            self._watchdog.arm(cleanup_plan(clear=list(self._to_clear.values())))
            page.ask()
        return page

    def stop_asking(self) -> None:
        """Put every word back. Do so before the threads are let go, so that no recorder follows."""
        for page in self._pages.values():
            page.stop_asking()
        self._to_clear.clear()
        self._watchdog.disarm()

    def close(self) -> None:
        self.stop_asking()
        self._watchdog.close()
        for page in self._pages.values():
            page.close()


class _VmmThread(TracedThread):
    """A traced thread that is not killed for it by its seccomp filter.

    Linux resumes a sleep that a hold has interrupted with restart_syscall, which the filter of a
    vCPU's thread may forbid. So that sleep fails with EINTR instead, as it does after any signal.
    Source (Cloud Hypervisor 54): vcpu_thread_rules in vmm/src/seccomp_filters.rs.
    """

    def _await_hold(self) -> bool:
        is_held = super()._await_hold()
        if is_held and self.awaits_restart_syscall() and has_seccomp_filter(self.thread):
            self.fail_system_call(errno.EINTR)
        return is_held

    def hold_in_kvm_run(self, seconds: float) -> bool:
        """Hold the thread as `hold` does, but wait up to `seconds` for it to be in KVM_RUN.

        A vCPU that nearly always sleeps in its VMM is hardly ever found there by chance.
        """
        if not self.hold():
            return False
        if not seconds or descriptor_run_by(self.system_call()) is not None:
            return True
        return self.hold_at_call(lambda call: descriptor_run_by(call) is not None, seconds)


class VcpuThread:
    """A traced thread that may run a vCPU. Which one is learnt when it is first found in KVM_RUN.

    A thread has only one tracer, so no other recorder can be using the same word.
    """

    def __init__(self, pages: RunPages, thread: int) -> None:
        self.traced = _VmmThread(pages.pid, thread, pages.name)
        self._pages = pages
        self._page: RunPage | None = None
        # The VMM's descriptor of its vCPU, once that is known.
        self.descriptor: int | None = None
        # Since when every hold has found the VMM waiting for something, and the vCPU not halted.
        self.waiting_since: float | None = None
        self._last: Exit | None = None

    def read(self) -> Exit | None:
        """Return the held thread's last exit, or None if that is not known yet."""
        last = self._page.read() if self._page else None
        if last and last != self._last:
            self._last, self.waiting_since = last, None
            return last
        call = self.traced.system_call()
        descriptor = descriptor_run_by(call)
        if descriptor is not None and not last:
            self._page, self.descriptor = self._pages.ask(descriptor), descriptor
        if descriptor is not None or call.number < 0 or (last and last.reason == HLT):
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = monotonic()
        return last

    def look(self, patience_s: float = 0.0) -> Exit | None:
        """Hold the thread just for `read`.

        If it has yet to be found in KVM_RUN, this waits up to `patience_s` seconds for that.
        """
        if not self.traced.hold_in_kvm_run(patience_s if self.descriptor is None else 0):
            return None
        try:
            return self.read()
        finally:
            self.traced.release()


def tend_all(threads: Iterable[VcpuThread]) -> None:
    """Call `TracedThread.tend` for all, since a VMM cannot end until each has been seen to."""
    has_one_gone = False
    for thread in threads:
        try:
            thread.traced.tend()
        except GuestGoneError:
            has_one_gone = True
    if has_one_gone:
        raise GuestGoneError


def descriptor_of_thread(pid: int, thread: int, name: str, patience_s: float) -> int | None:
    """Return the descriptor of a thread's vCPU, if it is in KVM_RUN within `patience_s` seconds."""
    with suppress(GuestGoneError):
        traced = _VmmThread(pid, thread, name)
        try:
            if traced.hold_in_kvm_run(patience_s):
                call = traced.system_call()
                traced.release()
                return descriptor_run_by(call)
        finally:
            traced.close()
    return None
