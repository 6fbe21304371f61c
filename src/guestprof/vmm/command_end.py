"""How a launched command ended, and what to tell the user about that."""

import signal
from contextlib import suppress
from typing import NamedTuple

from guestprof.notices import Notice, info

# A shell reports death by a signal as this plus the signal's number.
_SIGNAL_BASE = 128


class CommandEnd(NamedTuple):
    """The end of the command that was, or that started, a virtual machine monitor (VMM)."""

    # The command, as messages show it.
    name: str
    # As `subprocess` gives it. None if we ended the command, or never saw it end.
    returncode: int | None
    # Whether we ended the VMM, which a wrapper may take for a failure.
    vmm_was_ended: bool = False
    # Why a wrapper was not left to finish, as a clause. Empty if it was.
    cut_short_because: str = ""

    @property
    def status(self) -> int:
        """The exit status as a shell would report it, and 0 if there is none."""
        code = self.returncode or 0
        return code if code >= 0 else _SIGNAL_BASE - code

    def describe(self) -> str:
        """Return a clause such as "`make run` ended with status 2"."""
        if self.returncode is None:
            return f"`{self.name}` ended"
        text = f"`{self.name}` ended with status {self.status}"
        with suppress(ValueError):
            text += f" ({signal.Signals(-self.returncode).name})"
        return text

    def failure_notice(self) -> Notice | None:
        """Return the warning for a status other than 0."""
        if not self.status:
            return None
        when = " after guestprof had ended its guest" if self.vmm_was_ended else ""
        remedy = "If that means failure, this may not be the work that you meant to record."
        return Notice("command-failed", f"{self.describe()}{when}.", remedy)

    def cut_short_notice(self) -> Notice | None:
        """Return the notice for a wrapper that was not left to finish."""
        if not self.cut_short_because:
            return None
        text = (
            f"The command went on after its first guest, and has been ended, since "
            f"{self.cut_short_because}. Only that guest was recorded."
        )
        return info("command-cut-short", text)
