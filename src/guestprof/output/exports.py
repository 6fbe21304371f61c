"""Writing a profile in the format of another tool."""

from collections.abc import Callable

from guestprof.analysis.named import named_stacks, shown_names
from guestprof.analysis.quality import profile_notices
from guestprof.analysis.regrouping import as_shown, lanes, sample_groups
from guestprof.output.folded import folded
from guestprof.output.pprof import pprof
from guestprof.output.speedscope import speedscope
from guestprof.output.summary import default_title, headline
from guestprof.output.trace_event import trace_event
from guestprof.profile.model import Profile


def _folded(profile: Profile, with_idle: bool) -> str:
    return folded(named_stacks(profile, with_idle))


def _pprof(profile: Profile, with_idle: bool) -> bytes:
    comments = [headline(profile, with_idle), *map(str, profile_notices(profile))]
    return pprof(as_shown(profile), sample_groups(profile, with_idle), comments)


def _speedscope(profile: Profile, with_idle: bool) -> str:
    files = {name: frame.home for frame, name in shown_names(profile).items() if frame.home}
    title = default_title(profile) or "guestprof"
    return speedscope(lanes(profile, with_idle), files, profile.unit, title)


def _trace_event(profile: Profile, with_idle: bool) -> str:
    return trace_event(profile, with_idle, default_title(profile) or "guestprof")


_WRITERS: dict[str, Callable[[Profile, bool], str | bytes]] = {
    "folded": _folded,
    "pprof": _pprof,
    "speedscope": _speedscope,
    "trace-event": _trace_event,
}


def exported(profile: Profile, with_idle: bool, format: str) -> str | bytes:
    """Return a profile in one of `kinds.EXPORTS`. It must have samples to show."""
    return _WRITERS[format](profile, with_idle)
