"""Merging stacks from their roots into a call tree, and listing its branches."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis.named import NamedStacks
from guestprof.analysis.paths import FLAG_BITS, Paths


@dataclass(slots=True)
class CallNode:
    """A function at one place in a call tree, with the weight of the stacks that pass there."""

    name: str
    total: int = 0
    children: dict[str, "CallNode"] = field(default_factory=dict)
    # Its sums of any other weights.
    others: tuple[float, ...] = ()


class Branch(NamedTuple):
    """A node of a call tree. Its parent is the nearest before it that is less deep."""

    name: str
    depth: int
    own: int
    total: int


def call_tree(stacks: NamedStacks, least: float = 0) -> CallNode:
    """Return the root of the call tree, as `tree_of_paths` does."""
    weights = np.array(list(stacks.weights.values()))
    return tree_of_paths(Paths.of_names(stacks.weights), weights, least)


def tree_of_paths(
    paths: Paths, weights: NDArray[Any], least: float = 0, others: Sequence[NDArray[Any]] = ()
) -> CallNode:
    """Return the root of the call tree of paths that have these weights.

    A node that weighs less than `least` is given no children, which saves most of the work. Each
    array of `others` has more weights of the paths, which are only added up.
    """
    rows = np.flatnonzero(weights)
    root = CallNode("all", weights.sum().item(), others=tuple(each.sum().item() for each in others))
    lengths, kinds = paths.lengths, len(paths.functions)
    # The tree grows by one depth at a time. Each path that goes on has its node among `parents`.
    parents, parent_of, depth = [root], np.zeros(len(rows), np.int64), 0
    while len(rows):
        keys = parent_of * kinds + (paths.steps[paths.starts[rows] + depth] >> FLAG_BITS)
        order = np.argsort(keys)
        keys, rows = keys[order], rows[order]
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        totals, *more = (np.add.reduceat(each[rows], firsts) for each in (weights, *others))
        columns = keys[firsts].tolist(), totals.tolist(), *(each.tolist() for each in more)
        nodes = []
        for key, total, *sums in zip(*columns, strict=True):
            name = paths.functions[key % kinds]
            nodes.append(CallNode(name, total, {}, tuple(sums)))
            parents[key // kinds].children[name] = nodes[-1]
        node_of = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(rows)))
        depth += 1
        goes_on = (totals[node_of] >= least) & (lengths[rows] > depth)
        parents, parent_of, rows = nodes, node_of[goes_on], rows[goes_on]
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
