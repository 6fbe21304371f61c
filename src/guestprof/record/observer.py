"""How a caller follows a recording while it runs, and ends it early."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from guestprof.notices import Notice, Notify, ignore
from guestprof.profile.model import Circumstances

# The code of the notice that says why a better engine was passed over.
ENGINE_NOT_USED = "engine-not-used"


class Controls(Protocol):
    """What can be done to a running session. Both are safe in a signal handler."""

    def interrupt(self) -> None:
        """End early, and keep what has been recorded."""

    def resume(self) -> None:
        """Give the terminal back to the guest's console after Ctrl-Z and `fg`."""


class Beginning(NamedTuple):
    """The guest has been reached, and recording is about to begin."""

    circumstances: Circumstances
    # How it will be recorded.
    introduction: Sequence[Notice]
    # Whether a launched guest's console has taken over the terminal, and with it Ctrl-C.
    console_has_terminal: bool = False
    ctrl_c_goes_to_guest: bool = False


class Progress(NamedTuple):
    """How far a recording has come."""

    # Samples, or for a trace, events.
    collected: int
    seconds: float
    guest_is_paused: bool = False


class Observer:
    """Hears how a recording goes. This one passes notices on to `notify`, and ignores the rest."""

    def __init__(self, notify: Notify = ignore) -> None:
        self.notify = notify

    def controlling(self, controls: Controls) -> AbstractContextManager[object]:
        """Return a context that lasts as long as the session, in which `controls` may be used."""
        return nullcontext()

    def indexed(self, done: int, total: int) -> None:
        """Hear that another new file of the sysroot has been indexed, or at last that all have."""

    def began(self, beginning: Beginning) -> None:
        """Hear that the guest has been reached."""

    def progress(self, progress: Progress) -> None:
        """Hear how far the recording has come. This is called many times a second."""

    def doubts(self, notices: Sequence[Notice]) -> None:
        """Hear the warnings and notes that the recording would get if it ended now."""
