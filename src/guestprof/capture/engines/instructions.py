"""Engine `instructions`: QEMU counts every instruction, and stacks are sampled by that count."""

from contextlib import ExitStack, suppress
from time import monotonic_ns

from guestprof.capture.engine import Tick
from guestprof.capture.engines.with_library import LibraryEngine
from guestprof.capture.source import Qualities
from guestprof.errors import GuestprofError, UnavailableError
from guestprof.machine import CpuState, NewBlock, Privilege, Snapshot, Survey
from guestprof.vmm.qemu.inside.plan import Settings
from guestprof.vmm.qemu.inside.records import Counted, Visit

# A vCPU may be waiting for us, so the ring is read often.
_REST_NS = 1_000_000


class InstructionsEngine(LibraryEngine):
    """Has the library of engine `inside` work as a plugin, and takes no samples by time.

    It gives two kinds of snapshot. One announces each block when it first runs, so that its code
    can be named. The other has a stack. How often each instruction ran is known only at the end.
    """

    summary = "it counts every instruction, and samples stacks by that count"
    counts_instructions = True

    def _open(self, resources: ExitStack) -> None:
        if self.guest.vm.accelerator != "tcg":
            raise UnavailableError(
                "Instructions can be counted only under TCG.", "Start QEMU with `-accel tcg`."
            )
        # The survey that was made for each page of user code, by the library's key for the page.
        self._surveys: dict[int, Survey] = {}
        self._connect(resources)
        self._start(resources)
        self.qualities = Qualities(is_biased=False, is_exact=True)

    def _settings(self) -> Settings:
        return (
            super()
            ._settings()
            ._replace(instruction_period=self.period, lacks_fields=self._vcpus.may_lack_fields)
        )

    def restart(self, now_ns: int) -> None:
        self._cores.step_aside()
        self._begin_stretch()
        self.due_ns = now_ns

    def suspend(self, origin_ns: int) -> list[Tick]:
        return self._ticks(origin_ns)

    def skip(self, now_ns: int) -> int:
        """Leave the ring as it is, so that the guest waits for the recorder and nothing is lost."""
        self.due_ns = now_ns + _REST_NS
        return 0

    def collect(self, now_ns: int, origin_ns: int) -> list[Tick]:
        self.due_ns = now_ns + _REST_NS
        return self._ticks(origin_ns)

    def finish(self, origin_ns: int) -> tuple[list[Tick], bytes | None]:
        with suppress(GuestprofError):
            if not self._records.ending():
                self._library.end_stretch()
                self._library.wait()
        ticks = self._ticks(origin_ns)
        address, size = self._records.place_of_counts()
        counts = self.guest.process.read(address, size) if size else b""
        return ticks, counts if size and len(counts) == size else None

    def _ticks(self, origin_ns: int) -> list[Tick]:
        ticks = []
        for visit in self._records.take_visits():
            assert visit.counted
            self._map_is_stale |= visit.has_missed
            ticks.append([self._snapshot_of(visit, visit.counted, origin_ns)])
        self._records.note_handled()
        self.missed = self._records.totals().dropped
        return ticks

    def _snapshot_of(self, visit: Visit, counted: Counted, origin_ns: int) -> Snapshot:
        state, time_ns = self._vcpus.state(visit.values), max(counted.time_ns - origin_ns, 0)
        is_whole = not self._vcpus.lacks_fields(state)
        if not is_whole:
            state = self._state_after_search(visit, counted)
        if not counted.is_sample:
            block = NewBlock(counted.first_counter, visit.sizes)
            code = next(iter(visit.code.values()), b"")
            survey = self._survey_of_page(state, counted)
            return Snapshot(time_ns, visit.vcpu, state, True, code, None, survey, block=block)
        stack = visit.stack if self.copier and is_whole else None
        snapshot = Snapshot(time_ns, visit.vcpu, state, True, self._code(state, visit.code), stack)
        return snapshot._replace(
            offset=counted.offset,
            thread=self._thread(snapshot, visit) if self.threads and is_whole else None,
            survey=self.surveyor.after_the_fact(self.memory, state, counted.time_ns),
        )

    def _state_after_search(self, visit: Visit, counted: Counted) -> CpuState:
        """Find the registers that a guest has begun to use, and return its state at a record.

        A vCPU that is waiting for us stops at the end of its block, so no later sample is lost.
        """
        qmp, vcpus = self.guest.vm.qmp, self._vcpus
        if qmp and counted.time_ns > self._fields_found_ns and not self._records.ending():
            with qmp.held(self.guest.vm.has_debugger):
                self._search(vcpus.find_more_fields)
            self._fields_found_ns = monotonic_ns()
        numbers = [each.number for each in vcpus.vcpus]
        state = vcpus.states_now()[numbers.index(visit.vcpu)]
        return state._replace(pc=visit.block_pc or 0, halted=False)

    def _survey_of_page(self, state: CpuState, counted: Counted) -> Survey | None:
        """Return the survey for a new block. The vCPU waits at the first block of each page."""
        if state.privilege is Privilege.KERNEL or not self.surveyor.is_on:
            return None
        if not counted.is_waiting:
            return self._surveys.get(counted.page_key)
        self.surveyor.is_rationed = False
        survey = self.surveyor.of_stopped(self.memory, state)
        self.surveyor.is_rationed = True
        if survey:
            self._surveys[counted.page_key] = Survey(survey.number)
        return survey


ENGINE = InstructionsEngine
