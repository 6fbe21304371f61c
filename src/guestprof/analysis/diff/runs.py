"""The runs that are compared, and the part of each one's time that the filters keep."""

from typing import NamedTuple

from guestprof.analysis.filters import Filters
from guestprof.profile.model import Profile

# The time held is measured from outside, and so may come to a little more than all there was.
_LEAST_RUNNING = 0.01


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


def running_share(profile: Profile) -> float:
    """Return the part of a run's time in which its guest was really running.

    For the rest, guestprof held it or the host had no core for it. Samples fall then too, but no
    function is to blame.
    """
    about = profile.recording
    if profile.unit != "samples" or not (about.duration and about.vcpus):
        return 1.0
    # Both are taken to fall on busy and idle samples alike. A vCPU that is woken may wait for a
    # core while it still seems halted, so charging it all to busy ones could take away too much.
    vcpu_seconds = about.duration * about.vcpus
    return max((1 - about.held / vcpu_seconds) * (1 - about.queued / vcpu_seconds), _LEAST_RUNNING)


def kept_seconds(profile: Profile, filters: Filters) -> float:
    """Return the seconds of running that the filters keep, or 0 if the file does not say."""
    kept = sum(last - first for first, last in kept_windows(profile, filters))
    return min(kept, profile.recording.duration) * running_share(profile)
