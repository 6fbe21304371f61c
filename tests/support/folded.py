"""Large folded files, and what flamegraph.pl and guestprof make of them."""

import html
import random
import re
import shutil
from collections import Counter
from pathlib import Path


def flamegraph_pl():
    found = shutil.which("flamegraph.pl") or next(Path("/usr/share").glob("perl5/**/flamegraph.pl"))
    return ["perl", str(found)]


def write_folded(path, lines, seed=0):
    """Walks through a fixed call graph, about 400 bytes a line and nearly all different."""
    chance = random.Random(seed)
    names = [f"mod{n % 40}::function_{n}" for n in range(5000)]
    callees = {name: chance.sample(names, 6) for name in names}
    with path.open("w") as file:
        for _ in range(lines):
            stack = [names[0]]
            for _ in range(chance.randint(8, 30)):
                stack.append(callees[stack[-1]][min(int(chance.expovariate(0.9)), 5)])
            print(";".join(stack), chance.randint(1, 100), file=file)
    return path


def _totals(pattern, svg):
    found = re.findall(pattern, svg)
    return Counter((html.unescape(name), int(count.replace(",", ""))) for name, count in found)


def our_totals(svg):
    """How many frames there are of each name and weight."""
    return _totals(r'data-name="([^"]*)"[^>]* data-weight="(\d+)"', svg)


def their_totals(svg):
    return _totals(r"<title>([^<]*) \(([\d,]+) samples, ", svg)
