"""Choosing the unit of a comparison, and whether its runs are of equal work or equal length."""

import logging
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from guestprof.analysis.diff.runs import ComparedRun, kept_seconds, kept_windows
from guestprof.analysis.filters import Filters
from guestprof.errors import GuestprofError
from guestprof.profile.model import Profile

_log = logging.getLogger(__name__)

ComparedUnit = Literal["seconds", "samples", "instructions", "events", "share"]
# What the two sides have in common.
Equal = Literal["work", "length", "unknown"]

# These can be compared with nothing but themselves.
_OWN_UNITS: tuple[ComparedUnit, ...] = ("instructions", "events")
_ENDED_WITH_THEIR_WORK = {"command", "marker"}
# The lengths of recordings that were given the same --duration differ by less than this factor.
_SAME_LENGTH = 1.02


class Basis(NamedTuple):
    """The terms on which runs are compared."""

    unit: ComparedUnit
    equal: Equal
    # The seconds to which every run is scaled, if they were cut off at different lengths.
    scaled_to: float | None = None

    def stretch(self, profile: Profile, filters: Filters) -> float:
        """Return the factor that scales a run to the common length. It is 1 if there is none."""
        return self.scaled_to / kept_seconds(profile, filters) if self.scaled_to else 1


def choose_basis(
    before: Sequence[ComparedRun],
    after: Sequence[ComparedRun],
    filters: Filters,
    *,
    shares: bool,
    equal: Equal | None,
) -> Basis:
    """Return the basis for these runs. If `equal` is None, it follows from how they ended."""
    runs = [*before, *after]
    unit = "share" if shares else _common_unit(runs)
    if equal is None:
        kinds = [_what_ended(run.profile, filters) for run in runs]
        for run, kind in zip(runs, kinds, strict=True):
            _log.debug(
                "What fixed the end of %s is taken to be: %s. Its recording was ended by: %s. "
                "--phase and --time count too, and --equal overrules this.",
                run.name,
                kind,
                run.profile.recording.ended_by or "not recorded",
            )
        equal = kinds[0] if len(set(kinds)) == 1 else "unknown"
    lengths = [kept_seconds(run.profile, filters) for run in runs]
    if equal == "length" and not shares and 0 < min(lengths) * _SAME_LENGTH < max(lengths):
        return Basis(unit, equal, scaled_to=fmean(lengths[: len(before)]))
    return Basis(unit, equal)


def _common_unit(runs: Sequence[ComparedRun]) -> ComparedUnit:
    """Return the unit that all runs have. It is seconds if their weights stand for time."""
    for unit in _OWN_UNITS:
        counted = [run for run in runs if run.profile.unit == unit]
        if others := counted and [run for run in runs if run.profile.unit != unit]:
            raise GuestprofError(
                f"{counted[0].name} is in {unit}, and {others[0].name} is not.",
                "Record both with the same --event, or give --shares to compare shares.",
            )
        if counted:
            return unit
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


def _what_ended(profile: Profile, filters: Filters) -> Equal:
    """Return whether a run, as filtered, ends when its work is done or after a set length."""
    ended_by = profile.recording.ended_by
    window_ends = [end for _, end in kept_windows(profile, filters)]
    if filters.end and filters.end in window_ends:
        return "length"
    if filters.phases or ended_by in _ENDED_WITH_THEIR_WORK:
        return "work"
    if ended_by == "guest exit" and profile.unit == "instructions":
        return "work"  # It was launched for the count, and has run to its own end.
    # Ctrl-C and the guest's exit may have come when the work was done, or at any other time.
    return "length" if ended_by == "duration" else "unknown"
