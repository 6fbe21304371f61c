"""Tells `--debug` why walks end, without a line for every sample."""

import logging

from guestprof.unwind.code import Code
from guestprof.unwind.walk import Walk, WalkEnd

_logger = logging.getLogger(__name__)

_MOST_LINES = 500


class WalkLog:
    """Logs the first walk that ends in each function for each reason.

    Unwinders that share a log do not repeat one another's lines.
    """

    def __init__(self) -> None:
        # Callers test this before `add`, so that a walk costs nothing more when nobody listens.
        self.is_enabled = _logger.isEnabledFor(logging.DEBUG)
        self._logged: set[tuple[str | None, WalkEnd]] = set()

    def add(self, walk: Walk, pc: int, code: Code) -> None:
        """Log the end of a walk that began at `pc`, unless one like it has been logged."""
        last = walk.callers[-1].lookup if walk.callers else pc
        function = code.name_at(last)
        if (function, walk.end) in self._logged:
            return
        self._logged.add((function, walk.end))
        details = ""
        if walk.lacked is not None:
            details = f" It needed the word at {walk.lacked:#x}."
        elif walk.refused is not None:
            details = f" The address that it refused is {walk.refused:#x}."
        _logger.debug(
            "A stack is %s at %s (%#x), frame %d: %s.%s",
            "whole" if walk.is_whole else "truncated",
            function or "code with no symbol",
            walk.callers[-1].address if walk.callers else pc,
            len(walk.callers),
            walk.end.value,
            details,
        )
        if len(self._logged) == _MOST_LINES:
            _logger.debug("Stacks have ended in %d ways. No more are logged.", _MOST_LINES)
            self.is_enabled = False
