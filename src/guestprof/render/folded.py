"""Folded stacks: `root;child;leaf 42`."""

import re
from collections import Counter
from functools import cache

from guestprof.profile.views import NamedStacks
from guestprof.render.text import printable


def folded(stacks: NamedStacks) -> str:
    frame = cache(_frame)
    lines = Counter[str]()
    for path, weight in stacks.weights.items():
        lines[";".join(map(frame, path))] += weight
    return "".join(f"{stack} {weight}\n" for stack, weight in sorted(lines.items()))


def _frame(name: str) -> str:
    # The format has no escapes. Readers take a number after a space for a second weight.
    return re.sub(r" (?=[\d.]+$)", "_", printable(name).replace(";", ":").strip())
