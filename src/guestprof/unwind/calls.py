"""Whether a return address fits: a call must precede it, and that call must lead to the frame."""

from collections import deque
from enum import IntEnum
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import Flow, Function
from guestprof.unwind.code import Code
from guestprof.unwind.prologue import LARGEST_FUNCTION, retpoline_target

# A system call dispatcher may jump to any of hundreds of functions.
_MOST_TAIL_CALLS = 2000


class Fit(IntEnum):
    """How well a step between two frames is vouched for."""

    NONE = 0
    # An indirect call or jump, which could lead anywhere.
    POSSIBLE = 1
    # A trap frame with a valid PC and privilege.
    TRAP = 2
    # A direct call of a function that can reach the callee by direct jumps.
    TAIL_CALL = 3
    # A direct call of the callee itself.
    DIRECT = 4


class _Exits(NamedTuple):
    """Where a function can go without a call."""

    functions: frozenset[Function | None]
    anywhere: bool


class CallChecker:
    """Judges return addresses by the call before them, and remembers each function's jumps."""

    def __init__(self, isa: InstructionSet, code: Code) -> None:
        self._isa, self._code = isa, code
        self._exits: dict[Function, _Exits] = {}

    def fit(self, return_address: int, callee: Function | None, caller: InstructionSet) -> Fit:
        """Return how well the call before `return_address` leads to `callee`.

        `callee` is None for code without symbols. `caller` is the instruction set of the call.
        """
        if not self._code.is_code(return_address - 1):
            return Fit.NONE
        size = caller.longest_call
        # The call may be the first thing on a page that has no page before it.
        starts = return_address - size, (return_address - 1) & -size
        before = self._code.read(starts[0], size) or self._code.read(
            starts[1], return_address - starts[1]
        )
        targets = caller.calls_ending_at(before, return_address)
        for target in targets:
            if target is not None and self._code.is_code(target):
                return self._leads(target, callee)
        # A direct call into code that we have not seen yet can only lead to more of the same.
        return Fit.POSSIBLE if None in targets or (targets and callee is None) else Fit.NONE

    def _leads(self, target: int, callee: Function | None) -> Fit:
        """Return how well a call of `target` leads to `callee`, through any tail calls."""
        fit, reached, waiting = Fit.NONE, set[Function](), deque([self._code.function_at(target)])
        if callee and waiting[0] == callee:
            return Fit.DIRECT
        while waiting and len(reached) < _MOST_TAIL_CALLS:
            function = waiting.popleft()
            if function is None:
                fit = Fit.POSSIBLE
            elif function not in reached:
                reached.add(function)
                exits = self._exits_of(function)
                if callee and callee in exits.functions:
                    return Fit.TAIL_CALL
                waiting += exits.functions
                fit = Fit.POSSIBLE if exits.anywhere else fit
        return fit

    def _exits_of(self, function: Function) -> _Exits:
        if function not in self._exits:
            self._exits[function] = self._sweep(function)
        return self._exits[function]

    def _sweep(self, function: Function) -> _Exits:
        start, end, _ = function
        targets, anywhere, last = set(), False, None
        for last in self._isa.decode(
            self._code.read(start, min(end - start, LARGEST_FUNCTION)), start
        ):
            if last.flow is Flow.CALL:
                anywhere |= retpoline_target(last, function) is not None
            elif last.flow in (Flow.JUMP, Flow.BRANCH):
                if last.target is None:
                    anywhere = True
                elif not start <= last.target < end:
                    targets.add(last.target)
        if last is None or last.end < end:
            anywhere = True  # Not all of it could be decoded.
        elif last.flow in (Flow.NEXT, Flow.BRANCH) or (
            last.flow is Flow.CALL and not function.is_called
        ):
            targets.add(end)
        return _Exits(frozenset(map(self._code.function_at, targets)), anywhere)
