"""What the engines share that sample through our library in QEMU's process."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from time import monotonic_ns

from guestprof.capture.engine import Engine, Tick
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.source import Reason
from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.scheduling import SHORTEST_SLICE_NS, CoreChooser, ask_for_slices
from guestprof.machine import CODE_WINDOW, CpuState, Snapshot, ThreadLabel
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.inside.connection import Connection, library_folder
from guestprof.vmm.qemu.inside.kvm_vcpus import KvmVcpus
from guestprof.vmm.qemu.inside.plan import MOST_VCPUS, PlanWriter, Settings, function_addresses
from guestprof.vmm.qemu.inside.records import Ending, Records, Visit
from guestprof.vmm.qemu.inside.stops import read_stops
from guestprof.vmm.qemu.inside.vcpus import EmulatedVcpus
from guestprof.vmm.qemu.memory import memory_in_process

# The memory map is read again when a stack lies outside it. A guest whose stack pointer is garbage
# has that all the time, so the wait between two readings doubles, within these limits.
_SHORTEST_MAP_LIFE_NS, _LONGEST_MAP_LIFE_NS = 50_000_000, 5_000_000_000
_REASONS: dict[Ending, Reason] = {Ending.AT_STOP: "marker", Ending.AT_EXIT: "guest exit"}


class LibraryEngine(Engine[QemuGuest]):
    """Finds the vCPUs' registers, and keeps the library's plan of what to copy up to date.

    A subclass opens with `_connect` and then `_start`, and makes snapshots of what is copied.
    """

    guest_type = QemuGuest
    default_rate = 1000

    @classmethod
    def why_not_meant_for(cls, guest: QemuGuest) -> str | None:
        if library_folder(guest.vm):
            return None
        return "It costs the guest least, but needs a QEMU that guestprof has started after `--`."

    def _connect(self, resources: ExitStack) -> None:
        """Reach the library, and the guest's memory."""
        guest, vm = self.guest, self.guest.vm
        folder = library_folder(vm)
        assert folder and vm.local
        self._stops = read_stops(folder)
        self._is_kvm = vm.accelerator != "tcg"
        self._library = resources.enter_context(closing(Connection(folder, vm.local.pid)))
        resources.callback(self._library.shared.close)
        guest.adopt_process(self._library.process_descriptor)
        self._use_memory(memory_in_process(vm, guest.process))
        self._vcpus = KvmVcpus(guest) if self._is_kvm else EmulatedVcpus(guest, self.memory)
        functions = function_addresses(vm.local.pid, has_tcg=not self._is_kvm)
        self._plans = PlanWriter(self._vcpus.modes, functions)
        self._records = Records(self._library.shared, self._vcpus.modes.value_count)
        resources.callback(self._records.close)

    def _start(self, resources: ExitStack) -> None:
        """Find the registers, and send the first plan."""
        self._map_is_stale = self._needs_registers = False
        self._map_life_ns, self._map_expiry = _SHORTEST_MAP_LIFE_NS, 0
        self._vcpu_resources = resources.enter_context(ExitStack())
        self.follow_vcpus()
        self._has_begun = False
        if self.starts_with_guest:
            self._begin_stretch()
            self._library.wait()
        with suppress(OSError):
            # The library's thread keeps the time, so it has to go before the sampler's.
            ask_for_slices(self._library.thread, SHORTEST_SLICE_NS)
            ask_for_slices(0, 0)

    def _use_memory(self, memory: GuestMemory) -> None:
        self.memory = memory

    def follow_vcpus(self) -> None:
        vm = self.guest.vm
        assert vm.local
        if max(vm.numbers) >= MOST_VCPUS:
            raise UnavailableError(f"Its library serves at most {MOST_VCPUS} vCPUs.")
        self._vcpu_resources.close()
        self._cores = CoreChooser(vm.local.pid, set(vm.threads), followers=[self._library.thread])
        self._vcpu_resources.callback(self._cores.close)
        self._search(self._vcpus.find)

    def _search(self, find: Callable[[], None]) -> None:
        """Find registers anew. Samples that were read by what was known before are dropped."""
        find()
        self._send_plan()
        self._library.wait()
        self._fields_found_ns = monotonic_ns()

    def _begin_stretch(self) -> None:
        if not self._has_begun:
            self._has_begun = True
            self._library.begin_stretch()

    def ending(self) -> Reason | None:
        return _REASONS.get(self._records.ending())

    def _settings(self) -> Settings:
        vcpus, policy = self._vcpus, self.copier.policy if self.copier else None
        return Settings(
            period_ns=max(round(1e9 / self.rate), 1),
            is_kvm=self._is_kvm,
            visits=bool(policy or self._is_kvm or vcpus.block_pc_size or self.threads),
            block_pc_size=vcpus.block_pc_size,
            depth=policy.depth if policy else 0,
            host_depth=0,
        )

    def _send_plan(self) -> None:
        vcpus, policy = self._vcpus, self.copier.policy if self.copier else None
        links = (policy.links, policy.user_links, policy.variables) if policy else ((), (), ())
        regions = self.memory.regions
        plan = self._plans.plan(
            self._settings(), vcpus.fields, vcpus.vcpus, regions, *links, threads=self.threads
        )
        self._library.set_plan(plan)

    def set_policy(self, policy: CapturePolicy) -> None:
        super().set_policy(policy)
        self._needs_registers = bool(policy.threads and policy.threads.registers_needed)
        with suppress(GuestGoneError):  # The sampler finds that out by itself.
            self._send_plan()

    def _thread(self, snapshot: Snapshot, visit: Visit | None) -> ThreadLabel | None:
        if not visit:
            return self.thread_of(snapshot.cpu, snapshot.state)
        assert self.threads
        state = (snapshot.later or snapshot).state
        if not visit.thread or (state.privilege and self._needs_registers):
            return None
        return visit.thread if self.threads.id else visit.thread._replace(id=None)

    def _code(self, state: CpuState, copied: dict[int, bytes]) -> bytes:
        return copied.get(state.pc - state.halted & -CODE_WINDOW) or self.code_window(state)

    def look(self) -> Tick:
        vcpus = zip(self._vcpus.vcpus, self._vcpus.states_now(), strict=False)
        return [
            Snapshot(0, vcpu.number, state, state.halted, self.code_window(state), None)
            for vcpu, state in vcpus
        ]

    def tend(self) -> None:
        self._cores.step_aside()
        self._library.wait(0)
        if self._map_is_stale and (now := monotonic_ns()) > self._map_expiry:
            self._map_is_stale, self._map_expiry = False, now + self._map_life_ns
            self._map_life_ns = min(2 * self._map_life_ns, _LONGEST_MAP_LIFE_NS)
            memory = memory_in_process(self.guest.vm, self.guest.process)
            if memory.regions != self.memory.regions:
                self._use_memory(memory)
                self._send_plan()

    def spare_cores(self) -> set[int]:
        return self._cores.spare
