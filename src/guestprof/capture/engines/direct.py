"""Engine `direct`: read a vCPU's registers out of QEMU's process, holding only its thread."""

from contextlib import ExitStack
from time import monotonic_ns
from typing import TYPE_CHECKING

from guestprof.capture.engine import PolledEngine, Tick
from guestprof.capture.privilege import PrivilegeChecker
from guestprof.capture.source import Qualities
from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.host.ptrace import TracedThread
from guestprof.host.scheduling import CoreChooser
from guestprof.machine import CpuState, Snapshot
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.layout import Layout, LayoutFinder
from guestprof.vmm.qemu.link import while_waiting
from guestprof.vmm.qemu.memory import memory_in_process

if TYPE_CHECKING:
    from guestprof.vmm.qemu.activity.held import HeldActivity


class DirectEngine(PolledEngine[QemuGuest]):
    """Holds one vCPU's thread with ptrace while its stack is copied, and without stacks, nothing.

    It needs no lock of QEMU's, so it finds a vCPU wherever that happens to be. QEMU stores the PC
    only between translated blocks, so the samples are not exact.
    """

    guest_type = QemuGuest
    summary = "it reads QEMU's process, and agreed with the monitor"
    default_rate = 500
    tells_host_activity = True

    def _open(self, resources: ExitStack) -> None:
        self.qualities = Qualities(is_biased=False, is_exact=False)
        vm = self._vm = self.guest.vm
        if vm.accelerator != "tcg":
            raise UnavailableError(
                "With hardware acceleration, the registers are not in QEMU's memory.",
                "`stop` has no bias there, so nothing needs to change.",
            )
        self._process = self.guest.process
        self.memory = memory_in_process(vm, self._process)
        self._privileges = PrivilegeChecker(self.guest.cpu, self.memory)
        self._activity: HeldActivity | None = None
        if self.wants_host_activity:
            # Imported late, since it brings a disassembler.
            from guestprof.vmm.qemu.activity import held

            self._activity = held.HeldActivity(vm, self._process)
            self.notices += self._activity.notices
        self._vcpu_resources = resources.enter_context(ExitStack())
        self.follow_vcpus()

    def follow_vcpus(self) -> None:
        vm, resources = self._vm, self._vcpu_resources
        assert vm.local
        resources.close()
        self._layouts: list[Layout] = []
        self._threads: dict[int, TracedThread] = {}
        self._finder = LayoutFinder(vm, self._process, self.memory)
        self._cores = CoreChooser(vm.local.pid, set(vm.threads))
        resources.callback(self._cores.close)
        if self.copier or self._activity:
            for thread in dict.fromkeys(vm.threads):
                self._threads[thread] = TracedThread(vm.local.pid, thread, "QEMU")
                resources.callback(self._threads[thread].close)
                resources.enter_context(while_waiting(self._threads[thread].tend))
        self._find_layouts()

    def _find_layouts(self) -> None:
        with self.guest.searching():
            self._layouts = self._finder.find(lambda: self.guest.registers_held(self._threads))
        if self._activity:
            self._activity.follow_vcpus([each.halted_at for each in self._layouts])

    def sample(self, time_ns: int) -> Tick:
        snapshots = []
        # vCPUs of another architecture come last, and have no layout.
        vcpus = zip(self._vm.numbers, self._vm.threads, self._layouts, strict=False)
        for index, (cpu, thread_id, layout) in enumerate(vcpus):
            stack = moment = None
            if self.copier or self.surveyor.is_on:
                # What can be done before the hold is done for the state that it is likely to find.
                likely = self._state(layout)
                self.surveyor.prepare(self.memory, likely)
            if self.copier:
                self.copier.look_ahead(self.memory, likely)
            if thread := self._threads.get(thread_id):
                # A halted vCPU is held too. Looking first would count as idle both those that are
                # and those that become so before the hold.
                start = monotonic_ns()
                if not thread.hold():
                    return []
                try:
                    state = self._state(layout)
                    if self.copier:
                        stack = self.copier.copy(self.memory, state)
                    label = self.thread_of(cpu, state)
                    if self._activity and not state.halted:
                        moment = self._activity.copy(index, thread_id)
                finally:
                    thread.release()
                self.held_ns += monotonic_ns() - start
            else:
                state = self._state(layout)
                label = self.thread_of(cpu, state)
            if layout.missing and (
                not layout.registers.size or self._vm.cpu.uses_every_group(state)
            ):
                # The guest has started, or turned paging on, so there is more to be found.
                self._find_layouts()
                return []
            if corrected := self._privileges.corrected(state):
                code = self.code_window(corrected)
                survey = self.surveyor.confirm(self.memory, corrected)
                # A halted vCPU is in no block, so its PC is exact.
                exact = corrected.halted
                host = self._activity.label(moment) if self._activity else None
                snapshots.append(
                    Snapshot(
                        time_ns, cpu, corrected, exact, code, stack, survey, host, thread=label
                    )
                )
        return snapshots

    def _state(self, layout: Layout) -> CpuState:
        values = layout.read(self._process.read)
        if values is None:
            raise GuestGoneError
        return self._vm.cpu.state_from_process(values)

    def tend(self) -> None:
        on_other_cores = self._cores.step_aside()
        for number, thread in self._threads.items():
            thread.has_own_core = number in on_other_cores
            thread.tend()

    def spare_cores(self) -> set[int]:
        return self._cores.spare


ENGINE = DirectEngine
