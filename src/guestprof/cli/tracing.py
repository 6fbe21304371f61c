"""What the user sees while a trace runs."""

from guestprof.capture.messages import Attached
from guestprof.cli import terminal
from guestprof.cli.narration import Narrator, run_session
from guestprof.guest_trace.tracer import Tracer
from guestprof.output.amounts import duration
from guestprof.record.session import Outcome, Session
from guestprof.record.settings import Observer, Settings


class _TraceNarrator(Narrator):
    counted = "events"

    def introduce(self, attached: Attached) -> None:
        self.note(attached.summary)
        if start_on := self._settings.start_on:
            self.note(f"The trace starts when the console shows {start_on!r}.")


def run_trace(settings: Settings, clock_hz: float | None) -> Outcome:
    tracers: list[Tracer] = []

    def open_tracer(settings: Settings, observer: Observer) -> Tracer:
        tracers.append(Tracer(settings, observer, clock_hz))
        return tracers[0]

    outcome = run_session(Session(settings, _TraceNarrator(settings), open_tracer))
    about, rate = outcome.circumstances, tracers[0].clock.rate
    terminal.say(
        f"Traced {about.events_kept:,} events over {duration(about.duration)}, ended by "
        f"{about.ended_by}; {about.events_lost:,} lost. "
        f"The guest's clock ticks at {rate.hz:,.0f} Hz, {rate.source}."
    )
    return outcome
