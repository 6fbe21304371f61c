"""Giving Python programs the warnings and notes that the command line prints."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from guestprof.notices import Level, Notice, Notify

# The frames above `warnings.warn` are this generator's, contextlib's and the public function's.
_CALLER = 4


class GuestprofWarning(UserWarning):
    """A warning or note that the command line would print. `notice` has its code and its parts."""

    def __init__(self, notice: Notice) -> None:
        super().__init__(notice)
        self.notice = notice


@contextmanager
def python_warnings() -> Iterator[Notify]:
    """Collect notices, and at the end of the block issue each as a Python warning.

    Use it directly in a public function, so that the warnings point at that function's caller.
    They wait for the end because a filter may turn them into exceptions, which must not cut a
    recording short. Notices about progress are dropped.
    """
    heard: list[Notice] = []
    try:
        yield heard.append
    finally:
        for notice in dict.fromkeys(heard):
            if notice.level is not Level.INFO:
                warnings.warn(GuestprofWarning(notice), stacklevel=_CALLER)
