"""The operation `top`: sampling a guest into counts that can be looked at while they grow."""

from dataclasses import dataclass, field

from guestprof.analysis.live import RECENT_S, LiveCounts
from guestprof.ops.sessions import (
    NamingFiles,
    Observer,
    Recorded,
    SamplingOptions,
    SessionOptions,
    sample_into,
)
from guestprof.ops.targets import TargetOptions

__all__ = ["RECENT_S", "LiveCounts", "TopOptions", "top"]


@dataclass(frozen=True, kw_only=True)
class TopOptions:
    """Which guest to watch, how, and for how long."""

    target: TargetOptions
    sampling: SamplingOptions = field(default_factory=SamplingOptions)
    files: NamingFiles = field(default_factory=NamingFiles)
    duration: float | None = None
    # As in `SessionOptions`.
    start_at: str | None = None
    start_timeout: float | None = None


def top(options: TopOptions, counts: LiveCounts, observer: Observer) -> Recorded:
    """Add samples to `counts` until the session ends. The observer may read them at any call."""
    session = SessionOptions(
        target=options.target,
        start_at=options.start_at,
        start_timeout=options.start_timeout,
        is_quiet=True,
    )
    plan = session.plan("top", observer.notify)
    return sample_into(
        counts, plan, options.sampling, options.files, observer, duration=options.duration
    )
