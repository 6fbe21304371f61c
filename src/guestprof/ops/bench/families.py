"""The operations that run a family of the agent's: wake, fs, cross, suite and probe."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from guestprof.bench.lines import Message
from guestprof.bench.report import BenchReport
from guestprof.bench.running import Agent, agent_on
from guestprof.errors import UsageError
from guestprof.notices import Notify
from guestprof.ops.bench.extra_runs import ExtraRuns, check_extra_runs
from guestprof.ops.bench.options import BenchObserver, BenchOptions, Round, RoundKind, RunOptions
from guestprof.ops.bench.sides import System, measure, places_of, turns, usual_runs

_logger = logging.getLogger(__name__)

_USUAL_TIMEOUT_S = 120
_WARM_UP_ONCE = ("--runs", "0", "--warmup", "1")
_RUN_ONCE = ("--runs", "1", "--warmup", "0")


@dataclass(frozen=True, kw_only=True)
class RowOptions(BenchOptions):
    """The options of a family whose rows can be picked."""

    # Only rows whose names begin with this are run.
    prefix: str | None = None


@dataclass(frozen=True, kw_only=True)
class FsOptions(RowOptions):
    """The options of `fs`."""

    # Where its files go on each system. None is that system's TMPDIR.
    folder: str | None = None


@dataclass(frozen=True, kw_only=True)
class CrossOptions(BenchOptions):
    """The options of `cross`."""

    # The file to make on each system, which must not exist; or else the folder for one.
    file: str | None = None
    folder: str | None = None
    random_reads: int | None = None


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(BenchOptions):
    """The options of `probe`."""

    # The one probe to run, or None for all.
    name: str | None = None
    # How often each probe tries to provoke its fault.
    attempts: int | None = None


def wake(options: RowOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Time two threads that wake each other in turn."""
    return run_family(Family("wake", prefix=options.prefix), options, notify, observer)


def suite(options: RowOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Time system calls, IPC, page faults and other basics."""
    return run_family(Family("suite", prefix=options.prefix), options, notify, observer)


def fs(options: FsOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Time cached reads, writes, reads from the device, and look-ups of names."""
    family = Family("fs", prefix=options.prefix, flags={"--dir": options.folder})
    return run_family(family, options, notify, observer)


def cross(options: CrossOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Time writing one file, reading it at random past the cache, and reading it in order."""
    flags = {"-f": options.file, "-i": options.random_reads, "--dir": options.folder}
    return run_family(Family("cross", flags=flags), options, notify, observer)


def probe(options: ProbeOptions, notify: Notify, observer: BenchObserver) -> BenchReport:
    """Look for races and leaks in sockets and pipes. The report fails if a probe finds one."""
    family = Family("probe", prefix=options.name, flags={"--count": options.attempts})
    return run_family(family, options, notify, observer)


@dataclass(frozen=True)
class Family:
    """One of the agent's families, with what the agent is to be told about it."""

    name: str
    prefix: str | None = None
    # The agent's flags. One whose value is None is left out, and so keeps its usual value.
    flags: Mapping[str, object] = field(default_factory=dict)
    # For how many seconds a row is known to be silent. The usual timeout grows by this much.
    silent_s: float = 0

    def arguments(self, scale: float | None) -> list[str]:
        """Return the agent's arguments, but for those that say how many runs it makes."""
        if self.prefix and self.prefix.startswith("-"):  # The agent would take it for a flag.
            raise UsageError(f"No row begins with {self.prefix!r}.")
        words = [self.name, self.prefix] if self.prefix else [self.name]
        for flag, value in {**self.flags, "--scale": scale}.items():
            if value is not None:
                words += [flag, str(value)]
        return words


# The families that are too slow, or too sure, to need the usual numbers of runs and warm-ups.
_FEWER_RUNS = {"net": 3, "probe": 1}
_NO_WARM_UP = ("probe",)


def run_family(
    family: Family, options: BenchOptions, notify: Notify, observer: BenchObserver
) -> BenchReport:
    """Run a family on one or two systems: warm-ups, then timed runs, then any extra runs.

    Each run is a process of its own, so that the luck of its addresses shows as noise between runs
    and not as a difference between sides.
    """
    runs = options.runs
    arguments = family.arguments(runs.scale)
    places = places_of(options.places, has_vs_agent=bool(runs.vs_agent))
    check_extra_runs(options.extra_runs, options.places.guest)
    timeout = runs.timeout or _USUAL_TIMEOUT_S + family.silent_s
    count = runs.count or _FEWER_RUNS.get(family.name, usual_runs(len(places)))
    usual_warm_ups = 0 if family.name in _NO_WARM_UP else 1
    warm_ups = usual_warm_ups if runs.warmup is None else runs.warmup
    stages: list[tuple[RoundKind, int, Sequence[str]]] = [
        ("warm-up", warm_ups, _WARM_UP_ONCE),
        ("run", count, _RUN_ONCE),
    ]
    _logger.debug(
        "Each side gets %d warm-up(s) and %d run(s) of `%s`, and may be silent for %g s.",
        *(warm_ups, count, shlex.join(arguments), timeout),
    )

    def make_runs(systems: Sequence[System]) -> None:
        with ExitStack() as stack:
            agents = _provide_agents(systems, runs, stack, notify)
            extra_runs = ExtraRuns(options.extra_runs, agents[-1], arguments, timeout)
            for kind, rounds, flags in stages:
                for current, index in turns(kind, rounds, len(systems), observer):
                    side = systems[index].side
                    on_message = partial(_report_row, observer, current, side.place)
                    agents[index].run([*arguments, *flags], side, timeout, on_message)
            extra_runs.run(systems[-1].side, notify, observer)

    return measure(make_runs, places, options.places.ssh, options.results, notify, observer)


def _provide_agents(
    systems: Sequence[System], runs: RunOptions, stack: ExitStack, notify: Notify
) -> list[Agent]:
    """Return an agent for each system, which stays there until `stack` is closed."""
    given = [runs.vs_agent, runs.agent] if len(systems) > 1 else [runs.agent]
    return [
        stack.enter_context(agent_on(system.shell, path, notify))
        for system, path in zip(systems, given, strict=True)
    ]


def _report_row(observer: BenchObserver, current: Round, place: str, message: Message) -> None:
    if message.kind == "begin":
        observer.working(current, place, message.fields.get("name"))
