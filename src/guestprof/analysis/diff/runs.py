"""The runs that are compared, and the part of each one's time that the filters keep."""

from typing import NamedTuple

from guestprof.analysis.filters import Filters
from guestprof.profile.model import Profile


class ComparedRun(NamedTuple):
    """One profile on one side of a comparison, with the name that the outputs give it."""

    name: str
    profile: Profile


def kept_windows(profile: Profile, filters: Filters) -> list[tuple[float, float]]:
    """Return the start and end, in seconds, of each stretch that the filters keep.

    The stretches are in order, and do not overlap even if the chosen phases do.
    """
    recording = profile.recording
    reached = filters.start or 0.0
    end = min(filters.end or float("inf"), recording.duration + recording.paused)
    phases = [each for each in profile.phases if each.name in filters.phases]
    stretches = sorted((each.start_ns / 1e9, each.end_ns / 1e9) for each in phases)
    kept = []
    for first, last in stretches or [(reached, end)]:
        if max(first, reached) < min(last, end):
            kept.append((max(first, reached), min(last, end)))
            reached = last
    return kept


def kept_seconds(profile: Profile, filters: Filters) -> float:
    """Return the seconds of sampling that the filters keep, or 0 if the file does not say."""
    kept = sum(last - first for first, last in kept_windows(profile, filters))
    return min(kept, profile.recording.duration)
