"""A guest that QEMU runs."""

import logging
import re
import shlex
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property

from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.guest.metrics import Table, VmmFamily
from guestprof.guest.protocol import ClockRates, Guest, GuestInfo, HasFileno
from guestprof.guest.target import Target
from guestprof.host.process_memory import ProcessMemory
from guestprof.host.ptrace import TracedThread
from guestprof.host.signals import ctrl_z_deferred
from guestprof.machine import CpuState, Paging
from guestprof.vmm.qemu.breakpoints import run_to_breakpoint, step
from guestprof.vmm.qemu.cpu_objects import check_pc_is_stored, find_halted_flags
from guestprof.vmm.qemu.cpus.descriptor import MonitoredCpu
from guestprof.vmm.qemu.hotplug import VcpuWatcher
from guestprof.vmm.qemu.inside.connection import library_folder
from guestprof.vmm.qemu.inside.stops import write_stops
from guestprof.vmm.qemu.link import is_suspended
from guestprof.vmm.qemu.memory import (
    memory_in_process,
    memory_through_monitor,
    memory_through_stub,
    open_process,
)
from guestprof.vmm.qemu.metrics import QemuMetrics
from guestprof.vmm.qemu.stubless.reader import Look, Reported, StublessReader
from guestprof.vmm.qemu.vm import Vm

_log = logging.getLogger(__name__)

# Firmware changes the memory map, so a map that is older than this is asked for again.
_MAP_LIFE_S = 0.2


def _how_to_resume(vm: Vm) -> str:
    """Return the remedy for a guest that is in the state that our stops cause, or else nothing."""
    if not vm.qmp or vm.qmp.run_state() != "paused" or vm.has_debugger():
        return ""
    address = vm.qmp.link.address
    socket = f"UNIX:{address.place}" if address.port is None else f"TCP:{address}"
    commands = '{"execute":"qmp_capabilities"}{"execute":"cont"}'
    return (
        "If a guestprof was killed while it had the guest stopped, resume it with `cont` in QEMU's "
        f"monitor, or once this run has ended: echo '{commands}' | socat - {shlex.quote(socket)}"
    )


class QemuGuest(Guest):
    """The `Guest` protocol over QEMU's sockets and process. QEMU's engines also use `vm`."""

    def __init__(self, target: Target) -> None:
        with ctrl_z_deferred():  # Connecting to a stub stops the guest.
            vm = self.vm = Vm(target)
            vm.release_stub()
        self.cpu = vm.cpu.arch
        self.info = GuestInfo(
            cpu=self.cpu.name,
            vcpus=len(vm.threads),
            accelerator=vm.accelerator,
            vmm_name="QEMU",
            vmm_version=".".join(map(str, vm.version)),
            pid=vm.local.pid if vm.local else None,
            vcpu_threads=tuple(vm.threads),
            kernel=vm.local.arguments.kernel if vm.local else None,
            boot_files=vm.local.arguments.boot_files if vm.local else (),
            folder=vm.local.directory if vm.local else None,
            how_to_resume=_how_to_resume(vm),
        )
        self._metrics, self._vcpus = QemuMetrics(vm), VcpuWatcher(vm)
        self._memory: GuestMemory | None = None
        self._map_expiry = 0.0
        # The reader for each set of vCPUs that there has been, or why there is none.
        self._stubless: dict[tuple[int, ...], StublessReader | UnavailableError] = {}
        # What was reported at the start of a hold in which QEMU cannot be asked again.
        self._look: Look | None = None
        self._is_stopped = self._has_logged_slow_memory = False

    @cached_property
    def process(self) -> ProcessMemory:
        """QEMU's own memory. Raises UnavailableError if we may not read it."""
        return open_process(self.vm)

    def adopt_process(self, descriptor: int) -> None:
        """Take over a descriptor of QEMU's memory that QEMU has opened, for lack of our own."""
        assert self.vm.local
        given = ProcessMemory(self.vm.local.pid, "QEMU", descriptor)
        if vars(self).setdefault("process", given) is not given:
            given.close()
        else:
            self._memory = None
            self._stubless.clear()

    def open_memory(self, *, prefer_stub: bool = False) -> GuestMemory:
        """Return the guest's memory as it is mapped now, by the quickest way that is open to us.

        That is QEMU's process, or else the monitor, which does not stop the guest, or else the
        stub. A caller that stops the guest anyway sets `prefer_stub`, which beats the monitor.
        """
        vm = self.vm
        with ctrl_z_deferred(), nullcontext() if vm.qmp else vm.held():
            try:
                return memory_in_process(vm, self.process)
            except UnavailableError as error:
                obstacle = error
            uses_monitor = vm.qmp and not prefer_stub
            memory = memory_through_monitor(vm) if uses_monitor else memory_through_stub(vm)
        if not self._has_logged_slow_memory:
            self._has_logged_slow_memory = True
            way = "monitor" if uses_monitor else "gdb stub"
            _log.debug("Memory is read through the %s, which is slow: %s", way, obstacle)
        return memory

    def _map_memory(self) -> GuestMemory:
        self._map_expiry = time.monotonic() + _MAP_LIFE_S
        self._memory = self.open_memory()
        return self._memory

    @property
    def memory(self) -> GuestMemory:
        return self._memory or self._map_memory()

    @property
    def memory_is_slow(self) -> bool:
        return self.memory.is_slow

    @property
    def reads_need_stop(self) -> bool:
        return not self.vm.qmp and self.memory_is_slow

    @property
    def states_need_stop(self) -> bool:
        return not (self.vm.qmp and isinstance(self.vm.cpu, MonitoredCpu))

    @property
    def reports_resuming(self) -> bool:
        # A stub does not say when the guest is resumed, and asking it would stop the guest.
        return self.vm.qmp is not None

    @property
    def stop_is_exact(self) -> bool:
        return self._look is None or self._look.is_exact

    def stubless(self) -> StublessReader:
        """Return the reader that needs only QMP. Raises UnavailableError if there can be none."""
        key = tuple(self.vm.numbers + self.vm.threads)
        if key not in self._stubless:
            try:
                process = None if self.memory_is_slow else self.process
                self._stubless[key] = StublessReader(self.vm, process, self.memory)
            except UnavailableError as error:
                _log.debug("The registers cannot be read without the gdb stub: %s", error)
                self._stubless[key] = error
        if isinstance(reader := self._stubless[key], UnavailableError):
            raise reader
        return reader

    def _preferred_to_stub(self, *, for_stacks: bool = False) -> StublessReader | None:
        """Return the reader that needs only QMP, unless the stub is to be used."""
        vm = self.vm
        shows_more = for_stacks and vm.cpu.stub_hides_interrupted_stack
        if not (
            vm.qmp and (isinstance(vm.cpu, MonitoredCpu) or shows_more or vm.should_avoid_stub())
        ):
            return None
        try:
            return self.stubless()
        except UnavailableError as error:
            if vm.has_debugger():
                cause = f"A debugger is using QEMU's gdb stub. {error.cause}"
                raise UnavailableError(cause, f"Detach it. {error.remedy}") from error
            return None

    @cached_property
    def keeps_pc_current(self) -> bool:
        """Whether QEMU's memory is seen to have the PC of each vCPU's present translated block."""
        try:
            flags = find_halted_flags(self.vm, self.process, self.memory)
            check_pc_is_stored(self.vm, self.process, flags[0])
        except UnavailableError:
            return False
        return True

    def states(self) -> list[CpuState]:
        return [state for _, state in self._reported()]

    def states_with_special_registers(self) -> list[tuple[CpuState, Mapping[str, int]]]:
        return [
            (state, {name.lower().replace(".", "_"): value for name, value in registers.items()})
            for registers, state in self._reported()
        ]

    def _reported(self) -> Reported:
        if self._look:
            return self._look.vcpus
        if not self._is_stopped and time.monotonic() > self._map_expiry:
            self._map_memory()
        with ctrl_z_deferred():
            reader = self._preferred_to_stub(for_stacks=self._is_stopped)
            return reader.read() if reader else self.vm.read_registers()

    @contextmanager
    def registers_held(self, traced: Mapping[int, TracedThread]) -> Iterator[Reported]:
        """Keep the registers in QEMU's memory as they are reported, with no stop if that can be.

        `traced` has the vCPUs' threads that the caller traces. The block must not ask QEMU
        anything. Raises GuestMovedError after it if someone resumed the guest meanwhile.
        """
        if reader := self._preferred_to_stub():
            with reader.held(traced) as look:
                yield look.vcpus
        else:
            with self.vm.registers_held() as reported:
                yield reported

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        return self.memory.read(space, address, size)

    def reading(self) -> AbstractContextManager[object]:
        return self._held() if self.reads_need_stop else nullcontext()

    @contextmanager
    def _held(self) -> Iterator[None]:
        with ctrl_z_deferred(), self.vm.held():
            yield

    @contextmanager
    def searching(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.vm.release_stub()

    @contextmanager
    def stopped(self) -> Iterator[str]:
        vm = self.vm
        self._map_memory()
        reader = self._preferred_to_stub(for_stacks=True)
        run_state = vm.qmp.current_run_state() if vm.qmp else None
        with ctrl_z_deferred(), ExitStack() as holding:
            if reader and vm.must_not_stop():
                trusts_pc = vm.accelerator == "tcg" and self.keeps_pc_current
                self._look = holding.enter_context(reader.held(trusts_pc=trusts_pc))
                run_state = self._look.run_state
            elif reader and vm.qmp:
                holding.enter_context(vm.qmp.held(vm.has_debugger))
            else:
                holding.enter_context(vm.held())
            self._is_stopped = True
            try:
                yield run_state or self._run_state_from_stub()
            finally:
                self._is_stopped, self._look = False, None

    def _run_state_from_stub(self) -> str:
        if self.vm.stub().holds_running_guest:
            return "running"
        # "VM status: paused", with any more exact state in brackets after it.
        # Source (7.2, 10.0, 11.1): hmp_info_status in system/runstate-hmp-cmds.c (7.2:
        # monitor/hmp-cmds.c).
        return self.vm.hmp("info status").split()[-1].strip("()")

    def run_to(
        self,
        addresses: Collection[int],
        is_wanted: Callable[[CpuState], bool],
        is_cancelled: Callable[[], bool],
    ) -> bool:
        while not is_cancelled() and run_to_breakpoint(self.vm, addresses, is_cancelled):
            arrived = {n: state for n, state in enumerate(self.states()) if state.pc in addresses}
            if any(map(is_wanted, arrived.values())):
                return True
            for vcpu in arrived:
                step(self.vm, vcpu)
        return False

    def end_recording_at(self, entries: Mapping[int, bytes]) -> None:
        folder = library_folder(self.vm)
        if not folder or self.vm.accelerator != "tcg":
            raise UnavailableError(
                "--stop-at needs TCG, and a QEMU that guestprof has started.", "Use --stop-on."
            )
        write_stops(folder, entries)

    def is_running(self) -> bool:
        return self.vm.is_running()

    def refresh_vcpus(self, *, at_once: bool = False) -> bool:
        return self._vcpus.refresh(at_once=at_once)

    @property
    def vcpu_numbers(self) -> Sequence[int]:
        return self.vm.numbers

    def is_suspended(self) -> bool:
        return is_suspended(self.vm.local.process if self.vm.local else None)

    def event_sources(self) -> Sequence[HasFileno]:
        return self.vm.links()

    def take_events(self) -> None:
        self.vm.drain()

    def vmm_metrics(self, family: VmmFamily) -> Table:
        with ctrl_z_deferred():
            return self._metrics.table(family)

    def clock_rates(self) -> ClockRates:
        """Return the rates that the monitor shows.

        Source (7.2, 10.0, 11.1): the properties timebase-freq in hw/intc/riscv_aclint.c and
        tsc-frequency in target/i386/cpu.c; hmp_hotpluggable_cpus in hw/core/machine-hmp-cmds.c;
        and dump_drift_info, which prints only under -icount, in accel/tcg/cpu-exec.c,
        accel/tcg/monitor.c and accel/tcg/tcg-stats.c respectively.
        """
        hmp = self.vm.hmp
        with ctrl_z_deferred():
            if self.info.accelerator == "tcg":
                timers = set(re.findall(r"timebase-freq = (\d+)", hmp("info qtree")))
                return ClockRates(
                    counts_instructions="Host - Guest clock" in hmp("info jit"),
                    timer_hz=int(timers.pop()) if len(timers) == 1 else None,
                )
            if path := re.search(r'qom_path: "(.+)"', hmp("info hotpluggable-cpus")):
                answer = hmp(f"qom-get {path[1]} tsc-frequency").strip()
                if answer.isdigit() and int(answer):
                    return ClockRates(tsc_hz=int(answer))
        return ClockRates()

    def close(self) -> None:
        if "process" in vars(self):
            self.process.close()
        self.vm.close()
