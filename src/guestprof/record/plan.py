"""When a recording starts and ends, and of which guest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from guestprof.guest.target import Target
from guestprof.vmm.additions import NO_ADDITIONS, Additions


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
    # Likewise, one that ends it.
    stop_at: str | None = None
    # The most seconds to wait for the start, from the guest's start.
    start_timeout: float | None = None
    # The most seconds that a launched command may take. With a limit nobody is watching, so errors
    # quote the console.
    time_limit: float | None = None
    # A line to type into that console once `start_on` has been shown.
    send: str | None = None
    # Whether a launched guest outlives the recording.
    keep_running: bool = False
    # Whether a failure of `command` is the session's failure, and no mere warning.
    check: bool = False
    # Whether a launched guest's console is kept off our own input and output.
    is_quiet: bool = False
    additions: Additions = NO_ADDITIONS

    @property
    def starts_with_guest(self) -> bool:
        """Whether the recording begins at the moment at which guestprof lets the guest run."""
        return bool(self.command) and not (self.start_on or self.while_command)
