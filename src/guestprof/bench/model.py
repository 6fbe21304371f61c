"""Raw results. The fields' names are keys of the results file."""

from dataclasses import dataclass, field
from typing import NamedTuple

MB = 1 << 20


@dataclass
class Run:
    """One row, measured once."""

    ops: float
    ns: float
    bytes: float = 0
    # How the work was done.
    facts: dict[str, str] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)
    # Of a probe. Any but `ok` is a failure.
    outcomes: dict[str, float] = field(default_factory=dict)
    counters: dict[str, float] = field(default_factory=dict)
    # The times of single operations, in nanoseconds.
    samples: list[float] = field(default_factory=list)


@dataclass
class Row:
    family: str
    name: str
    runs: list[Run] = field(default_factory=list)
    # Why this system cannot run it.
    skipped: str | None = None
    # Of --counter: each one's change per operation, or None if that is not known.
    per_op: dict[str, float | None] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str]:
        return self.family, self.name


@dataclass
class Side:
    """One system's results."""

    place: str
    started: str = ""
    system: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def row(self, family: str, name: str) -> Row:
        found = next((each for each in self.rows if each.key == (family, name)), None)
        if found is None:
            self.rows.append(found := Row(family, name))
        return found


class Results(NamedTuple):
    """Of two sides, the first is what the second is measured against."""

    sides: list[Side]
    # Whether their runs took turns, so that the nth of each saw the same host.
    interleaved: bool = False
