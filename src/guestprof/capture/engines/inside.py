"""Engine `inside`: a library in QEMU's process takes each sample on the vCPU's own thread."""

import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from time import monotonic_ns, sleep
from typing import TYPE_CHECKING

from guestprof.capture.engine import Tick
from guestprof.capture.engines.with_library import LibraryEngine
from guestprof.capture.privilege import PrivilegeChecker
from guestprof.capture.source import Qualities
from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.guest.entries import is_at_entry
from guestprof.guest.memory import GuestMemory
from guestprof.machine import Snapshot
from guestprof.vmm.qemu.inside.glimpses import GlimpseCorrector
from guestprof.vmm.qemu.inside.pairing import Pairing
from guestprof.vmm.qemu.inside.plan import Settings
from guestprof.vmm.qemu.inside.records import Glimpse, Visit

if TYPE_CHECKING:
    from guestprof.vmm.qemu.activity.visited import VisitActivity

# The rings are read every few ticks, since the library's thread may have to wait for our core until
# we are done, but within these limits. With shorter rests, waking us costs too much.
_TICKS_PER_READ, _SHORTEST_REST_NS, _LONGEST_REST_NS = 5, 4_000_000, 20_000_000
# Surveys have to follow their samples closely.
_SURVEY_REST_NS = 1_000_000
# At most this many snapshots are made at a time. Between two turns the sampler answers the
# recorder, which needs many answers before it can store a sample.
_MOST_IN_A_TURN = 128
# A vCPU that has not got to its visit by then is stuck, as in a device that waits for the host.
_OVERDUE_NS = 200_000_000
# When sampling stops, visits that are under way get this long to end.
_LAST_VISITS_NS = 20_000_000


class InsideEngine(LibraryEngine):
    """Has the library take samples by time, and makes snapshots of what it has copied.

    Under TCG a sample has two parts. At the tick, the library's thread takes a glimpse of the
    running vCPU, which says where the time goes. At the end of that block, the vCPU's own thread
    copies the stack with exact registers: the visit. Under KVM the visit comes at once, and is all.
    """

    summary = "its library copies each stack inside QEMU, on the vCPU's own thread"
    tells_host_activity = True

    def _open(self, resources: ExitStack) -> None:
        self._connect(resources)
        self.qualities = Qualities(is_biased=False, is_exact=self._is_kvm)
        self._activity = self._open_activity() if self.wants_host_activity else None
        self._pairing, self._is_ticking, self._dropped = Pairing(self._records), False, 0
        self._glimpses = GlimpseCorrector(self._vcpus.modes)
        self._start(resources)

    def _open_activity(self) -> "VisitActivity":
        if self._is_kvm:
            raise UnavailableError("Under KVM it cannot see the exits, which --host asks for.")
        # Imported late, since it brings a disassembler.
        from guestprof.vmm.qemu.activity.visited import VisitActivity

        activity = VisitActivity(self.guest.vm, self.guest.process)
        self.notices += activity.notices
        return activity

    def _use_memory(self, memory: GuestMemory) -> None:
        super()._use_memory(memory)
        self._privileges = PrivilegeChecker(self.guest.cpu, memory)

    def _search(self, find: Callable[[], None]) -> None:
        if self._is_ticking:
            self._library.set_ticking(False)
        super()._search(find)
        self._lacks_fields = False
        if self._is_ticking:
            self._library.set_ticking(True)

    def _settings(self) -> Settings:
        settings = super()._settings()
        if not self._activity:
            return settings
        return settings._replace(visits=True, host_depth=self._activity.stack_bytes)

    def restart(self, now_ns: int) -> None:
        self._cores.step_aside()
        self._begin_stretch()
        self._library.set_ticking(True)
        self._is_ticking, self.due_ns = True, now_ns + _SURVEY_REST_NS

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
        rest_ns = round(_TICKS_PER_READ * 1e9 / self.rate)
        rest_ns = min(max(rest_ns, _SHORTEST_REST_NS), _LONGEST_REST_NS)
        if self.surveyor.is_on:
            rest_ns = _SURVEY_REST_NS
        ticks = self._ticks(now_ns - _OVERDUE_NS, origin_ns, _MOST_IN_A_TURN)
        self.due_ns = now_ns + (0 if self._pairing.is_behind else rest_ns)
        return ticks

    def _ticks(self, overdue_ns: int, origin_ns: int, most: float = math.inf) -> list[Tick]:
        """Return what the rings hold. A tick that the library had no room for is an empty one."""
        ticks = [
            [each for pair in pairs if (each := self._snapshot(*pair, origin_ns))]
            for pairs in self._pairing.take(overdue_ns, most)
        ]
        if self._stops:
            ticks = [tick for tick in ticks if not any(map(self._is_at_stop, tick))]
        self.late, self.missed, dropped, self.held_ns = self._records.totals()
        ticks += ([] for _ in range(dropped - self._dropped))
        self._dropped = dropped
        if self._lacks_fields:
            # The guest has started, or turned paging on, so there is more to be found.
            self._search(self._vcpus.find_more_fields)
        return ticks

    def _is_at_stop(self, snapshot: Snapshot) -> bool:
        """Return whether a vCPU has reached the recording's end, but has yet to run the code there.

        The library only notices once it does, and QEMU may first have to translate that code.
        """
        moments = filter(None, (snapshot, snapshot.later))
        return any(is_at_entry(each.state, self._stops, self.memory) for each in moments)

    def _snapshot(self, glimpse: Glimpse, visit: Visit | None, origin_ns: int) -> Snapshot | None:
        """Return one vCPU's snapshot, or None if what was read of it cannot be trusted."""
        taken_ns = glimpse.time_ns
        if taken_ns < self._fields_found_ns:
            return None
        snapshot = None if visit else self._unvisited(taken_ns - origin_ns, glimpse)
        if not snapshot and (visit := visit or self._pairing.late_visit(glimpse)):
            self._map_is_stale |= visit.has_missed
            glimpse = self._glimpses.corrected(glimpse, visit)
            snapshot = self._visited(taken_ns - origin_ns, glimpse, visit)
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

    def _unvisited(self, time_ns: int, glimpse: Glimpse) -> Snapshot | None:
        """Return the snapshot for a glimpse that had no visit, or whose vCPU is stuck before it."""
        if glimpse.values is None or glimpse.has_only_pc or self._vcpus.block_pc_size:
            return None
        if not (state := self._privileges.corrected(self._vcpus.state(glimpse.values))):
            return None
        stack = self.copier.copy(self.memory, state) if self.copier else None
        if glimpse.visit and self._records.last_served(glimpse.vcpu) >= glimpse.visit:
            return None  # It has moved on since.
        return Snapshot(time_ns, glimpse.vcpu, state, state.halted, self.code_window(state), stack)


ENGINE = InsideEngine
