"""One trace of a guest: collecting its spans from start to end, and saving them."""

import threading
import time
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from guestprof.capture.source import Ended, Reason
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.files import GivenPath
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
from guestprof.notices import Notice, info
from guestprof.profile.model import Circumstances
from guestprof.record.observer import Observer, Progress
from guestprof.record.plan import SessionPlan
from guestprof.record.recorder import note_guest
from guestprof.vmm.opening import may_build_guest, open_guest

# Saving rewrites the file, so it gets a small share of the time.
_SAVE_EVERY_S, _TIME_PER_SAVE = 0.8, 10
_MOST_NAMED = 3


@dataclass(frozen=True, kw_only=True)
class TraceSettings:
    """What to trace with, for how long, and where to save it."""

    # The guest's files. With none, the kernel that it was booted from is used.
    files: Sequence[GivenPath]
    output: Path
    duration: float | None = None
    # The rate of the guest's clock, if the user has given it.
    clock_hz: float | None = None


class Tracer:
    """The `Job` of a session that traces: it drains the guest's rings and saves what they held."""

    def __init__(self, settings: TraceSettings, plan: SessionPlan, observer: Observer) -> None:
        self._settings, self._plan, self._observer = settings, plan, observer
        self._resources = ExitStack()
        self._files = [] if may_build_guest(plan.command) else open_given(settings.files)
        if self._files:
            find_instrumented(self._files)  # Before a QEMU is started for nothing.
        self._output = TraceFile(settings.output)
        self._durations = Durations()
        self._drainer: Drainer | None = None
        self._turn = threading.Lock()
        self._began: float | None = None
        self._finish: Reason | None = None
        self._saving: Generator[None, None, None] | None = None
        self._next_save = self._saving_since = 0.0
        self._notices: list[Notice] = []
        self.circumstances = Circumstances(engine="trace")
        self.introduction: list[Notice] | None = None
        self.ended: Ended | None = None

    @property
    def count(self) -> int:
        return self._drainer.kept if self._drainer else 0

    def attach(self, target: Target) -> None:
        try:
            machine = self._resources.enter_context(closing(open_guest(target)))
        except GuestGoneError as error:
            self.ended = Ended("guest exit", error)
            return
        self._files = self._files or open_given(self._settings.files)
        self._files = with_kernel(self._files, machine.info.kernel)
        check_machines(self._files, machine.cpu)
        file = self._file = find_instrumented(self._files)
        rates = (
            (self._settings.clock_hz, "as --clock-hz says"),
            (file.clock_hz, "as the file says"),
        )
        given = next((Rate(hz, source) for hz, source in rates if hz), None)
        self.clock = GuestClock(machine, file.clock, given)
        self._stacks = Stacks(file.cpus)
        has_past = not (self._plan.command or self._plan.while_command)
        self._drainer = Drainer(machine, file, self.clock, has_past)
        note_guest(self.circumstances, machine.info)
        summary = f"Reading {file.cpus} ring(s) of {file.events:,} events in {file.name}."
        self.introduction = [info("rings-found", summary)]

    def start(self) -> None:
        with self._turn:
            if self._drainer and self._plan.while_command:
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
            text = "The guest ended, so its last events may be missing."
            remedy = "Have it print a marker for --stop-on, and wait."
            self._notices.append(Notice("guest-ended", text, remedy))
            self.ended = Ended("guest exit")
        except RestartedError as error:
            self._notices.append(Notice("guest-restarted", f"{error.cause} The trace ends there."))
            self.ended = Ended("guest exit")
        except GuestprofError as error:
            self.ended = Ended("error", error)
        if self._began:
            self._observer.progress(Progress(self.count, time.monotonic() - self._began))
            if self.ended and not self.ended.error and not self.count:
                self.ended = Ended("error", self._drainer.obstacle or self._no_spans())

    def _step(self, drainer: Drainer) -> bool:
        """Do one piece of work, the rings first, and return whether there is more to do at once."""
        now, duration = time.monotonic(), self._settings.duration
        if self._began and duration and now >= self._began + duration:
            self.finish("duration")
        if self._finish:
            if self._began:
                drainer.last_round()
            self.ended = Ended(self._finish)
        elif now >= drainer.next_round and not drainer.backlog.is_full:
            drainer.round(keep=bool(self._began))
            is_booting = self._plan.command and not drainer.kept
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

    def complete(self, notices: Sequence[Notice] = ()) -> None:
        if not (self._drainer and self.ended and self.count):
            return
        if self._saving:
            self._saving.close()
        self._drainer.backlog.end_round(is_last=True)
        while self._digest(self._drainer):
            pass
        still_open = self._stacks.close()
        about = self.circumstances
        about.ended_by = self.ended.reason
        about.notices += [*self._doubts(self._drainer, still_open), *self._notices, *notices]
        for _ in self._save():
            pass

    def _doubts(self, drainer: Drainer, still_open: list[int]) -> list[Notice]:
        """Return the warnings to store with the trace, and tell the observer what matters less."""
        found, notify = self.clock.notices(), self._observer.notify
        lost = sum(ring.lost for ring in drainer.rings)
        if earlier := sum(ring.lost_earlier for ring in drainer.rings):
            text = f"{earlier:,} events had been overwritten before the trace began."
            notify(info("events-lost-earlier", text))
        if lost > earlier:
            text = (
                f"{lost - earlier:,} events were overwritten before they could be read, so counts "
                "and totals are too low."
            )
            remedy = f"Raise GUESTPROF_EVENTS from {self._file.events:,}."
            found.append(Notice("events-lost", text, remedy))
        if self._stacks.misnested:
            text = (
                f"{self._stacks.misnested:,} spans did not end as their thread's innermost, so "
                "self times are wrong."
            )
            remedy = "If threads switch inside spans, define GUESTPROF_THREAD()."
            found.append(Notice("spans-misnested", text, remedy))
        if self._durations.backwards:
            text = f"{self._durations.backwards:,} calls ended before they began, and are left out."
            remedy = "The clock has to be the same on every CPU."
            found.append(Notice("clock-ran-backwards", text, remedy))
        if names := list(dict.fromkeys(self._file.frame(site).function for site in still_open)):
            listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
            text = f"Still open at the end, and not counted as calls: {listed}."
            notify(info("spans-still-open", text))
        return found

    def close(self) -> None:
        self.let_go()
        if self._saving:
            self._saving.close()
        self._output.close()
        close_given(self._files)
