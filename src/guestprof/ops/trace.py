"""The operation `trace`: collecting the spans of an instrumented guest out of its memory."""

from dataclasses import dataclass
from pathlib import Path

from guestprof.errors import GuestprofError
from guestprof.files import DEFAULT_RECORDING, GivenPath
from guestprof.guest_trace.clock import Rate
from guestprof.guest_trace.tracer import Tracer, TraceSettings
from guestprof.ops.sessions import Observer, SessionOptions
from guestprof.profile.model import Circumstances
from guestprof.record.session import Session


@dataclass(frozen=True, kw_only=True)
class TraceOptions:
    """Which guest to trace and for how long, and where to write the trace."""

    session: SessionOptions
    # The guest's files. With none, the kernel that it was booted from is used.
    elves: tuple[GivenPath, ...] = ()
    output: Path = DEFAULT_RECORDING
    # The rate of the guest's clock. With None, it is found.
    clock_hz: float | None = None


@dataclass(frozen=True, kw_only=True)
class Traced:
    """How a trace went that collected at least one event. Its warnings are in `circumstances`."""

    circumstances: Circumstances
    # The rate by which the guest's clock was turned into nanoseconds.
    clock: Rate
    # What went wrong after tracing had begun. The spans until then are kept all the same.
    failure: GuestprofError | None


def trace(options: TraceOptions, observer: Observer) -> Traced:
    """Trace a guest. If no span begins or ends, this raises and leaves the output as it was."""
    plan = options.session.plan("trace", observer.notify)
    settings = TraceSettings(
        files=options.elves,
        output=options.output,
        duration=options.session.duration,
        clock_hz=options.clock_hz,
    )
    session = Session[Tracer](plan, observer)
    outcome = session.run(lambda: Tracer(settings, plan, observer))
    return Traced(
        circumstances=outcome.circumstances, clock=session.job.clock.rate, failure=outcome.failure
    )
