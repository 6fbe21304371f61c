"""The options that several `bench` operations share, and the observer of those that measure."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from guestprof.bench.report import BenchReport
from guestprof.files import GivenPath
from guestprof.guest.target import Target
from guestprof.shell.ssh import SshSettings
from guestprof.shell.where import Where

__all__ = [
    "BenchObserver",
    "BenchOptions",
    "BenchReport",
    "ExtraRunOptions",
    "PlaceOptions",
    "ResultOptions",
    "Round",
    "RunOptions",
]


@dataclass(frozen=True, kw_only=True)
class PlaceOptions:
    """Which system is measured, and which other is its baseline."""

    # The measured system's shell. None is this machine.
    guest: Where | None = None
    ssh: SshSettings = field(default_factory=SshSettings)
    # The baseline is this machine, or else the system that `vs` names: `host`, or a guest's place.
    vs_host: bool = False
    vs: str | None = None


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """How the runs are made. None stands for the usual value, which depends on the benchmark."""

    count: int | None = None
    # For how many seconds a system may be silent.
    timeout: float | None = None
    # The number of runs that come first and do not count.
    warmup: int | None = None
    # How many times the usual work each run does.
    scale: float | None = None
    # The paths of agents that are on the measured system and on the baseline already.
    agent: str | None = None
    vs_agent: str | None = None


@dataclass(frozen=True, kw_only=True)
class ExtraRunOptions:
    """The runs that follow the timed ones: one with counters, and one that is recorded."""

    # Each is PROVIDER[:METRIC[:SCOPE]].
    counters: tuple[str, ...] = ()
    profile: bool = False
    # For how long each row is repeated while it is recorded.
    profile_seconds: float = 1
    # The measured guest as its VMM shows it, and the files that name its code and variables.
    target: Target | None = None
    files: tuple[GivenPath, ...] = ()
    sysroot: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ResultOptions:
    """Where the results are saved and drawn, and the limit that they are checked against."""

    destination: Path | None = None
    plot: Path | None = None
    # The share by which a row may be clearly slower than on the baseline: 0.1 is 10%.
    fail_above: float | None = None


@dataclass(frozen=True, kw_only=True)
class BenchOptions:
    """The options of every operation that runs one of the agent's families."""

    places: PlaceOptions = field(default_factory=PlaceOptions)
    runs: RunOptions = field(default_factory=RunOptions)
    extra_runs: ExtraRunOptions = field(default_factory=ExtraRunOptions)
    results: ResultOptions = field(default_factory=ResultOptions)


RoundKind = Literal["warm-up", "cold run", "run"]


class Round(NamedTuple):
    """One run on every side. It is number `number`, from 1, of the `total` of its kind."""

    kind: RoundKind
    number: int
    total: int


class BenchObserver(Protocol):
    """Follows a benchmark while it runs."""

    def measuring(self) -> AbstractContextManager[None]:
        """Return a context manager that surrounds all work on the systems, clean-up included."""

    def round_started(self, current: Round) -> None:
        """Called before the first side's turn in each round."""

    def working(self, current: Round, place: str, row: str | None) -> None:
        """Called when a side begins a row, or with no row when it begins to time a command."""

    def indexed(self, done: int, total: int) -> None:
        """Called while the files of a sysroot are indexed, for the run that is recorded."""

    def cut_short(self, report: BenchReport) -> None:
        """Called with the finished rows when an error or Ctrl-C is about to end the operation."""
