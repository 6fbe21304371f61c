"""Engine `direct`: read a vCPU's registers out of QEMU's process, holding only its thread."""

from contextlib import ExitStack
from time import monotonic_ns

from guestprof.capture.engine import Engine
from guestprof.capture.privilege import ModeChecker
from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.host.process import TracedThread
from guestprof.host.scheduling import CoreChooser
from guestprof.machine import CpuState, Snapshot
from guestprof.vmm.qemu.layout import Layout, LayoutFinder
from guestprof.vmm.qemu.link import while_waiting
from guestprof.vmm.qemu.memory import memory_in_process, open_process


class DirectEngine(Engine):
    name = "direct"
    default_rate = 500
    summary = "it reads QEMU's process, and agreed with the monitor"

    def _open(self, resources: ExitStack) -> None:
        vm = self.vm
        if vm.accelerator != "tcg":
            raise UnavailableError(
                "With hardware acceleration, the registers are not in QEMU's memory.",
                "`stop` has no bias there, so nothing needs to change.",
            )
        if vm.version < vm.cpu.current_pc_since:
            raise UnavailableError(
                "This QEMU does not keep the PC up to date in its memory.",
                "Use QEMU {}.{} or later.".format(*vm.cpu.current_pc_since),
            )
        self._process = open_process(vm)
        resources.callback(self._process.close)
        self._threads: dict[int, TracedThread] = {}
        assert vm.local
        self._cores = CoreChooser(vm.local.pid, set(vm.threads))
        resources.callback(self._cores.close)
        if self.copier:
            for thread in dict.fromkeys(vm.threads):
                self._threads[thread] = TracedThread(vm.local.pid, thread)
                resources.callback(self._threads[thread].close)
                resources.enter_context(while_waiting(self._threads[thread].tend))
        self.memory = memory_in_process(vm, self._process)
        self._modes = ModeChecker(vm.cpu, self.memory)
        self._finder = LayoutFinder(vm, self._process, self.memory)
        self._find_layouts()

    def _find_layouts(self) -> None:
        try:
            self._layouts = self._finder.find()
        finally:
            self.vm.release_stub()

    def sample(self, time_ns: int) -> list[Snapshot]:
        snapshots = []
        for cpu, layout in enumerate(self._layouts):
            survey = None
            if self.copier or self.surveyor.is_on:
                likely = self._state(layout)
                self.surveyor.prepare(self.memory, likely)
            if self.copier:
                # A halted vCPU is held too. Looking first would count as idle both those that are
                # and those that become so before the hold.
                thread = self._threads[self.vm.threads[cpu]]
                self.copier.look_ahead(self.memory, likely)
                start = monotonic_ns()
                if not thread.hold():
                    return []
                try:
                    state = self._state(layout)
                    stack = self.copier.copy(self.memory, state)
                finally:
                    thread.release()
                self.held_ns += monotonic_ns() - start
            else:
                state, stack = self._state(layout), None
            if layout.missing and (not layout.registers.size or self.vm.cpu.uses_every_run(state)):
                # The guest has started, or turned paging on, so there is more to be found.
                self._find_layouts()
                return []
            if not (settled := self._modes.settled(state)):
                continue
            code = self.memory.code_window(state := settled, self.surveyor.is_on)
            if self.surveyor.is_on:
                survey = self.surveyor.confirm(self.memory, state)
            snapshots.append(Snapshot(time_ns, cpu, state, state.halted, code, stack, survey))
        return snapshots

    def _state(self, layout: Layout) -> CpuState:
        values = layout.read(self._process.read)
        if values is None:
            raise GuestGoneError
        return self.vm.cpu.state_from_process(values)

    def tend(self) -> None:
        apart = self._cores.step_aside()
        for number, thread in self._threads.items():
            thread.has_own_core = number in apart
            thread.tend()

    def spare_cores(self) -> set[int]:
        return self._cores.spare
