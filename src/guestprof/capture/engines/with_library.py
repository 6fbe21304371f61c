"""What the engines share that sample through our library in QEMU's process."""

from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from time import monotonic_ns, sleep
from typing import TYPE_CHECKING

from guestprof.capture.engine import Engine, Tick
from guestprof.capture.policy import CapturePolicy
from guestprof.capture.privilege import PrivilegeChecker
from guestprof.capture.source import Qualities, Reason
from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.scheduling import SHORTEST_SLICE_NS, CoreChooser, ask_for_slices
from guestprof.machine import CODE_WINDOW, CpuState, Snapshot, ThreadLabel
from guestprof.vmm.qemu.guest import QemuGuest
from guestprof.vmm.qemu.inside.connection import Connection, library_folder
from guestprof.vmm.qemu.inside.kvm_vcpus import KvmVcpus
from guestprof.vmm.qemu.inside.pairing import Pairing
from guestprof.vmm.qemu.inside.plan import MOST_VCPUS, PlanWriter, Settings, function_addresses
from guestprof.vmm.qemu.inside.records import Ending, Glimpse, Records, Visit
from guestprof.vmm.qemu.inside.vcpus import EmulatedVcpus
from guestprof.vmm.qemu.memory import memory_in_process

if TYPE_CHECKING:
    from guestprof.vmm.qemu.activity.visited import VisitActivity

# The rings are read every few ticks, since the library's thread may have to wait for our core until
# we are done, but within these limits. Surveys have to follow their samples closely, and get the
# shortest.
_TICKS_PER_READ, _SHORTEST_REST_NS, _LONGEST_REST_NS = 5, 1_000_000, 20_000_000
# A vCPU that has not got to its visit by then is stuck, as in a device that waits for the host.
_OVERDUE_NS = 200_000_000
# When sampling stops, visits that are under way get this long to end.
_LAST_VISITS_NS = 20_000_000
# The memory map is read again when a stack lies outside it. A guest whose stack pointer is garbage
# has that all the time, so the wait between two readings doubles, within these limits.
_SHORTEST_MAP_LIFE_NS, _LONGEST_MAP_LIFE_NS = 50_000_000, 5_000_000_000
_REASONS: dict[Ending, Reason] = {Ending.AT_STOP: "marker", Ending.AT_EXIT: "guest exit"}


class LibraryEngine(Engine[QemuGuest]):
    """Tells the library what to copy, and makes snapshots of what it has copied.

    Under TCG a sample has two parts. At the tick, the library's thread takes a glimpse of the
    running vCPU, which says where the time goes. At the end of that block, the vCPU's own thread
    copies the stack with exact registers: the visit. Under KVM the visit comes at once, and is all.
    """

    guest_type = QemuGuest
    default_rate = 1000
    tells_host_activity = True

    @classmethod
    def why_not_meant_for(cls, guest: QemuGuest) -> str | None:
        if library_folder(guest.vm):
            return None
        return "It costs the guest least, but needs a QEMU that guestprof has started after `--`."

    def _open(self, resources: ExitStack) -> None:
        guest, vm = self.guest, self.guest.vm
        folder = library_folder(vm)
        assert folder and vm.local
        self._is_kvm = vm.accelerator != "tcg"
        self.qualities = Qualities(is_biased=False, is_exact=self._is_kvm)
        self._library = resources.enter_context(closing(Connection(folder, vm.local.pid)))
        resources.callback(self._library.shared.close)
        guest.adopt_process(self._library.process_descriptor)
        self._use_memory(memory_in_process(vm, guest.process))
        self._vcpus = KvmVcpus(guest) if self._is_kvm else EmulatedVcpus(guest, self.memory)
        self._activity = self._open_activity() if self.wants_host_activity else None
        functions = function_addresses(vm.local.pid, has_tcg=not self._is_kvm)
        self._plans = PlanWriter(self._vcpus.modes, functions)
        self._records = Records(self._library.shared, self._vcpus.modes.value_count)
        resources.callback(self._records.close)
        self._pairing = Pairing(self._records)
        self._is_ticking = self._map_is_stale = self._needs_registers = False
        self._dropped = 0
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

    def _open_activity(self) -> "VisitActivity":
        if self._is_kvm:
            raise UnavailableError("Under KVM it cannot see the exits, which --host asks for.")
        # Imported late, since it brings a disassembler.
        from guestprof.vmm.qemu.activity.visited import VisitActivity

        activity = VisitActivity(self.guest.vm, self.guest.process)
        self.notices += activity.notices
        return activity

    def _use_memory(self, memory: GuestMemory) -> None:
        self.memory, self._privileges = memory, PrivilegeChecker(self.guest.cpu, memory)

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
        if self._is_ticking:
            self._library.set_ticking(False)
        find()
        self._send_plan()
        self._library.wait()
        self._lacks_fields, self._fields_found_ns = False, monotonic_ns()
        if self._is_ticking:
            self._library.set_ticking(True)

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
            visits=bool(
                policy or self._is_kvm or vcpus.block_pc_size or self._activity or self.threads
            ),
            block_pc_size=vcpus.block_pc_size,
            depth=policy.depth if policy else 0,
            host_depth=self._activity.stack_bytes if self._activity else 0,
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

    def restart(self, now_ns: int) -> None:
        self._cores.step_aside()
        self._begin_stretch()
        self._library.set_ticking(True)
        self._is_ticking, self.due_ns = True, now_ns + _SHORTEST_REST_NS

    def suspend(self, origin_ns: int) -> list[Tick]:
        self._is_ticking, deadline = False, monotonic_ns() + _LAST_VISITS_NS
        with suppress(GuestGoneError):
            self._library.set_ticking(False)
            self._library.wait(_LAST_VISITS_NS / 1e9)
        ticks = self._ticks(0, origin_ns)
        while self._pairing.is_waiting and monotonic_ns() < deadline:
            sleep(0.0002)
            ticks += self._ticks(0, origin_ns)
        return ticks + self._ticks(monotonic_ns(), origin_ns)

    def collect(self, now_ns: int, origin_ns: int) -> list[Tick]:
        rest_ns = 0 if self.surveyor.is_on else round(_TICKS_PER_READ * 1e9 / self.rate)
        self.due_ns = now_ns + min(max(rest_ns, _SHORTEST_REST_NS), _LONGEST_REST_NS)
        return self._ticks(now_ns - _OVERDUE_NS, origin_ns)

    def _ticks(self, overdue_ns: int, origin_ns: int) -> list[Tick]:
        """Return what the rings hold. A tick that the library had no room for is an empty one."""
        ticks = [
            [each for pair in pairs if (each := self._snapshot(*pair, origin_ns))]
            for pairs in self._pairing.take(overdue_ns)
        ]
        self.late, self.missed, dropped, self.held_ns = self._records.totals()
        ticks += ([] for _ in range(dropped - self._dropped))
        self._dropped = dropped
        if self._lacks_fields:
            # The guest has started, or turned paging on, so there is more to be found.
            self._search(self._vcpus.find_more_fields)
        return ticks

    def _snapshot(self, glimpse: Glimpse, visit: Visit | None, origin_ns: int) -> Snapshot | None:
        """Return one vCPU's snapshot, or None if what was read of it cannot be trusted."""
        taken_ns = glimpse.time_ns
        if taken_ns < self._fields_found_ns:
            return None
        snapshot: Snapshot | None
        if visit:
            self._map_is_stale |= visit.has_missed
            snapshot = self._visited(taken_ns - origin_ns, glimpse, visit)
        else:
            snapshot = self._unvisited(taken_ns - origin_ns, glimpse)
        if not snapshot:
            return None
        if self._vcpus.lacks_fields((snapshot.later or snapshot).state):
            self._lacks_fields = True
            return None
        if self._activity:
            if (host := self._activity.label(snapshot.state, visit)) is None:
                return None
            snapshot = snapshot._replace(host=host)
        if self.threads:
            snapshot = snapshot._replace(thread=self._thread(snapshot, visit))
        if self.surveyor.is_on:
            survey = self.surveyor.after_the_fact(self.memory, snapshot.state, taken_ns)
            snapshot = snapshot._replace(survey=survey)
        return snapshot

    def _thread(self, snapshot: Snapshot, visit: Visit | None) -> ThreadLabel | None:
        if not visit:
            return self.thread_of(snapshot.cpu, snapshot.state)
        assert self.threads
        state = (snapshot.later or snapshot).state
        if not visit.thread or (state.privilege and self._needs_registers):
            return None
        return visit.thread if self.threads.id else visit.thread._replace(id=None)

    def _visited(self, time_ns: int, glimpse: Glimpse, visit: Visit) -> Snapshot | None:
        """Return the snapshot of a vCPU that has made its visit, if its PC at the tick is known."""
        vcpus, vcpu, values = self._vcpus, visit.vcpu, glimpse.values
        stack = visit.stack if self.copier else None
        later = vcpus.state(visit.values)
        later_code = self._code(later, visit.code)
        state = later if values is None else vcpus.state(values)
        if vcpus.block_pc_size and not state.halted:
            if visit.block_pc is None:
                return None  # The visit's own PC would give a slow function's time to its caller.
            state = state._replace(pc=visit.block_pc)
        has_stayed = state.pc == later.pc and state.halted == later.halted
        # A glimpse that is caught half-way through a change of privilege is of no use.
        if has_stayed or self._privileges.corrected(state) is not state:
            return Snapshot(time_ns, vcpu, later, True, later_code, stack)
        code = self._code(state, visit.tick_code)
        is_same_mode = state.privilege is later.privilege and state.bits == later.bits
        if stack is None or state.halted or not is_same_mode:
            own_stack = stack and (visit.tick_stack or stack)
            return Snapshot(time_ns, vcpu, state, state.halted, code, own_stack)
        return Snapshot(
            *(time_ns, vcpu, state, False, code, stack + visit.tick_stack),
            later=Snapshot(time_ns, vcpu, later, True, later_code, None),
            later_is_next=glimpse.is_in_last_block or visit.block_pc is not None,
        )

    def _code(self, state: CpuState, copied: dict[int, bytes]) -> bytes:
        return copied.get(state.pc - state.halted & -CODE_WINDOW) or self.code_window(state)

    def _unvisited(self, time_ns: int, glimpse: Glimpse) -> Snapshot | None:
        """Return the snapshot for a glimpse that had no visit, or whose vCPU is stuck before it."""
        if glimpse.values is None or self._vcpus.block_pc_size:
            return None
        if not (state := self._privileges.corrected(self._vcpus.state(glimpse.values))):
            return None
        stack = self.copier.copy(self.memory, state) if self.copier else None
        if glimpse.visit and self._records.last_served(glimpse.vcpu) >= glimpse.visit:
            return None  # It has moved on since.
        return Snapshot(time_ns, glimpse.vcpu, state, state.halted, self.code_window(state), stack)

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
