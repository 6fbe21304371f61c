"""The operation of `bench time`, which times any command and needs no agent."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from guestprof.bench import timing
from guestprof.bench.report import BenchReport
from guestprof.notices import Notify
from guestprof.ops.bench.options import BenchObserver, PlaceOptions, ResultOptions
from guestprof.ops.bench.sides import System, measure, places_of, turns, usual_runs

_USUAL_TIMEOUT_S = 3600


@dataclass(frozen=True, kw_only=True)
class TimeOptions:
    """A command, and where and how often it is timed."""

    command: tuple[str, ...]
    places: PlaceOptions = field(default_factory=PlaceOptions)
    # The number of runs after the first, and the seconds that each may take. None is the usual.
    hot_runs: int | None = None
    timeout: float | None = None
    results: ResultOptions = field(default_factory=ResultOptions)


def time_command(options: TimeOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Time a command's first (cold) run, and apart from that its later (hot) ones."""
    places = places_of(options.places)
    hot_runs = options.hot_runs or usual_runs(len(places))
    timeout = options.timeout or _USUAL_TIMEOUT_S

    def make_runs(systems: Sequence[System]) -> None:
        cold = turns("cold run", 1, len(systems), observer)
        hot = turns("run", hot_runs, len(systems), observer)
        for current, index in chain(cold, hot):
            shell, side = systems[index]
            observer.working(current, side.place, None)
            timing.time_command(shell, options.command, side, timeout)

    return measure(make_runs, places, options.places.ssh, options.results, notify, observer)
