"""Writing folded stacks, whose lines look like `root;child;leaf 42`."""

import re
from collections import Counter
from functools import cache

import numpy as np

from guestprof.analysis.named import NamedStacks
from guestprof.output.text import printable


def folded(stacks: NamedStacks) -> str:
    """Return the stacks as sorted lines. Those that come out alike are added up."""
    frame = cache(_frame)
    lines = Counter[str]()
    for path, weight in stacks.weights.items():
        lines[";".join(map(frame, path))] += weight
    return "".join(_line(*each) for each in sorted(lines.items()))


def _line(stack: str, weight: float) -> str:
    # Readers take `#` for the start of a comment, and know no exponents.
    stack = f"_{stack}" if stack.startswith("#") else stack
    if isinstance(weight, float):
        return f"{stack} {np.format_float_positional(weight, 12, fractional=False, trim='-')}\n"
    return f"{stack} {weight}\n"


def _frame(name: str) -> str:
    """Return a name with whatever would confuse a reader of the format replaced."""
    # The format has no escapes. Readers take a number after a space for a second weight.
    return re.sub(r" (?=[\d.]+$)", "_", printable(name).replace(";", ":").strip()) or "_"
