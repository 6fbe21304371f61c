"""Weight by the lock that was being spun on, and by who wanted it."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from guestprof.analysis.host import is_host_location
from guestprof.profile.model import Profile, Stack

# Functions with such names take locks for their callers, and so do not tell who wanted one.
_TAKES_LOCKS = re.compile(r"(?<![bc])lock|acquire|spin|mutex|atomic|xchg|relax", re.IGNORECASE)


class LockCaller(NamedTuple):
    """A function that spun on a lock, or that called what did."""

    name: str
    total: int


class LockWeight(NamedTuple):
    """The weight of the samples that were spinning on one word of memory."""

    # The variable that holds it, as in `kmem.lock`. If there is none, it is the address.
    name: str
    address: int
    total: int
    # Heaviest first.
    callers: list[LockCaller]


def lock_weights(profile: Profile, with_idle: bool) -> list[LockWeight]:
    """Return the weight of each lock, heaviest first."""
    samples = profile.samples
    samples = samples.where((samples.lock != 0) & (with_idle | (samples.idle == 0)))
    pairs, numbers = np.unique(np.stack((samples.lock, samples.stack)), axis=1, return_inverse=True)
    sums = np.zeros(pairs.shape[1], samples.weight.dtype)
    np.add.at(sums, numbers.ravel(), samples.weight)
    by_lock = defaultdict[tuple[int, str | None], Counter[str]](Counter)
    for (lock, stack), weight in zip(pairs.T.tolist(), sums.tolist(), strict=True):
        by_lock[profile.locks[lock - 1]][_caller(profile, profile.stacks[stack])] += weight
    rows = [
        LockWeight(
            name or hex(address),
            address,
            callers.total(),
            [LockCaller(*each) for each in callers.most_common()],
        )
        for (address, name), callers in by_lock.items()
    ]
    return sorted(rows, key=lambda row: (-row.total, row.name))


def _caller(profile: Profile, stack: Stack) -> str:
    """Return the innermost function that does more than take a lock, or else the innermost."""
    locations = (profile.locations[each] for each in stack.locations)
    code = (each for each in locations if each.address and not is_host_location(each))
    names = [frame.function for each in code for frame in each.frames] or [""]
    return next(
        (each for each in names if not _TAKES_LOCKS.search(each.partition("(")[0])), names[0]
    )
