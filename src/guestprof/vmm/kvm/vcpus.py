"""Holding the threads that run a VMM's vCPUs, and reading their registers meanwhile."""

import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.host.descriptors import copy_descriptor
from guestprof.host.ptrace import SystemCall
from guestprof.host.watchdog import SharedBits, Watchdog, cleanup_plan
from guestprof.vmm.kvm.discovery import (
    count_sleeps,
    descriptor_run_by,
    may_be_confidential,
    vcpu_descriptors,
)
from guestprof.vmm.kvm.run_page import HLT, Exit, RunPage
from guestprof.vmm.kvm.seccomp import FilteredThread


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


def _hold_in_kvm_run(thread: FilteredThread, seconds: float) -> bool:
    """Hold a thread as its `hold` does, but wait up to `seconds` for it to be in KVM_RUN.

    A vCPU that nearly always sleeps in its VMM is hardly ever found there by chance.
    """
    if not thread.hold():
        return False
    if not seconds or descriptor_run_by(thread.system_call()) is not None:
        return True
    return thread.hold_at_call(lambda call: descriptor_run_by(call) is not None, seconds)


class Sleep(NamedTuple):
    """One sleep of a vCPU's thread in its VMM. While it lasts, the vCPU is as good as held."""

    call: SystemCall
    last: Exit | None
    # How often the thread has gone to sleep, which tells this sleep from the next.
    number: int


class VcpuThread:
    """A traced thread that may run a vCPU. Which one is learnt when it is first found in KVM_RUN.

    A thread has only one tracer, so no other recorder can be using the same word.
    """

    def __init__(self, pages: RunPages, thread: int) -> None:
        self.traced = FilteredThread(pages.pid, thread, pages.name)
        self._pages = pages
        self._page: RunPage | None = None
        # The VMM's descriptor of its vCPU, once that is known.
        self.descriptor: int | None = None
        # Since when every hold has found the VMM waiting for something, and the vCPU not halted.
        self.waiting_since: float | None = None
        self._last: Exit | None = None

    def sleep_to_spare(self) -> Sleep | None:
        """Return the sleep that the thread is in, if it should be read without a hold."""
        if call := self.traced.sleep_to_spare():
            return Sleep(call, self._last_exit(), count_sleeps(self.traced.thread))
        return None

    def _last_exit(self) -> Exit | None:
        return self._page.read() if self._page else None

    def read(self, sleep: Sleep | None = None) -> Exit | None:
        """Return the last exit of a thread that is held or in `sleep`, if that is known yet."""
        last = sleep.last if sleep else self._last_exit()
        if last and last != self._last:
            self._last, self.waiting_since = last, None
            return last
        call = sleep.call if sleep else self.traced.system_call()
        descriptor = descriptor_run_by(call)
        if descriptor is not None and not last:
            self._page, self.descriptor = self._pages.ask(descriptor), descriptor
        if descriptor is not None or call.number < 0 or (last and last.reason == HLT):
            self.waiting_since = None
        elif self.waiting_since is None:
            self.waiting_since = monotonic()
        return last

    def look(self, patience_s: float = 0.0) -> Exit | None:
        """Return what `read` does, and hold the thread for it if need be.

        If it has yet to be found in KVM_RUN, this waits up to `patience_s` seconds for that.
        """
        if self.descriptor is not None and (sleep := self.sleep_to_spare()):
            return self.read(sleep)
        if not _hold_in_kvm_run(self.traced, patience_s if self.descriptor is None else 0):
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
        traced = FilteredThread(pid, thread, name)
        try:
            if _hold_in_kvm_run(traced, patience_s):
                call = traced.system_call()
                traced.release()
                return descriptor_run_by(call)
        finally:
            traced.close()
    return None
