"""What `diff` makes of two sets of profiles, for the outputs to show."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from guestprof.profile.model import Profile

Verdict = Literal["more", "less", "unclear"]
ComparedUnit = Literal["seconds", "samples", "share"]
# What the two sides have in common.
Equal = Literal["work", "length", "unknown"]

# That no verdict in a whole comparison is due to chance.
CONFIDENCE = 0.95


class Change(NamedTuple):
    """With several runs a side, `before` and `after` are means."""

    before: float
    after: float
    # Limits of after less before. None where nothing tells how much a run varies.
    low: float | None = None
    high: float | None = None
    # How many times as many samples would probably settle a change of this size.
    needs: float | None = None

    @property
    def change(self) -> float:
        return self.after - self.before

    @property
    def ratio(self) -> float | None:
        """The change as a part of what there was."""
        return self.change / self.before if self.before else None

    @property
    def verdict(self) -> Verdict:
        if self.low is not None and self.low > 0:
            return "more"
        return "less" if self.high is not None and self.high < 0 else "unclear"


class FunctionChange(NamedTuple):
    name: str
    own: Change
    total: Change
    file: str | None


class CounterChange(NamedTuple):
    """Of a gauge's mean level, or of how far any other counter rose."""

    name: str
    is_gauge: bool
    unit: str
    change: Change


class Run(NamedTuple):
    name: str
    profile: Profile


class Basis(NamedTuple):
    unit: ComparedUnit
    equal: Equal
    # The seconds to which every run was scaled, if they were cut off at different lengths.
    scaled_to: float | None = None


@dataclass(frozen=True)
class Comparison:
    before: list[Run]
    after: list[Run]
    with_idle: bool
    basis: Basis
    whole: Change
    # By the change of their own weight: clear ones first, and of those the largest.
    functions: list[FunctionChange]
    counters: list[CounterChange]
    # Counters that some runs have and others lack.
    unmatched_counters: list[str]
    # Each stack's weight before and after, in the basis's unit. Root first.
    stacks: dict[tuple[str, ...], tuple[float, float]]
    # By how much most functions were scaled alike, and how much of that a host could cause.
    common_factor: float
    host_factor: float

    @property
    def runs(self) -> list[Run]:
        return self.before + self.after

    @property
    def has_repeats(self) -> bool:
        return len(self.runs) > 2

    @property
    def can_show_slowdown(self) -> bool:
        return self.basis.equal != "length" and self.basis.unit != "share"


def by_importance(change: Change) -> tuple[bool, float]:
    return change.verdict == "unclear", -abs(change.change)
