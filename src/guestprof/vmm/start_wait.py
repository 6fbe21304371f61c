"""Keeping the user informed while a launched guest has yet to reach where recording starts."""

import time
from collections.abc import Callable

from guestprof.errors import GuestprofError
from guestprof.notices import Notify, info

_NOTICE_AFTER_S = 10.0


class StartWait:
    """A wait that begins now, gets a notice once it is long, and is given up after `timeout`.

    Messages are made of a `subject` such as "The console", what it has to have `done` such as
    "shown 'login:'", and the sentences of `explain`.
    """

    def __init__(
        self,
        subject: str,
        done: str,
        explain: Callable[[], str],
        timeout: float | None,
        notify: Notify,
    ) -> None:
        self._subject, self._done, self._explain = subject, done, explain
        self._timeout, self._notify = timeout or float("inf"), notify
        self._began = time.monotonic()
        self._notice_after = min(_NOTICE_AFTER_S, self._timeout / 2)
        self._has_told = False

    def check(self) -> None:
        """Give the notice if it is due, and raise if the time is up. Call it often."""
        waited = time.monotonic() - self._began
        if waited >= self._notice_after and not self._has_told:
            self._has_told = True
            advice = " --start-timeout bounds the wait." if self._timeout == float("inf") else ""
            text = f"{self._subject} has not {self._done} after {self._notice_after:g} s."
            self._notify(info("start-overdue", text, self._explain() + advice))
        if waited >= self._timeout:
            cause = f"{self._subject} had not {self._done} after {self._timeout:g} s"
            raise GuestprofError(f"{cause}, which is --start-timeout.", self._explain())
