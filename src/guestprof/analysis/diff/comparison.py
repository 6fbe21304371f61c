"""The result of comparing two sides, which the outputs show and `guestprof.api` returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from guestprof.analysis.diff.basis import Basis
from guestprof.analysis.diff.change import Change
from guestprof.analysis.diff.counters import CounterChange
from guestprof.analysis.diff.runs import ComparedRun
from guestprof.analysis.paths import Paths
from guestprof.notices import Notice
from guestprof.statistics import Numbers


class FunctionChange(NamedTuple):
    """How one function's self weight (`own`) and its weight with its callees (`total`) changed."""

    name: str
    own: Change
    total: Change
    file: str | None


class StackWeights(NamedTuple):
    """The stacks of all runs, and what each adds to the mean of either side. Some are the same."""

    paths: Paths
    before: Numbers
    after: Numbers


@dataclass(frozen=True)
class Comparison:
    """What changed between the runs before and the runs after, and how sure that is."""

    before: list[ComparedRun]
    after: list[ComparedRun]
    with_idle: bool
    basis: Basis
    whole: Change
    # These are sorted by the change of their own weight: clear ones first, and then the largest.
    functions: list[FunctionChange]
    counters: list[CounterChange]
    stacks: StackWeights = field(repr=False, compare=False)
    # The factor by which most functions changed alike, and the largest that the host could cause.
    common_factor: float
    host_factor: float
    # Reasons for doubt: how the runs differ from one another, and then each run's own notices.
    notices: list[Notice]
    # The same for people to read, with what several runs share said once.
    merged_notices: list[Notice] = field(default_factory=list)
    # Whether own weights are counts of instructions, and so have no sampling error.
    is_exact: bool = False

    @property
    def warnings(self) -> list[str]:
        """Each notice as one piece of text."""
        return [str(notice) for notice in self.notices]

    @property
    def runs(self) -> list[ComparedRun]:
        return self.before + self.after

    @property
    def has_repeats(self) -> bool:
        """Whether either side has more than one run."""
        return len(self.runs) > 2

    @property
    def has_intervals(self) -> bool:
        """Whether changes have intervals. Single runs have none unless their weights are counts."""
        return self.whole.low is not None

    @property
    def can_show_slowdown(self) -> bool:
        """Whether more can mean slower. It cannot where the sum of all weights is fixed."""
        return self.basis.equal != "length" and self.basis.unit != "share"
