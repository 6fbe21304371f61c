"""The operation `diff`: comparing profiles from before and after a change."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from guestprof.analysis.diff.basis import Equal
from guestprof.analysis.diff.change import CONFIDENCE, Verdict
from guestprof.analysis.diff.comparing import compare
from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.diff.regressions import RegressionCheck, check_regressions
from guestprof.analysis.diff.runs import ComparedRun
from guestprof.analysis.filtering import filter_together
from guestprof.errors import GuestprofError, UsageError
from guestprof.files import DEFAULT_RECORDING
from guestprof.notices import Notify
from guestprof.ops.profiles import NamedInput, ProfileOptions, ProfileSource, open_profiles
from guestprof.profile.destination import previous_of

__all__ = [
    "ComparedRun",
    "Comparison",
    "DiffOptions",
    "DiffResult",
    "Equal",
    "RegressionCheck",
    "RunSource",
    "Verdict",
    "diff",
]

_log = logging.getLogger(__name__)

# A profile to open, as in `ops.profiles`, or one that is loaded and named already.
RunSource = ProfileSource | ComparedRun


@dataclass(frozen=True, kw_only=True)
class DiffOptions:
    """What to compare, and how."""

    # If both sides are empty, the last two recordings are compared. The runs must be either all
    # loaded already or all still to be opened.
    before: tuple[RunSource, ...] = ()
    after: tuple[RunSource, ...] = ()
    # Only its filters apply to runs that are loaded already.
    reading: ProfileOptions = field(default_factory=ProfileOptions)
    # Whether to compare each function's share of its profile, and not its weight.
    shares: bool = False
    # What the sides have in common. None goes by how the recordings ended.
    equal: Equal | None = None
    # Check for regressions of more than this fraction.
    fail_above: float | None = None
    # Whether each run before was recorded next to its run after.
    is_paired: bool = False
    # The probability of any false verdict.
    risk: float = 1 - CONFIDENCE


@dataclass(frozen=True)
class DiffResult:
    """A comparison, and the outcome of the check for regressions if one was asked for."""

    comparison: Comparison
    check: RegressionCheck | None


def diff(options: DiffOptions, notify: Notify) -> DiffResult:
    """Compare the two sides. A regression is part of the result, and raises no error."""
    _check_options(options)
    before, after = (options.before, options.after) if options.before else _last_two_recordings()
    runs = _filtered_runs([*before, *after], options.reading, notify)
    comparison = compare(
        runs[: len(before)],
        runs[len(before) :],
        options.reading.filters,
        shares=options.shares,
        equal=options.equal,
        is_paired=options.is_paired,
        risk=options.risk,
    )
    for notice in comparison.merged_notices:
        notify(notice)
    if options.fail_above is None:
        return DiffResult(comparison, check=None)
    return DiffResult(comparison, check_regressions(comparison, options.fail_above))


def _check_options(options: DiffOptions) -> None:
    if options.shares and options.fail_above is not None:
        raise UsageError("Shares cannot show a slowdown: give --fail-above or --shares.")
    if bool(options.before) != bool(options.after):
        raise UsageError("--before and --after need each other.")
    if sum(isinstance(each, NamedInput) for each in (*options.before, *options.after)) > 1:
        raise UsageError("Only one profile can come from standard input.")
    for side in (options.before, options.after):
        paths = [Path(each).absolute() for each in side if isinstance(each, str | os.PathLike)]
        if len(set(paths)) < len(paths):
            raise UsageError("A run is named twice on one side, which would hide its noise.")


def _last_two_recordings() -> tuple[tuple[Path], tuple[Path]]:
    """Return the two sides that are compared by default, of one recording each."""
    previous = previous_of(DEFAULT_RECORDING)
    for path in (DEFAULT_RECORDING, previous):
        if not path.exists():
            raise GuestprofError(
                f"There is no {path}, so there are not two recordings to compare.",
                "Record before and after your change, or name two profiles.",
            )
    _log.debug("No profile is named, so %s is compared with %s.", previous, DEFAULT_RECORDING)
    return (previous,), (DEFAULT_RECORDING,)


def _filtered_runs(
    sources: Sequence[RunSource], reading: ProfileOptions, notify: Notify
) -> list[ComparedRun]:
    """Open the runs if they need it, and filter them all alike."""
    loaded = [each for each in sources if isinstance(each, ComparedRun)]
    to_open = [each for each in sources if not isinstance(each, ComparedRun)]
    if loaded and to_open:
        raise UsageError("Give profiles that are all loaded, or all still to be opened.")
    if loaded:
        profiles = filter_together([run.profile for run in loaded], reading.filters, notify)
    else:
        profiles = open_profiles(to_open, reading, notify, gives_own_notices=False)
    return list(map(ComparedRun, map(_name_of, sources), profiles))


def _name_of(source: RunSource) -> str:
    """Return the name by which a comparison's outputs refer to a run."""
    if isinstance(source, ComparedRun):
        return source.name
    if isinstance(source, NamedInput):
        return source.name.lower()
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "the input"
