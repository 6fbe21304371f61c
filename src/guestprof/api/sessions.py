"""Turning the arguments that say when and how to record into the options of an operation."""

from typing import TYPE_CHECKING

from guestprof.analysis.filters import checked_switch
from guestprof.api import checks
from guestprof.ops.common import (
    AUTO_ENGINE,
    ENGINE_NAMES,
    EVENTS,
    LONGEST_PERIOD,
    SHORTEST_PERIOD,
    TIME,
)
from guestprof.ops.targets import TargetOptions

if TYPE_CHECKING:
    from guestprof.ops.sessions import SamplingOptions, SessionOptions

# These only keep infinity out. The command line has narrower limits, against slips in typing.
MOST_SECONDS, MOST_HZ = 1e15, 1e15


def session_options(
    target: TargetOptions,
    *,
    duration: float | None,
    while_command: str | None,
    start_on: str | None,
    stop_on: str | None,
    send: str | None,
    start_timeout: float | None,
    keep_running: bool,
    check: bool,
    start_at: str | None = None,
    stop_at: str | None = None,
    repeatable: bool = False,
) -> "SessionOptions":
    """Return the checked options of a session. An empty marker or command counts as none."""
    from guestprof.ops.sessions import SessionOptions

    return SessionOptions(
        target=target,
        duration=checks.optional_positive("duration", duration, MOST_SECONDS),
        while_command=checks.optional_text("while_command", while_command) or None,
        start_on=checks.optional_text("start_on", start_on) or None,
        stop_on=checks.optional_text("stop_on", stop_on) or None,
        send=checks.optional_text("send", send),
        keep_running=checked_switch("keep_running", keep_running),
        start_at=checks.optional_text("start_at", start_at) or None,
        stop_at=checks.optional_text("stop_at", stop_at) or None,
        repeatable=checked_switch("repeatable", repeatable),
        start_timeout=checks.optional_positive("start_timeout", start_timeout, MOST_SECONDS),
        check=checked_switch("check", check),
        is_quiet=True,
    )


def sampling_options(
    *,
    engine: str,
    rate: float | None,
    stacks: bool,
    host: bool,
    event: str,
    period: int,
    waiting_rate: float = 0,
) -> "SamplingOptions":
    """Return the checked options of sampling. `waiting_rate` must have been checked already."""
    from guestprof.ops.sessions import SamplingOptions

    return SamplingOptions(
        engine=checks.choice("engine", engine, (AUTO_ENGINE, *ENGINE_NAMES)),
        rate=checks.optional_positive("rate", rate, MOST_HZ),
        stacks=checked_switch("stacks", stacks),
        host=checked_switch("host", host),
        waiting_rate=waiting_rate,
        period=int(checks.number("period", period, SHORTEST_PERIOD, LONGEST_PERIOD))
        if checks.choice("event", event, EVENTS) != TIME
        else 0,
    )
