"""Self and total weight for each function."""

from collections import Counter
from typing import NamedTuple

from guestprof.analysis.named import NamedStacks
from guestprof.analysis.patterns import choose_function


class FunctionWeight(NamedTuple):
    """The weight of one function: in its own code (`own`), and with all that it called."""

    name: str
    own: int
    # A function counts once for a sample, however often it recurses.
    total: int
    file: str | None


def hottest_functions(stacks: NamedStacks) -> list[FunctionWeight]:
    """Return the weight of each function, hottest self first."""
    own, total = Counter[str](), Counter[str]()
    for path, weight in stacks.weights.items():
        own[path[-1]] += weight
        for name in set(path):
            total[name] += weight
    rows = [
        FunctionWeight(name, own[name], weight, stacks.files.get(name))
        for name, weight in total.items()
    ]
    return sorted(rows, key=lambda row: (-row.own, -row.total, row.name))


def chosen_function(text: str, stacks: NamedStacks) -> str:
    """Return the name of the one sampled function that a user's text stands for."""
    return choose_function(text, {row.name: row.total for row in hottest_functions(stacks)})
