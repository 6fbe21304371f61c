"""In what unit profiles can be compared, and whether they are of equal work or equal length."""

from collections.abc import Sequence
from statistics import fmean

from guestprof.analysis.diff.comparison import Basis, ComparedUnit, Equal, Run
from guestprof.analysis.filters import Filters
from guestprof.errors import GuestprofError
from guestprof.profile.model import Profile

_ENDED_WITH_THEIR_WORK = {"command", "marker"}
# Recordings that were given the same --duration differ by less than this.
_SAME_LENGTH = 1.02


def windows(profile: Profile, filters: Filters) -> list[tuple[float, float]]:
    """The seconds of a recording that the filters keep, as stretches that do not overlap."""
    about = profile.recording
    reached = filters.start or 0.0
    end = min(filters.end or float("inf"), about.duration + about.paused)
    phases = [each for each in profile.phases if each.name in filters.phases]
    stretches = sorted((each.start_ns / 1e9, each.end_ns / 1e9) for each in phases)
    kept = []
    for first, last in stretches or [(reached, end)]:
        if max(first, reached) < min(last, end):
            kept.append((max(first, reached), min(last, end)))
            reached = last
    return kept


def length(profile: Profile, filters: Filters) -> float:
    """Seconds of sampling, or 0 if the file does not say."""
    kept = sum(last - first for first, last in windows(profile, filters))
    return min(kept, profile.recording.duration)


def choose_basis(
    before: Sequence[Run], after: Sequence[Run], filters: Filters, shares: bool, equal: Equal | None
) -> Basis:
    runs = [*before, *after]
    unit = "share" if shares else _unit(runs)
    if equal is None:
        kinds = {_kind(run.profile, filters) for run in runs}
        equal = kinds.pop() if len(kinds) == 1 else "unknown"
    lengths = [length(run.profile, filters) for run in runs]
    if equal == "length" and not shares and 0 < min(lengths) * _SAME_LENGTH < max(lengths):
        return Basis(unit, equal, fmean(lengths[: len(before)]))
    return Basis(unit, equal)


def _unit(runs: Sequence[Run]) -> ComparedUnit:
    timed = [run for run in runs if run.profile.seconds_per_weight]
    bare = [run for run in runs if not run.profile.seconds_per_weight]
    if timed and bare:
        name, profile = timed[0]
        what = "nanoseconds" if profile.unit == "nanoseconds" else "seconds (samples at a rate)"
        raise GuestprofError(
            f"{name} is in {what}, and {bare[0].name} is in bare counts of samples.",
            "Give --shares to compare each function's share of its profile.",
        )
    return "seconds" if timed else "samples"


def _kind(profile: Profile, filters: Filters) -> Equal:
    about = profile.recording
    kept = windows(profile, filters)
    if filters.end and kept and kept[-1][1] == filters.end:
        return "length"
    if filters.phases or about.ended_by in _ENDED_WITH_THEIR_WORK:
        return "work"
    # Ctrl-C and the guest's exit may have come when the work was done, or at any other time.
    return "length" if about.ended_by == "duration" else "unknown"
