"""Noting the calls by which threads may have been started, so that threads can be named."""

from collections.abc import Callable, Sequence

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import CodeAddress
from guestprof.profile.model import MOST_LAUNCHERS
from guestprof.profile.sink import Sink
from guestprof.unwind.calls import CallChecker
from guestprof.unwind.code import Code


class Launchers:
    """Tells a sink which of the outermost frames of stacks call through a pointer."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._judged: set[int] = set()

    def note(
        self,
        callers: Sequence[CodeAddress],
        locations: Sequence[int],
        isa: InstructionSet,
        code: Callable[[], Code],
    ) -> None:
        """Look at a whole stack. `callers` and their `locations` both end with its outermost."""
        outermost = locations[-MOST_LAUNCHERS:]
        if self._judged.issuperset(outermost):
            return
        self._judged.update(outermost)
        calls = CallChecker(isa, code())
        for at, location in zip(reversed(callers), reversed(outermost), strict=False):
            if at.is_return and calls.is_indirect(at.address):
                self._sink.note_indirect_call(location)
