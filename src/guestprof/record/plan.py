"""When a recording starts and ends, and of which guest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from guestprof.guest.target import Target


@dataclass(frozen=True, kw_only=True)
class SessionPlan:
    """There is either a `target` to attach to, or a `command` that starts the guest."""

    target: Target = field(default_factory=Target)
    command: Sequence[str] = ()
    # A shell command on the host. The recording lasts as long as it runs.
    while_command: str | None = None
    # Texts on a launched guest's console that start and end the recording.
    start_on: str | None = None
    stop_on: str | None = None
    # A function of a launched guest, or an address, that starts it in place of `start_on`.
    start_at: str | None = None
    # The most seconds to wait for either, from the guest's start.
    start_timeout: float | None = None
    # A line to type into that console once `start_on` has been shown.
    send: str | None = None
    # Whether a launched guest outlives the recording.
    keep_running: bool = False
    # Whether a failure of `command` is the session's failure, and no mere warning.
    check: bool = False
    # Whether a launched guest's console is kept off our own input and output.
    is_quiet: bool = False
    # Whether a launched VMM gets the library that an engine needs in order to sample from within.
    with_library: bool = False
