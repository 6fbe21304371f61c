"""Tells `--debug` why walks end, without a line for every sample."""

from guestprof.decisions import DecisionLog
from guestprof.unwind.code import Code
from guestprof.unwind.walk import Walk, WalkEnd

_FUNCTIONS_PER_REASON = 24


class WalkLog:
    """Logs the first walk that ends in each function for each reason, up to a limit.

    Unwinders that share a log do not repeat one another's lines.
    """

    def __init__(self) -> None:
        self._decisions = DecisionLog(
            __name__,
            most=_FUNCTIONS_PER_REASON * len(WalkEnd),
            most_per_subject=_FUNCTIONS_PER_REASON,
        )
        # Callers test this before `add`, so that a walk costs nothing more when nobody listens.
        self.is_on = self._decisions.is_on

    def add(self, walk: Walk, pc: int, code: Code) -> None:
        """Log the end of a walk that began at `pc`, unless one like it has been logged."""
        function = code.name_at(walk.callers[-1].lookup if walk.callers else pc)
        details = ""
        if walk.lacked is not None:
            details = f" It needed the word at {walk.lacked:#x}."
        elif walk.refused is not None:
            details = f" The address that was refused is {walk.refused:#x}."
        self._decisions.debug(
            "A stack is %s at frame %d, in %s (%#x): %s.%s",
            "whole" if walk.is_whole else "truncated",
            len(walk.callers),
            function or "code with no symbol",
            walk.callers[-1].address if walk.callers else pc,
            (walk.cause or walk.end).value,
            details,
            key=(function, walk.end),
            subject=walk.end,
        )
