"""Intervals for the changes between runs whose instructions were counted.

An own count has no sampling error. What it may have is a spread from run to run, which only several
runs show. Arrays are laid out as those of `RunWeights` are.
"""

from collections.abc import Sequence

import numpy as np

from guestprof.analysis.diff.noise import Intervals, critical_values, split_risk, typical_luck
from guestprof.analysis.diff.run_weights import RunWeights
from guestprof.statistics import Numbers, count_limits

# A change of less than this fraction of the whole gets no verdict. One more timer interrupt, or the
# same one at another instruction, makes that much.
_NEGLIGIBLE = 1e-5
# A guest's timers go by its instructions, so their handlers' counts follow all other code's. A
# function is taken to be that kind of work for up to this fraction of the whole.
_MOST_DRIVEN_BY_TIMERS = 0.02


def exact_intervals(
    before: Sequence[RunWeights],
    after: Sequence[RunWeights],
    *,
    period: int,
    own_is_exact: bool,
    risk: float,
) -> Intervals:
    """Return intervals that all hold together, but for the probability `risk`.

    A stack was sampled every `period` instructions, which limits what is known of totals. Unless
    `own_is_exact`, filters have gone by those stacks, and so every weight is an estimate.
    """
    old_runs, new_runs = (np.array([run.weights for run in side]) for side in (before, after))
    old, new = old_runs.mean(axis=0), new_runs.mean(axis=0)
    size, change = (old + new) / 2, new - old
    whole, functions = size[-1] or 1, len(size) // 2
    risks = split_risk(risk, size)

    normal, squares = critical_values(risks, np.full(len(size), np.inf)), np.zeros(len(size))
    for mean in old, new:
        own = mean[:functions]
        counted = np.concatenate([own, own, mean[-1:]]) if own_is_exact else 0
        samples = np.maximum(mean - counted, 0) / period
        # Repeated runs sample the same instructions, so they make this error no smaller.
        margin = (count_limits(samples, normal)[1] - samples) * period
        squares += margin**2
    is_counted = np.zeros(len(size), bool)
    if own_is_exact:
        is_counted[:functions] = is_counted[-1] = True
    squares[is_counted] = 0

    squares += _margins_of_spread(old_runs, new_runs, size, risks) ** 2
    followed = (
        np.minimum(size, _MOST_DRIVEN_BY_TIMERS * whole) * np.abs(change[-1] - change) / whole
    )
    margin = np.sqrt(squares) + np.where(change, followed + _NEGLIGIBLE * whole, 0)
    return Intervals(
        before=old,
        after=new,
        low=change - margin,
        high=change + margin,
        needs=np.full(len(size), np.inf),
        common_factor=1.0,
        host_factor=1.0,
    )


def _margins_of_spread(old: Numbers, new: Numbers, size: Numbers, risks: Numbers) -> Numbers:
    """Return the margins that the scatter of repeated runs calls for. Each run is a row."""
    freedom = len(old) + len(new) - 2
    squares = len(old) * old.var(axis=0) + len(new) * new.var(axis=0)
    own = slice(len(size) // 2)
    if not freedom or not squares[own].any():
        return np.zeros(len(size))
    variance = squares / freedom * (1 / len(old) + 1 / len(new))
    # A few runs can agree by chance, so no function is taken to be steadier than a typical one.
    variance = np.maximum(variance, typical_luck(variance[own], size[own], least=0) * size**2)
    errors: Numbers = np.sqrt(variance)
    return critical_values(risks, np.full(len(size), float(freedom))) * errors
