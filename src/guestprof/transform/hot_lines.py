"""Samples by the source line that was running."""

from collections import Counter

from guestprof.profile.model import Frame, Profile


def hottest_lines(profile: Profile, with_idle: bool) -> list[tuple[Frame, int]]:
    """Inlined code counts for the function that it was written in."""
    counts = Counter[Frame]()
    for stack, weight in zip(profile.stacks, profile.weights(with_idle), strict=True):
        if weight:
            counts[profile.locations[stack.locations[0]].frames[0]] += weight
    return sorted(counts.items(), key=lambda row: (-row[1], row[0].function, row[0].line))
