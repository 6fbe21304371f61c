"""Takes one or two systems through a benchmark's runs. Every operation that measures uses it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import NamedTuple

from guestprof.bench.model import Results, Side
from guestprof.bench.report import BenchReport
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notice, Notify
from guestprof.ops.bench.options import BenchObserver, PlaceOptions, ResultOptions, Round, RoundKind
from guestprof.ops.bench.results import check_result_options, conclude
from guestprof.shell.opening import open_shell
from guestprof.shell.shell import Shell
from guestprof.shell.ssh import SshSettings
from guestprof.shell.where import Where, parse_where

# The name of this machine as a place.
HOST = "host"

_USUAL_RUNS = 5
# On a noisy host, ten pairs of runs miss one slowdown of 30% in five.
_RUNS_WITH_TWO_SIDES = 16


class System(NamedTuple):
    """A system that is being measured: its shell, and the side that collects its rows."""

    shell: Shell
    side: Side


def parse_place(text: str) -> Where | None:
    """Parse a guest's place, or `host`, for which the result is None."""
    try:
        return None if text == HOST else parse_where(text)
    except GuestprofError as error:
        raise UsageError(error.cause, error.remedy) from error


def places_of(options: PlaceOptions, *, has_vs_agent: bool = False) -> list[Where | None]:
    """Return the baseline's place if there is a baseline, and then the measured system's.

    An agent for the baseline, with no place for it, means that the baseline is this machine.
    """
    if options.vs_host and options.vs:
        raise UsageError("Give --vs-host or --vs.")
    if options.vs:
        return [parse_place(options.vs), options.guest]
    if options.vs_host or has_vs_agent:
        return [None, options.guest]
    return [options.guest]


def usual_runs(sides: int) -> int:
    return _RUNS_WITH_TWO_SIDES if sides > 1 else _USUAL_RUNS


def turns(
    kind: RoundKind, rounds: int, sides: int, observer: BenchObserver
) -> Iterator[tuple[Round, int]]:
    """Yield each round with the index of each side in turn.

    The order is A B, B A, A B and so on, so that a drift in the host's speed favours neither.
    """
    order = list(range(sides))
    for number in range(1, rounds + 1):
        current = Round(kind, number, rounds)
        observer.round_started(current)
        for index in order:
            yield current, index
        order.reverse()


def measure(
    make_runs: Callable[[Sequence[System]], None],
    places: Sequence[Where | None],
    ssh: SshSettings,
    options: ResultOptions,
    notify: Notify,
    observer: BenchObserver,
) -> BenchReport:
    """Open a shell at each place, let `make_runs` fill the sides, and return their report.

    After an error or Ctrl-C, the rows that had finished are saved and go to the observer.
    """
    check_result_options(options, sides=len(places))
    started = datetime.now(UTC).isoformat(timespec="seconds")
    sides = [Side(str(place or HOST), started) for place in places]
    results = Results(sides, interleaved=len(sides) > 1)
    try:
        with observer.measuring(), ExitStack() as stack:
            # A serial console takes one client, so two sides at one place share a shell.
            shells = {
                place: stack.enter_context(open_shell(place, ssh))
                for place in dict.fromkeys(places)
            }
            make_runs([System(shells[p], side) for p, side in zip(places, sides, strict=True)])
    except (GuestprofError, KeyboardInterrupt) as error:
        if not isinstance(error, UsageError) and any(side.rows for side in sides):
            sides[-1].notices.append(Notice("cut-short", "The benchmark was cut short."))
            observer.cut_short(conclude(results, options, notify, is_finished=False))
        raise
    return conclude(results, options, notify)
