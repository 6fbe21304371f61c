"""The weight of each real function, which is one that exists as a symbol and has a stack frame.

Code that was inlined into a real function counts as that function's own. A search whose time is
spread over a dozen inlined helpers then ranks by all of it.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight, hottest_functions
from guestprof.analysis.named import NamedStacks, distinct_names, step_maker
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
    names = distinct_names(frame for each in profile.locations for frame in each.frames)
    files = {name: home for (_, home), name in names.items() if home}
    path_of = step_maker(profile, names, lambda name, _, is_inlined: (name, is_inlined))
    real_paths = Counter[tuple[str, ...]]()
    inlined_in = defaultdict[str, Counter[str]](Counter)
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            path = path_of(stack)
            real = tuple(name for name, is_inlined in path if not is_inlined)
            real_paths[real] += weight
            leaf, is_inlined = path[-1]
            if is_inlined:
                inlined_in[real[-1]][leaf] += weight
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
