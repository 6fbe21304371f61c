"""The raw results of a benchmark, before any statistics. `file.py` saves and loads them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.notices import Notice

MB = 1 << 20


@dataclass
class Run:
    """One row, measured once: `ops` operations that moved `bytes` took `ns` nanoseconds."""

    ops: float
    ns: float
    bytes: float = 0
    # How the work was done, such as whether reads were direct. They are the same in every run.
    facts: dict[str, str] = field(default_factory=dict)
    # Further measurements, each with its unit at the end of its name, as in `fsync_ns`.
    figures: dict[str, float] = field(default_factory=dict)
    # For a probe, how often each outcome occurred. Any outcome but `ok` is a failure.
    outcomes: dict[str, float] = field(default_factory=dict)
    # How much each counter that the agent reads grew during the run.
    counters: dict[str, float] = field(default_factory=dict)
    # The times of single operations, in nanoseconds.
    samples: list[float] = field(default_factory=list)


class RowKey(NamedTuple):
    """What identifies a row on every side."""

    family: str
    name: str


@dataclass
class Row:
    """One measurement of a family on one system, with all of its runs."""

    family: str
    name: str
    runs: list[Run] = field(default_factory=list)
    # Why this system cannot run the row, or None if it can.
    skipped: str | None = None
    # The change per operation of each counter that the user asked for, or None where it is unknown.
    per_op: dict[str, float | None] = field(default_factory=dict)

    @property
    def key(self) -> RowKey:
        return RowKey(self.family, self.name)


@dataclass
class Side:
    """One system's results."""

    # Where they are from: `host`, a guest's place, or the name of a file.
    place: str
    # When the benchmark began, in ISO 8601. It is empty for results from a log.
    started: str = ""
    # The system's description of itself: its name, release, CPUs, clock and so on.
    system: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    # What went wrong while they were measured or read.
    notices: list[Notice] = field(default_factory=list)

    def find_or_add_row(self, family: str, name: str) -> Row:
        for row in self.rows:
            if row.family == family and row.name == name:
                return row
        self.rows.append(Row(family, name))
        return self.rows[-1]


class Results(NamedTuple):
    """The results of one system, or of two. Of two, the first is the baseline."""

    sides: list[Side]
    # Whether the sides took turns, so that the nth run of each met the host in the same state.
    interleaved: bool = False
