"""The weight of each real function, which is one that exists as a symbol and has a stack frame.

Code that was inlined into a real function counts as that function's own. A search whose time is
spread over a dozen inlined helpers then ranks by all of it.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight, hottest_functions
from guestprof.analysis.named import NamedStacks, function_names, stack_paths
from guestprof.analysis.paths import FLAG_BITS, IS_INLINED
from guestprof.profile.model import Profile

# Beneath a function, this many inlined ones are listed, each with at least this share of the whole.
_MOST_INLINED = 3
_SMALLEST_INLINED = 0.005


class InlinedWeight(NamedTuple):
    """The part of a real function's own weight that is in one function inlined into it."""

    name: str
    own: int
    file: str | None


class RealFunction(NamedTuple):
    """A real function's weight, and the hottest code that was inlined into it."""

    name: str
    own: int
    total: int
    file: str | None
    inlined: list[InlinedWeight]


def real_functions(profile: Profile, with_idle: bool) -> list[RealFunction]:
    """Return the weight of each real function, hottest self first."""
    names = function_names(profile)
    files = {name: home for (_, home), name in names.items() if home}
    paths = stack_paths(profile, names, marks=IS_INLINED)
    leaves = paths.steps[paths.starts[1:] - 1].tolist()
    real = paths.only((paths.steps & IS_INLINED) == 0).as_names()
    real_paths = Counter[tuple[str, ...]]()
    inlined_in = defaultdict[str, Counter[str]](Counter)
    for path, leaf, weight in zip(real, leaves, profile.weights(with_idle), strict=True):
        if weight:
            real_paths[path] += weight
            if leaf & IS_INLINED:
                inlined_in[path[-1]][paths.functions[leaf >> FLAG_BITS]] += weight
    least = _SMALLEST_INLINED * real_paths.total()

    def with_inlined(row: FunctionWeight) -> RealFunction:
        hottest = sorted(inlined_in[row.name].items(), key=lambda each: (-each[1], each[0]))
        inlined = [
            InlinedWeight(name, own, files.get(name))
            for name, own in hottest[:_MOST_INLINED]
            if own >= least
        ]
        return RealFunction(*row, inlined)

    return list(map(with_inlined, hottest_functions(NamedStacks(real_paths, files))))
