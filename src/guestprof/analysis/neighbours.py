"""The callers and callees of one function."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.named import NamedStacks


class Neighbours(NamedTuple):
    """A sample counts once for each caller and each callee that it has, heaviest first."""

    function: FunctionWeight
    callers: list[tuple[str, int]]
    callees: list[tuple[str, int]]


def neighbours(stacks: NamedStacks, name: str) -> Neighbours:
    callers, callees = Counter[str](), Counter[str]()
    own = total = 0
    for path, weight in stacks.weights.items():
        if name in path:
            total += weight
            own += weight * (path[-1] == name)
            for caller, callee in set(pairwise(path)):
                if callee == name:
                    callers[caller] += weight
                if caller == name:
                    callees[callee] += weight
    function = FunctionWeight(name, own, total, stacks.files.get(name))
    return Neighbours(function, _heaviest_first(callers), _heaviest_first(callees))


def _heaviest_first(weights: Counter[str]) -> list[tuple[str, int]]:
    return sorted(weights.items(), key=lambda row: (-row[1], row[0]))
