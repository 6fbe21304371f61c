"""The callers and callees of one function."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.named import NamedStacks


class Neighbour(NamedTuple):
    """A caller or a callee of some function, and the weight of the samples that have that call."""

    name: str
    total: int


class Neighbours(NamedTuple):
    """A function with its callers and callees, heaviest first.

    A sample counts once for each caller and each callee that it has, so with recursion their sum
    may be more than the function's total.
    """

    function: FunctionWeight
    callers: list[Neighbour]
    callees: list[Neighbour]


def neighbours(stacks: NamedStacks, name: str) -> Neighbours:
    """Return the weights of the function that has exactly this name, and of its neighbours."""
    callers, callees = Counter[str](), Counter[str]()
    own = total = 0
    for path, weight in stacks.weights.items():
        if name not in path:
            continue
        total += weight
        # Multiplying makes the sum a float where weights are floats, even if it stays 0.
        own += weight * (path[-1] == name)
        for caller, callee in set(pairwise(path)):
            if callee == name:
                callers[caller] += weight
            if caller == name:
                callees[callee] += weight
    function = FunctionWeight(name, own, total, stacks.files.get(name))
    return Neighbours(function, _heaviest_first(callers), _heaviest_first(callees))


def _heaviest_first(weights: Counter[str]) -> list[Neighbour]:
    rows = (Neighbour(name, total) for name, total in weights.items())
    return sorted(rows, key=lambda row: (-row.total, row.name))
