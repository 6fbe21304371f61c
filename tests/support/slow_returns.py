"""The right answers for guests/slow_returns.c."""

from collections import Counter

from support.guests import physical_stacks

SOURCE = "slow_returns.c"
SLOW = ("touches_once", "touches_often", "is_pointed_to", "ends_in_a_jump", "ends_in_a_call")

_CYCLE = ("_start", "kernel_main", "run_cycle")
POSSIBLE_STACKS = frozenset(
    [_CYCLE[:2], _CYCLE, (*_CYCLE, "ends_in_a_call", "nothing")]
    + [(*_CYCLE, name) for name in ("nothing", *SLOW)]
)


def misplaced_points(profile, ticks):
    """Half the summed difference between each function's sampled share and its true one.

    The loop and the function that does nothing count as one, since no clock can part them.
    """
    sampled = Counter()
    for (path, _), count in physical_stacks(profile).items():
        sampled[path[-1] if path[-1] in SLOW else "the loop"] += count
    loop, *slow, _ = ticks
    true = Counter({name: each - loop for name, each in zip(SLOW, slow, strict=True)})
    true["the loop"] = sum(ticks) - true.total()
    gaps = (sampled[name] / sampled.total() - true[name] / true.total() for name in true)
    return 50 * sum(map(abs, gaps))
