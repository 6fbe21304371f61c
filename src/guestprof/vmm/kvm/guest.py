"""A KVM guest that is reached through its VMM's process alone, whatever the VMM."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import psutil

from guestprof.errors import GuestGoneError, GuestprofError, UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.guest.moment import RUNNING
from guestprof.guest.protocol import Guest, GuestInfo
from guestprof.host.children import is_alive
from guestprof.host.permission import tracing_obstacle
from guestprof.host.process_memory import ProcessMemory
from guestprof.host.signals import ctrl_z_deferred
from guestprof.machine import CpuState, Paging
from guestprof.vmm.kvm.discovery import (
    WakingThreads,
    boot_files,
    possible_vcpu_threads,
    vcpu_descriptors,
)
from guestprof.vmm.kvm.halting import state_at_exit
from guestprof.vmm.kvm.ram import RamFinder
from guestprof.vmm.kvm.registers import CPU, cpu_state
from guestprof.vmm.kvm.run_page import Exit
from guestprof.vmm.kvm.vcpus import RunPages, VcpuThread, descriptor_of_thread, tend_all

_log = logging.getLogger(__name__)

_SEARCH_EVERY_S = 0.25
# For how long we wait for every vCPU to enter KVM_RUN, where its thread and registers show, and for
# a VMM that has no vCPU left to make new ones.
_PATIENCE_S = 2.0
# For how long we follow one sleeping thread at a time, to see it enter KVM_RUN.
_FOLLOW_S = 0.1
# A guest counts as paused once the VMM has kept all its vCPUs waiting for this long.
_PAUSED_AFTER_S = 0.05
# The search for RAM gets at most this share of the time.
_RAM_SEARCH_SHARE = 0.02


def _open_process(pid: int, name: str) -> ProcessMemory:
    """Open a VMM's memory. Launching it gets round Yama only if no wrapper forks in between."""
    try:
        return ProcessMemory(pid, name)
    except UnavailableError as error:
        if tracing_obstacle(name):
            remedy = (
                f"Put {name} itself after `--`, or a script that starts it with `exec`. "
                "Or else run `sudo sysctl kernel.yama.ptrace_scope=0`."
            )
            raise UnavailableError(error.cause, remedy) from error
        raise


class KvmGuest(Guest):
    """The `Guest` protocol over a VMM's process. It needs leave to trace that process.

    Its threads are traced only within `tracing`, so that between reads a recorder can have them.
    """

    def __init__(self, pid: int) -> None:
        self.cpu, self.pid = CPU, pid
        try:
            self._process = psutil.Process(pid)
            self.name = self._process.name()
        except psutil.Error:
            raise GuestGoneError(f"Process {pid} has exited.") from None
        # The thread of each vCPU that has been seen to run, by the vCPU's id.
        self.threads: dict[int, int] = {}
        self._waking = WakingThreads(pid)
        self._traced: dict[int, VcpuThread] | None = None
        self._held: list[Exit] | None = None
        self._next_search = self._next_ram_search = 0.0
        self._had_vcpus_at = time.monotonic()
        # Whether the threads or the machine have changed since `refresh_vcpus` last said so.
        self._has_changed = False
        with ExitStack() as resources:
            self._source = _open_process(pid, self.name)
            resources.callback(self._source.close)
            self._pages = RunPages(pid, self.name)
            resources.callback(lambda: self._pages.close())
            self._ram = RamFinder(pid, self._source.read)
            deadline = time.monotonic() + _PATIENCE_S
            self._search()
            while len(self.threads) < len(self.vcpu_numbers) and time.monotonic() < deadline:
                time.sleep(0.005)
                self._search()
            self._resources = resources.pop_all()
        files = boot_files(pid)
        self.info = GuestInfo(
            cpu=CPU.name,
            vcpus=len(self.vcpu_numbers),
            accelerator="kvm",
            vmm_name=self.name,
            pid=pid,
            vcpu_threads=tuple(thread for _, thread in sorted(self.threads.items())),
            kernel=files.kernel,
            boot_files=files.files,
            folder=files.folder,
        )

    @property
    def vcpu_numbers(self) -> Sequence[int]:
        return sorted(set(self._pages.ids.values()))

    def _gone(self) -> GuestGoneError:
        return GuestGoneError(f"{self.name} has exited.")

    def _search(self) -> None:
        """Find the vCPUs that the VMM has now, and the thread of each.

        For a reboot, a VMM may end the threads and make its machine anew. That has other pages and
        other RAM, although its descriptors may have the same numbers.
        """
        self._next_search = time.monotonic() + _SEARCH_EVERY_S
        ids = vcpu_descriptors(self.pid)
        if ids:
            self._had_vcpus_at = time.monotonic()
        if time.monotonic() > self._had_vcpus_at + _PATIENCE_S or not is_alive(self._process):
            raise self._gone()
        if ids != self._pages.ids:
            self._forget_threads()
        if len(self.threads) == len(set(ids.values())):
            return
        is_new_machine = not self.threads
        self._find_threads(ids)
        if ids != self._pages.ids or (is_new_machine and self.threads):
            pages = RunPages(self.pid, self.name)
            self._pages.close()
            self._pages, self._ram = pages, RamFinder(self.pid, self._source.read)
            self._next_ram_search = 0.0

    def _search_if_due(self) -> None:
        if time.monotonic() >= self._next_search:
            self._search()

    def _find_threads(self, ids: dict[int, int]) -> None:
        """Look for the thread of each vCPU that has none. `ids` has the vCPUs by descriptor."""
        with ctrl_z_deferred():
            self._try_threads(possible_vcpu_threads(self.pid), ids, patience_s=0)
            if len(self.threads) < len(set(ids.values())):
                self._try_threads(self._waking.take(), ids, _FOLLOW_S)

    def _try_threads(self, threads: Iterable[int], ids: dict[int, int], patience_s: float) -> None:
        for thread in threads:
            if len(self.threads) == len(set(ids.values())):
                break
            if thread not in self.threads.values():
                descriptor = descriptor_of_thread(self.pid, thread, self.name, patience_s)
                if descriptor is not None and descriptor in ids:
                    _log.debug("Thread %d runs vCPU %d.", thread, ids[descriptor])
                    self.threads[ids[descriptor]], self._has_changed = thread, True

    def _forget_threads(self) -> None:
        self._stop_tracing()
        self._has_changed |= bool(self.threads)
        if self.threads:
            self.threads, self._waking = {}, WakingThreads(self.pid)

    def refresh_vcpus(self, *, at_once: bool = False) -> bool:
        if at_once:  # A thread has ended.
            self._forget_threads()
            self._search()
        self._search_if_due()
        has_changed, self._has_changed = self._has_changed, False
        return has_changed

    def tend(self) -> None:
        """Within `tracing`, pass on the threads' signals, and let go of all if one has ended."""
        try:
            tend_all((self._traced or {}).values())
        except GuestGoneError:
            self._forget_threads()

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Keep the vCPUs' threads traced for the block, and KVM storing their registers."""
        if self._traced is not None:
            yield
            return
        self._traced = {}
        try:
            yield
        finally:
            self._stop_tracing()
            self._traced = None

    def traced_vcpus(self) -> dict[int, VcpuThread]:
        """Within `tracing`, return the thread of each vCPU that has one, by the vCPU's id."""
        traced = self._traced
        assert traced is not None
        if len(traced) < len(self.threads):
            for number, thread in self.threads.items():
                if number not in traced:
                    traced[number] = VcpuThread(self._pages, thread)
        return traced

    def _stop_tracing(self) -> None:
        self._pages.stop_asking()
        while self._traced:
            self._traced.popitem()[1].traced.close()

    def is_running(self) -> bool:
        """Return whether the guest runs. Only a tracer sees that a VMM has paused it."""
        self.tend()
        if not is_alive(self._process):
            raise self._gone()
        try:
            vcpus = list(self.traced_vcpus().values()) if self._traced is not None else []
            if all(each.waiting_since for each in vcpus):
                for each in vcpus:
                    each.look(_FOLLOW_S / len(vcpus))
        except GuestGoneError:
            self._forget_threads()
        if not self.threads:
            self._search_if_due()
            return bool(self.threads)
        long_ago = time.monotonic() - _PAUSED_AFTER_S
        return not vcpus or any((each.waiting_since or long_ago) >= long_ago for each in vcpus)

    def is_suspended(self) -> bool:
        with suppress(psutil.Error):
            return self._process.status() == psutil.STATUS_STOPPED
        return False

    @property
    def memory(self) -> GuestMemory:
        return self._ram.memory

    @property
    def has_found_ram(self) -> bool:
        return self._ram.has_found_any

    def look_for_ram(self, last: Exit, *, at_once: bool = False) -> None:
        """Look for the parts of RAM that are not known yet, unless that was tried a moment ago."""
        if at_once or (time.monotonic() > self._next_ram_search):
            start = time.monotonic()
            self._ram.learn_from(last)
            self._next_ram_search = start + (time.monotonic() - start) / _RAM_SEARCH_SHARE

    def exits(self) -> list[Exit]:
        """Within `tracing`, return each vCPU's last exit, and look for RAM by them."""
        deadline = time.monotonic() + _PATIENCE_S
        self._search_if_due()
        while True:
            try:
                exits = [vcpu.look(_FOLLOW_S) for _, vcpu in sorted(self.traced_vcpus().items())]
                if exits and all(exits) and len(exits) == len(self.vcpu_numbers):
                    break
            except GuestGoneError:  # A thread has ended, perhaps only for a reboot.
                self._forget_threads()
                self._search()
            if time.monotonic() > deadline:
                raise UnavailableError(
                    f"{self.name} is not running every vCPU, so their registers do not show.",
                    "If the guest is paused or suspended, resume it.",
                )
            time.sleep(0.001)
            self._search_if_due()
        for last in filter(None, exits):
            self.look_for_ram(last, at_once=not self.has_found_ram)
        return list(filter(None, exits))

    @property
    def states_need_stop(self) -> bool:
        return True

    def states(self) -> list[CpuState]:
        exits = self._held
        if exits is None:
            with ctrl_z_deferred(), self.tracing():
                exits = self.exits()
        return [state_at_exit(last, self.memory) for last in exits]

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        data = self.memory.read(space, address, size)
        if not data and not is_alive(self._process):
            raise self._gone()
        return data

    @contextmanager
    def stopped(self) -> Iterator[str]:
        """Hold every vCPU's thread. The VMM's other threads run on, and it sees no pause."""
        with ctrl_z_deferred(), self.tracing(), ExitStack() as holding:
            if any(cpu_state(each.regs, each.sregs).paging for each in self.exits()):
                self._require_ram()
            exits = []
            for _, vcpu in sorted(self.traced_vcpus().items()):
                if is_held := vcpu.traced.hold():
                    holding.callback(vcpu.traced.release)
                if not (is_held and (last := vcpu.read())):
                    raise GuestprofError(f"{self.name} was suspended while it was being read.")
                exits.append(last)
            self._held = exits
            try:
                yield RUNNING
            finally:
                self._held = None

    def _require_ram(self) -> None:
        if not self.has_found_ram:
            raise UnavailableError(
                f"The guest's RAM was not found in the process of {self.name}.",
                "No one place there fits the guest's page tables. --debug shows the search.",
            )

    def close(self) -> None:
        self._stop_tracing()
        self._resources.close()
