"""The work that a session times: sampling a guest, or collecting its spans."""

from collections.abc import Sequence
from typing import Protocol

from guestprof.capture.source import Ended, Reason
from guestprof.guest.target import Target
from guestprof.notices import Notice
from guestprof.profile.model import Circumstances


class Job(Protocol):
    """Collects something from a guest between a start and an end that a `Session` decides.

    The session calls `attach`, then `pump` until `ended` is set, then `let_go`, `complete` and
    `close`. Once it has called `attach`, it may call `start` and `finish` from any thread.
    """

    circumstances: Circumstances
    ended: Ended | None

    @property
    def count(self) -> int:
        """How many samples or events have been collected."""

    @property
    def introduction(self) -> list[Notice] | None:
        """How the guest will be recorded. This is None until the guest has been reached."""

    def attach(self, target: Target) -> None:
        """Begin to reach the guest."""

    def start(self) -> None:
        """Begin to collect."""

    def finish(self, reason: Reason) -> None:
        """Stop collecting. `ended` is set once all that was collected has been dealt with."""

    def pump(self, timeout: float = ...) -> None:
        """Do the next piece of work, or wait up to `timeout` seconds for some."""

    def let_go(self) -> None:
        """Leave the guest as it was found. It may be called again."""

    def complete(self, notices: Sequence[Notice] = ...) -> None:
        """Store the last of what was collected, with how it ended and with these notices."""

    def close(self) -> None:
        """Give back everything, whether or not the job was completed."""
