"""Comparisons of simulated runs of a 500-function profile, in which the truth is known."""

from dataclasses import dataclass, replace

import numpy as np

from guestprof.analysis.diff.comparing import compare
from guestprof.analysis.diff.looks import Looks, is_settled
from guestprof.analysis.diff.runs import ComparedRun
from guestprof.profile.model import Circumstances, Samples
from support.simulated import sampled

SAMPLES, LEAVES, CALLERS = 10_000, 480, 19
PATHS = [("main", f"caller{n % CALLERS}", f"f{n}") for n in range(LEAVES)]
# f0 has 10%, and the rest fall away as real profiles do.
_TAIL = 1 / np.arange(3, LEAVES + 2)
SHARES = np.concatenate([[0.1], 0.9 * _TAIL / _TAIL.sum()])


@dataclass(frozen=True)
class Trial:
    """One kind of comparison. Its random numbers are seeded, so its figures never vary."""

    runs: int = 1
    # The number of runs before, if it is not `runs` too.
    runs_before: int | None = None
    ended_by: str = "duration"
    # A folded file, with neither times nor a rate; or with "nanoseconds", a trace.
    bare: str | None = None
    # How many samples in a row find the same stack, on average.
    burst: int = 1
    # Standard deviations from run to run: of the host's speed, of every function, and of each
    # twentieth function besides.
    host: float = 0.0
    luck: float = 0.0
    wild: float = 0.0
    # Whether runs are added in pairs, as by `ab --runs auto`, up to `runs` a side.
    is_sequential: bool = False

    def false_alarms(self, pairs):
        """Returns the fraction of unchanged pairs that get any verdict."""
        alarms = 0
        for comparison in self._comparisons(SHARES, pairs):
            changes = [change for row in comparison.functions for change in (row.own, row.total)]
            changes.append(comparison.whole)
            alarms += any(change.verdict != "unclear" for change in changes)
        return alarms / pairs

    def found(self, pairs):
        """Returns the fraction of pairs that show f0 going from 10% to 7%."""
        after = np.concatenate([[0.07], SHARES[1:] * (0.93 / 0.9)])
        rows = (row for each in self._comparisons(after, pairs) for row in each.functions)
        return sum(row.name == "f0" and row.own.verdict == "less" for row in rows) / pairs

    def _comparisons(self, after, pairs):
        random = np.random.default_rng(1)
        for _ in range(pairs):
            sides = [
                [ComparedRun("run", self._draw(shares, random)) for _ in range(runs)]
                for shares, runs in ((SHARES, self.runs_before or self.runs), (after, self.runs))
            ]
            yield self._in_looks(*sides) if self.is_sequential else compare(*sides)

    def _in_looks(self, before, after):
        looks = Looks.up_to(self.runs)
        for runs in looks.runs:
            comparison = compare(before[:runs], after[:runs], is_paired=True, risk=looks.risk)
            if is_settled(comparison, None):
                break
        return comparison

    def _draw(self, shares, random):
        spread = np.hypot(self.luck, self.wild * (np.arange(LEAVES) % 20 == 1))
        costs = shares * random.lognormal(0, spread) * random.lognormal(0, self.host)
        count = SAMPLES if self.ended_by == "duration" else round(SAMPLES * costs.sum())
        drawn = random.choice(LEAVES, count, p=costs / costs.sum())
        moves = np.arange(count) * (random.random(count) * self.burst < 1)
        profile = sampled(PATHS, drawn[np.maximum.accumulate(moves)], ended_by=self.ended_by)
        if not self.bare:
            return profile
        columns = np.zeros((len(Samples._fields), LEAVES), np.int64)
        weights = np.bincount(profile.samples.stack, minlength=LEAVES)
        if self.bare == "nanoseconds":
            weights = (costs * 1e10).astype(np.int64)
        return replace(
            profile,
            samples=Samples.of(columns)._replace(stack=np.arange(LEAVES), weight=weights),
            recording=Circumstances(),
            unit=self.bare,
            origin="folded",
            lacks=frozenset(["time_ns"]),
        )


TRIALS = {
    "equal length": Trial(),
    "folded": Trial(bare="samples"),
    "equal work, host 10%, functions 2%": Trial(ended_by="marker", host=0.1, luck=0.02),
    "bursts of 10": Trial(burst=10),
    "3 runs": Trial(runs=3, ended_by="marker"),
    "3 runs, host 25%, functions 3%": Trial(runs=3, ended_by="marker", host=0.25, luck=0.03),
    "3 runs, some functions 40%": Trial(runs=3, ended_by="marker", host=0.05, wild=0.4),
    "2 runs": Trial(runs=2, ended_by="marker"),
    "2 runs, functions 15%": Trial(runs=2, ended_by="marker", luck=0.15),
    "2 runs, some functions 40%": Trial(runs=2, ended_by="marker", host=0.05, wild=0.4),
    "1 run against 2, some functions 40%": Trial(
        runs=2, runs_before=1, ended_by="marker", host=0.05, wild=0.4
    ),
    "ab up to 9 runs, host 10%, some functions 40%": Trial(
        runs=9, is_sequential=True, ended_by="marker", host=0.1, wild=0.4
    ),
    "5 traces, host 10%, functions 3%": Trial(
        runs=5, ended_by="marker", bare="nanoseconds", host=0.1, luck=0.03
    ),
}
