"""Samples that say more about the engine than about the guest."""

from collections import Counter

from guestprof.profile.model import Ending, Profile

# A pile is worth a note from this share. From the second, the guest really is stuck there.
_NOTABLE, _REAL = 0.01, 0.9


def piles_on_trap_entries(profile: Profile) -> Counter[str]:
    """Samples on the first instruction of each function that was entered by a trap, not a call.

    A vCPU needs QEMU's lock to take a trap, so a stop that holds the lock finds it waiting there.
    """
    if not profile.recording.biased:
        return Counter()
    weights = profile.weights()
    uncalled, lowest = Counter[tuple[str, int]](), dict[str, int]()
    for stack, weight in zip(profile.stacks, weights, strict=True):
        leaf, *outer = (profile.locations[each] for each in stack.locations[:2])
        if leaf.mapping is None or stack.ending is Ending.NOT_WALKED:
            continue
        name = leaf.frames[-1].function
        lowest[name] = min(leaf.address, lowest.get(name, leaf.address))
        if not (outer and outer[0].is_return):
            uncalled[name, leaf.address] += weight
    least, most = _NOTABLE * sum(weights), _REAL * sum(weights)
    piles = ((name, uncalled[name, address]) for name, address in lowest.items())
    return Counter({name: count for name, count in piles if max(least, 2) <= count < most})
