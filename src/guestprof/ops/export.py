"""The operation `export`: a profile in another tool's format."""

import logging
from dataclasses import dataclass, field, replace

from guestprof.notices import Notify, info
from guestprof.ops.profiles import ProfileOptions, ProfileSource, open_profile, require_samples
from guestprof.output.amounts import amount
from guestprof.output.exports import exported
from guestprof.profile.model import Profile

_logger = logging.getLogger(__name__)

# What a format makes of a unit that it has no word for.
_UNSAID = {
    ("nanoseconds", "folded"): "which folded stacks have no way to say",
    ("events", "trace-event"): "each of which is drawn as one nanosecond",
    ("instructions", "folded"): "which folded stacks have no way to say",
    ("instructions", "speedscope"): "which speedscope shows as plain numbers",
    ("instructions", "trace-event"): "each of which is drawn as one nanosecond",
}


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """Which profile to open, how to read it, and in which format to write it."""

    source: ProfileSource
    reading: ProfileOptions = field(default_factory=ProfileOptions)
    # One of `output.kinds.EXPORTS`.
    format: str = "folded"


def export(options: ExportOptions, notify: Notify) -> str | bytes:
    """Open a profile and return the content of a file in another tool's format."""
    reading = replace(options.reading, with_threads=options.format == "trace-event")
    profile = open_profile(options.source, reading, notify)
    return export_profile(profile, options.format, notify, with_idle=options.reading.filters.idle)


def export_profile(
    profile: Profile, format: str, notify: Notify, *, with_idle: bool = False
) -> str | bytes:
    """Return an open profile in another tool's format, and say what that leaves out."""
    require_samples(profile, with_idle=with_idle)
    _logger.debug("The profile is written in the format %s.", format)
    content = exported(profile, with_idle, format)
    if profile.idle and not with_idle:
        idle, whole = amount(profile.idle, profile.unit), amount(profile.total, profile.unit)
        text = f"Left out as idle: {idle} of {whole}."
        notify(info("idle-left-out", text, "--idle keeps that too."))
    if (profile.unit, format) in _UNSAID:
        text = f"The weights are {profile.unit}, {_UNSAID[profile.unit, format]}."
        notify(info("unit-not-exported", text))
    return content
