"""Where a profile's stacks end, and why."""

from collections import Counter
from typing import NamedTuple

from guestprof.analysis.named import shown_names
from guestprof.profile.model import Ending, Profile
from guestprof.unwind.reasons import explanation


class StackEnd(NamedTuple):
    """The weight of the stacks that end in one function for one reason."""

    # The outermost function that was reached.
    name: str
    whole: bool
    # A code that never changes, and is empty if the profile does not say.
    reason: str
    # The same as a clause about the function, and what to do about it, if anything.
    cause: str
    remedy: str
    total: int


def stack_ends(profile: Profile, with_idle: bool = False) -> list[StackEnd]:
    """Return the ends of the stacks that were walked, heaviest first."""
    names, weights = shown_names(profile), Counter[tuple[str, bool, str]]()
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight and stack.ending is not Ending.NOT_WALKED:
            outermost = profile.locations[stack.locations[-1 - profile.root_labels]]
            weights[names[outermost.frames[-1]], stack.ending is Ending.WHOLE, stack.reason] += (
                weight
            )
    rows = [
        StackEnd(name, is_whole, reason, *explanation(reason), weight)
        for (name, is_whole, reason), weight in weights.items()
    ]
    return sorted(rows, key=lambda row: (-row.total, row.name, row.reason))
