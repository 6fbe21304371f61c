"""Engine `stop`: stop the whole guest through QEMU's gdb stub."""

from contextlib import ExitStack
from time import monotonic_ns

from guestprof.capture.engine import PolledEngine, Tick
from guestprof.capture.source import Qualities
from guestprof.errors import GuestBusyError
from guestprof.machine import Paging, Snapshot
from guestprof.notices import Notice
from guestprof.vmm.qemu.guest import QemuGuest

# gdb waits two seconds for a stub's first answer.
_LOOK_EVERY_NS = 100_000_000
# A debugger that has left often comes straight back.
_AFTER_DEBUGGER_NS = 500_000_000

_FOR_MIGRATION = Notice(
    "aside-for-migration",
    "Engine stop takes no samples while the guest migrates, since a stop could spoil that.",
    "The other engines do not stop the guest.",
)
_FOR_DEBUGGER = Notice(
    "aside-for-debugger",
    "Engine stop takes no samples while a debugger has the gdb stub.",
    "The other engines work beside a debugger.",
)


class StopEngine(PolledEngine[QemuGuest]):
    """Stops every vCPU for each sample, as a debugger would.

    A stop needs QEMU's big lock. Under TCG a vCPU lets go of that only at some instructions, so the
    samples gather there. With QMP, it gives the stub up for as long as a migration or a debugger
    needs the guest.
    """

    guest_type = QemuGuest
    summary = "it stops the guest through the gdb stub for each sample"
    default_rate = 100
    always_stops_guest = True

    def _open(self, resources: ExitStack) -> None:
        self.qualities = Qualities(is_biased=self.guest.info.accelerator == "tcg", is_exact=True)
        self._next_look_ns = self._free_from_ns = 0
        self._debugger_was_waiting = False
        resources.callback(self.guest.vm.release_stub)
        self._take_stub()

    def _take_stub(self) -> None:
        self._stub = self.guest.vm.stub()
        self._registers = self.guest.vm.stub_registers
        self.memory = self.guest.open_memory(prefer_stub=True)

    def follow_vcpus(self) -> None:
        if not self.standing_aside:
            try:
                self._registers = self.guest.vm.stub_registers
            except GuestBusyError:
                self._stand_aside(_FOR_MIGRATION)

    def _stand_aside(self, reason: Notice) -> None:
        self.standing_aside = reason
        self.guest.vm.release_stub()
        self.memory = self.guest.open_memory()
        self._next_look_ns = monotonic_ns() + _LOOK_EVERY_NS

    def _tell_of_harm(self) -> bool:
        """Stand aside with a warning if a stop has spoilt a migration, and return whether so."""
        harm, self._stub.harm = self._stub.harm, None
        if harm and self.guest.vm.qmp:
            self._stand_aside(harm)
        elif harm:
            self.standing_aside = harm  # With the stub alone, the guest's pause ends the recording.
        return harm is not None

    def tend(self) -> None:
        self._tell_of_harm()
        vm = self.guest.vm
        if not vm.qmp or monotonic_ns() < self._next_look_ns or self.guest.is_suspended():
            return
        self._next_look_ns = monotonic_ns() + _LOOK_EVERY_NS
        if not self.standing_aside:
            # Any client of a socket with the same relative path is seen to wait for a moment.
            was_waiting = self._debugger_was_waiting
            self._debugger_was_waiting = vm.debugger_waits()
            if was_waiting and self._debugger_was_waiting:
                self._free_from_ns = monotonic_ns() + _AFTER_DEBUGGER_NS
                self._stand_aside(_FOR_DEBUGGER)
        elif vm.has_debugger():
            self._free_from_ns = monotonic_ns() + _AFTER_DEBUGGER_NS
        elif monotonic_ns() > self._free_from_ns and vm.is_running() and not vm.qmp.is_migrating():
            # Connecting to a paused guest would stop it for good if it were resumed just then.
            try:
                self._take_stub()
            except GuestBusyError:
                self._stand_aside(self.standing_aside)
            else:
                self.standing_aside, self._debugger_was_waiting = None, False

    def sample(self, time_ns: int) -> Tick:
        if not self.standing_aside:
            try:
                return self._sample(time_ns)
            except GuestBusyError:
                if not self.guest.vm.qmp:
                    raise
                self._stand_aside(_FOR_MIGRATION)
        return []

    def _sample(self, time_ns: int) -> Tick:
        memory, snapshots = self.memory, []
        # Code is read after the stop, unless that would need another stop, or the program that the
        # code belongs to could have ended by then.
        reads_code_at_once = memory.is_slow or self.surveyor.is_on
        with self._stub.held(self._registers.requests) as replies:
            if not self._stub.holds_running_guest:
                return []
            for cpu, observed in zip(
                self.guest.vm.numbers, self._registers.read(replies), strict=False
            ):
                if observed:
                    _, state = observed
                    stack = self.copier.copy(memory, state) if self.copier else None
                    code = self.code_window(state) if reads_code_at_once else b""
                    survey = self.surveyor.of_stopped(memory, state)
                    exact = self.qualities.is_exact
                    snapshot = Snapshot(time_ns, cpu, state, exact, code, stack, survey)
                    snapshots.append(snapshot._replace(thread=self.thread_of(cpu, state)))
        self.held_ns += self._stub.last_hold_ns * self.guest.info.vcpus
        if self._tell_of_harm():
            return []
        if reads_code_at_once:
            return snapshots
        return [each._replace(code=self.code_window(each.state)) for each in snapshots]

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        if self.memory.is_slow and not self.standing_aside:
            try:
                with self._stub.held():
                    return super().read(space, address, size)
            except GuestBusyError:
                if not self.guest.vm.qmp:
                    raise
                self._stand_aside(_FOR_MIGRATION)
        return super().read(space, address, size)


ENGINE = StopEngine
