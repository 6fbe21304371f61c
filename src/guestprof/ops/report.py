"""The operation `report`: the hottest functions of a profile, or another view of it."""

from dataclasses import dataclass, field, replace

from guestprof.analysis.quality import idle_loop_notes
from guestprof.analysis.report import (
    FunctionView,
    RealFunctionView,
    Report,
    ViewName,
    ViewOptions,
    make_report,
)
from guestprof.notices import Notify
from guestprof.ops.profiles import ProfileOptions, ProfileSource, open_profile, require_samples
from guestprof.profile.model import Profile

__all__ = [
    "FunctionView",
    "RealFunctionView",
    "Report",
    "ReportOptions",
    "ViewName",
    "ViewOptions",
    "report",
    "report_profile",
]


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """Which profile to open, how to read it, and which view of it to make."""

    source: ProfileSource
    reading: ProfileOptions = field(default_factory=ProfileOptions)
    view: ViewOptions = field(default_factory=ViewOptions)


def report(options: ReportOptions, notify: Notify) -> Report:
    """Open a profile and return one view of it."""
    reading = replace(options.reading, with_threads=options.view.name == "threads")
    profile = open_profile(options.source, reading, notify)
    filters = options.reading.filters
    if not filters.idle_functions:
        for note in idle_loop_notes(profile):
            notify(note)
    return report_profile(profile, options.view, notify, with_idle=filters.idle)


def report_profile(
    profile: Profile, view: ViewOptions, notify: Notify, *, with_idle: bool = False
) -> Report:
    """Return one view of a profile that is open already.

    A profile without samples gives a view without rows, but it has no function to find callers of.
    """
    if view.name == "callers":
        require_samples(profile, with_idle=with_idle)
    return make_report(profile, with_idle, view, notify)
