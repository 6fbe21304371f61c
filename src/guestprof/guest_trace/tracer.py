"""One trace of a guest. A session drives it as it does a recorder."""

import threading
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime

from guestprof.capture.messages import Attached, Ended, Reason, Tally
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.target import Target
from guestprof.guest_os.loaded_image import PATIENCE_S
from guestprof.guest_trace.clock import GuestClock, Rate
from guestprof.guest_trace.drainer import Drainer
from guestprof.guest_trace.durations import Durations
from guestprof.guest_trace.instrumented import find_instrumented
from guestprof.guest_trace.ring import RestartedError
from guestprof.guest_trace.saving import TraceFile
from guestprof.guest_trace.stacks import Stacks
from guestprof.locate.given import check_machines, close_given, open_given, with_kernel
from guestprof.notices import Notice
from guestprof.profile.model import Circumstances
from guestprof.record.settings import Observer, Settings
from guestprof.vmm.opening import open_guest

# Saving rewrites the file, so it gets a small share of the time.
_SAVE_EVERY_S, _TIME_PER_SAVE = 0.8, 10
_MOST_NAMED = 3


class Tracer:
    def __init__(self, settings: Settings, observer: Observer, clock_hz: float | None) -> None:
        self._settings, self._observer, self._clock_hz = settings, observer, clock_hz
        self._output, self._resources = TraceFile(settings.output), ExitStack()
        self._files = open_given(settings.files)
        if self._files:
            find_instrumented(self._files)  # Before a QEMU is started for nothing.
        self._durations = Durations()
        self._drainer: Drainer | None = None
        self._turn = threading.Lock()
        self._began: float | None = None
        self._finish: Reason | None = None
        self._saving: Generator[None, None, None] | None = None
        self._next_save = self._saving_since = 0.0
        self._warnings: list[str] = []
        self.circumstances = Circumstances(engine="trace")
        self.attached: Attached | None = None
        self.ended: Ended | None = None

    @property
    def samples(self) -> int:
        return self._drainer.kept if self._drainer else 0

    def attach(self, target: Target) -> None:
        settings, about = self._settings, self.circumstances
        try:
            machine = self._resources.enter_context(closing(open_guest(target)))
        except GuestGoneError as error:
            self.ended = Ended("guest exit", error)
            return
        self._files = with_kernel(self._files, machine.info.kernel)
        check_machines(self._files, machine.cpu)
        file = self._file = find_instrumented(self._files)
        rates = ((self._clock_hz, "as --clock-hz says"), (file.clock_hz, "as the file says"))
        given = next((Rate(hz, source) for hz, source in rates if hz), None)
        self.clock = GuestClock(machine, file.clock, given)
        self._stacks = Stacks(file.cpus)
        has_past = not (settings.command or settings.while_command)
        self._drainer = Drainer(machine, file, self.clock, has_past)
        about.cpu, about.vcpus = machine.cpu.name, machine.info.vcpus
        about.accelerator = machine.info.accelerator
        about.qemu_version = machine.info.vmm_version
        about.started = datetime.now(UTC).isoformat(timespec="seconds")
        summary = f"Reading {file.cpus} ring(s) of {file.events:,} events in {file.name}."
        guest = about.cpu, about.vcpus, about.accelerator, about.qemu_version
        self.attached = Attached(
            "trace", summary, [], 0, True, *guest, machine.info.pid, machine.info.kernel
        )

    def run(self) -> None:
        with self._turn:
            if self._drainer and self._settings.while_command:
                with suppress(GuestprofError):  # The next round meets it again.
                    self._drainer.round(keep=False)
            self._began = self._began or time.monotonic()

    def finish(self, reason: Reason) -> None:
        self._finish = self._finish or reason

    def pump(self, timeout: float = 0.05) -> None:
        assert self._drainer
        until = time.monotonic() + timeout
        try:
            while not self.ended and time.monotonic() < until:
                with self._turn:
                    is_busy = self._step(self._drainer)
                if not is_busy:
                    time.sleep(max(min(self._drainer.next_round, until) - time.monotonic(), 0))
        except GuestGoneError:
            self._warnings.append(
                "The guest ended, so its last events may be missing. Have it print a marker for "
                "--stop-on, and wait."
            )
            self.ended = Ended("guest exit")
        except RestartedError as error:
            self._warnings.append(f"{error.cause} The trace ends there.")
            self.ended = Ended("guest exit")
        except GuestprofError as error:
            self.ended = Ended("error", error)
        if self._began:
            elapsed_ns = int((time.monotonic() - self._began) * 1e9)
            self._observer.progress(self.samples, Tally(sampling_ns=elapsed_ns))
            if self.ended and not self.ended.error and not self.samples:
                self.ended = Ended("error", self._drainer.obstacle or self._no_spans())

    def _step(self, drainer: Drainer) -> bool:
        """The rings come first. Returns whether there is more to do at once."""
        now, duration = time.monotonic(), self._settings.duration
        if self._began and duration and now >= self._began + duration:
            self.finish("duration")
        if self._finish:
            if self._began:
                drainer.last_round()
            self.ended = Ended(self._finish)
        elif now >= drainer.next_round and not drainer.backlog.is_full:
            drainer.round(keep=bool(self._began))
            is_booting = self._settings.command and not drainer.kept
            if drainer.obstacle and drainer.obstructed_for > PATIENCE_S and not is_booting:
                raise drainer.obstacle
        return self._go_on_saving(now) or self._digest(drainer)

    def _digest(self, drainer: Drainer) -> bool:
        if (events := drainer.backlog.take()) is not None:
            self._stacks.add(events)
            self._durations.add(events)
        return events is not None

    def _go_on_saving(self, now: float) -> bool:
        if self._saving is None:
            is_ready = self._stacks.end and self.clock.is_known and not self._output.is_device
            if now < self._next_save or not is_ready:
                return False
            self._saving, self._saving_since = self._save(), now
        try:
            next(self._saving)
        except StopIteration:
            now = time.monotonic()
            self._next_save = now + max(_SAVE_EVERY_S, _TIME_PER_SAVE * (now - self._saving_since))
            self._saving = None
        return True

    def _save(self) -> Generator[None, None, None]:
        assert self._drainer
        about, hz = self.circumstances, self.clock.rate.hz
        about.duration = (self._stacks.end - self._stacks.start) / hz
        about.events_kept = self._drainer.kept
        about.events_lost = sum(ring.lost for ring in self._drainer.rings)
        return self._output.save(self._stacks, self._durations, self._file.frame, hz, about)

    def _no_spans(self) -> GuestprofError:
        return GuestprofError(
            "No span began or ended during the trace, so nothing was recorded.",
            "Trace while the guest runs the code that has them.",
        )

    def let_go(self) -> None:
        self._resources.close()

    def complete(self, warnings: Sequence[str] = ()) -> None:
        if not (self._drainer and self.ended and self.samples):
            return
        if self._saving:
            self._saving.close()
        self._drainer.backlog.end_round(is_last=True)
        while self._digest(self._drainer):
            pass
        still_open = self._stacks.close()
        about = self.circumstances
        about.ended_by = self.ended.reason
        texts = [*self._doubts(self._drainer, still_open), *self._warnings, *warnings]
        about.notices += [Notice("trace", text) for text in texts]
        for _ in self._save():
            pass

    def _doubts(self, drainer: Drainer, still_open: list[int]) -> list[str]:
        found = self.clock.warnings()
        lost = sum(ring.lost for ring in drainer.rings)
        if earlier := sum(ring.lost_earlier for ring in drainer.rings):
            self._observer.note(f"{earlier:,} events had been overwritten before the trace began.")
        if lost > earlier:
            found.append(
                f"{lost - earlier:,} events were overwritten before they could be read, so counts "
                f"and totals are too low. Raise GUESTPROF_EVENTS from {self._file.events:,}."
            )
        if self._stacks.misnested:
            found.append(
                f"{self._stacks.misnested:,} spans did not end as their thread's innermost, so "
                "self times are wrong. If threads switch inside spans, define GUESTPROF_THREAD()."
            )
        if self._durations.backwards:
            found.append(
                f"{self._durations.backwards:,} calls ended before they began, and are left out. "
                "The clock has to be the same on every CPU."
            )
        if names := list(dict.fromkeys(self._file.frame(site).function for site in still_open)):
            listed = ", ".join(names[:_MOST_NAMED]) + ", ..." * (len(names) > _MOST_NAMED)
            self._observer.note(f"Still open at the end, and not counted as calls: {listed}.")
        return found

    def close(self) -> None:
        self.let_go()
        if self._saving:
            self._saving.close()
        close_given(self._files)
