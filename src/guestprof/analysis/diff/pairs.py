"""The interval of the whole's change, from runs that were taken in pairs, one next to the other."""

import math

import numpy as np

from guestprof.statistics import Numbers, errors_within

# This share of the pairs is set aside at each end. On a shared host, a burst of other work makes a
# few runs far slower than the rest, and those would otherwise decide the width of the interval.
_TRIMMED = 0.2
# With fewer pairs left than this, trimming would cost more than it gains.
_FEWEST_LEFT = 7


def ratio_limits(before: Numbers, after: Numbers, risk: float) -> tuple[float, float]:
    """Return limits for the typical ratio of after to before. They fail with probability `risk`.

    This is Tukey and McLaughlin's interval for a trimmed mean, on the logarithms of the ratios.
    """
    count = len(before)
    if count < 2 or not (before.all() and after.all()):
        return 0.0, math.inf
    ratios = np.sort(np.log(after / before))
    cut = max(min(int(_TRIMMED * count), (count - _FEWEST_LEFT) // 2), 0)
    kept = ratios[cut : count - cut]
    squares = count * np.clip(ratios, kept[0], kept[-1]).var()
    if not squares:
        # Counts of samples that agree exactly do so by chance, and say nothing of their spread.
        return 0.0, math.inf
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    margin = min(errors_within(1 - risk, len(kept) - 1) * error, 10)
    return math.exp(kept.mean() - margin), math.exp(kept.mean() + margin)
