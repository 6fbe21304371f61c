"""Merging stacks from their roots into a call tree, and listing its branches."""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from typing import NamedTuple

from guestprof.analysis.named import NamedStacks

_Weighted = tuple[tuple[str, ...], int]
_weight = itemgetter(1)


@dataclass
class CallNode:
    """A function at one place in a call tree, with the weight of the stacks that pass there."""

    name: str
    total: int = 0
    children: dict[str, "CallNode"] = field(default_factory=dict)


class Branch(NamedTuple):
    """A node of a call tree. Its parent is the nearest before it that is less deep."""

    name: str
    depth: int
    own: int
    total: int


def call_tree(stacks: NamedStacks, least: float = 0) -> CallNode:
    """Return the root of the call tree.

    A node that weighs less than `least` is given no children, which saves most of the work.
    """
    root = CallNode("all", sum(stacks.weights.values()))
    waiting: list[tuple[CallNode, int, list[_Weighted]]] = [(root, 0, list(stacks.weights.items()))]
    while waiting:
        node, depth, paths = waiting.pop()
        groups = defaultdict[str, list[_Weighted]](list)
        for each in paths:
            try:  # noqa: SIM105 (this runs for millions of frames, and `suppress` is slow)
                groups[each[0][depth]].append(each)
            except IndexError:
                pass  # The path ends at this node.
        for name, group in groups.items():
            child = node.children[name] = CallNode(name, sum(map(_weight, group)))
            if child.total >= least:
                waiting.append((child, depth + 1, group))
    return root


def inverted(stacks: NamedStacks) -> NamedStacks:
    """Return the stacks reversed, so that each starts with the function that was running."""
    return stacks._replace(weights={path[::-1]: each for path, each in stacks.weights.items()})


def branches(
    root: CallNode, least: float = 0, most: int | None = None
) -> tuple[list[Branch], bool]:
    """Return a tree's heaviest nodes, depth first, and whether those are all of its nodes.

    There are no more than `most`, and each weighs at least `least`. The root is not listed.
    """
    order, chosen = count(), set[int]()
    heap = [(-root.total, next(order), root)]
    while heap and -heap[0][0] >= least and (most is None or len(chosen) <= most):
        node = heapq.heappop(heap)[2]
        chosen.add(id(node))
        for _, child in sorted(node.children.items()):
            heapq.heappush(heap, (-child.total, next(order), child))
    rows, waiting = [], [(root, -1)]
    while waiting:
        node, depth = waiting.pop()
        children = sorted(node.children.values(), key=lambda each: (-each.total, each.name))
        own = node.total - sum(child.total for child in children)
        # Fractions leave a trace of rounding behind.
        if isinstance(own, float) and own < 1e-12 * node.total:
            own = 0
        rows.append(Branch(node.name, depth, own, node.total))
        waiting += [(child, depth + 1) for child in reversed(children) if id(child) in chosen]
    return rows[1:], not heap
