"""Whether a return address fits: a call must precede it, and that call must lead to the frame."""

from collections import deque
from enum import IntEnum
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import Action, Flow, Function, Instruction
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


def _runs_into(function: Function, other: Function) -> bool:
    return function.start < other.start and function.end == other.end


def _start_of_trailing_data(body: list[Instruction], function: Function) -> int | None:
    """Return where the constants at a function's end begin, if it has any.

    Arm's compilers put constants there. Read as instructions, they would run on into the next
    function, and so make almost any call seem to lead to almost any function.
    """
    if not function.is_called or function.end - function.start > LARGEST_FUNCTION:
        return None
    furthest = function.start
    for each in body:
        if each.flow in (Flow.JUMP, Flow.BRANCH, Flow.CALL):
            if each.target is None and each.flow is not Flow.CALL:
                return None  # A table of cases may lead to what follows.
            if each.target is not None and each.target < function.end:
                furthest = max(furthest, each.target)
        if each.flow in (Flow.JUMP, Flow.RETURN) and furthest < each.end:
            return each.end
    return None


class CallChecker:
    """Judges return addresses by the call before them, and remembers each function's jumps."""

    def __init__(self, isa: InstructionSet, code: Code) -> None:
        self._isa, self._code = isa, code
        self._exits: dict[Function, _Exits] = {}

    def fit(self, return_address: int, callee: Function | None, caller: InstructionSet) -> Fit:
        """Return how well the call before `return_address` leads to `callee`.

        `callee` is None for code without symbols. `caller` is the instruction set of the call.
        """
        targets = self._calls_before(return_address, caller)
        for target in targets:
            if target is not None and self._code.is_code(target):
                return self._leads(target, callee)
        # A direct call into code that we have not seen yet can only lead to more of the same.
        return Fit.POSSIBLE if None in targets or (targets and callee is None) else Fit.NONE

    def follows_call(self, address: int, isa: InstructionSet) -> bool:
        """Return whether an address could be the return address of any call."""
        return bool(self._calls_before(address, isa))

    def is_indirect(self, return_address: int) -> bool:
        """Return whether the call before a return address goes through a pointer."""
        targets = self._calls_before(return_address, self._isa)
        return None in targets and not any(map(self._code.is_code, filter(None, targets)))

    def _calls_before(self, address: int, isa: InstructionSet) -> list[int | None]:
        if not self._code.is_code(address - 1):
            return []
        size = isa.longest_call
        # The call may be the first thing on a page that has no page before it.
        aligned = (address - 1) & -size
        before = self._code.read(address - size, size) or self._code.read(
            aligned, address - aligned
        )
        return isa.calls_ending_at(before, address)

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
                # A routine with several entries has a symbol for each, and they end together.
                if callee and (callee in exits.functions or _runs_into(function, callee)):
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
        flows, switches_stack, isa = set(), False, self._isa
        body = list(isa.decode(self._code.read(start, min(end - start, LARGEST_FUNCTION)), start))
        if isa.has_data_in_code and (data := _start_of_trailing_data(body, function)):
            body, end = [each for each in body if each.address < data], data
        for last in body:
            flows.add(last.flow)
            switches_stack |= any(
                each.register == isa.sp
                and each.action is not Action.STORE
                and each.base not in (isa.sp, isa.fp)
                for each in last.effects
            )
            if last.flow is Flow.CALL:
                anywhere |= retpoline_target(last, function) is not None
            elif last.flow in (Flow.JUMP, Flow.BRANCH):
                if last.target is None:
                    anywhere = True
                elif not start <= last.target < end:
                    targets.add(last.target)
        if switches_stack and flows.isdisjoint((Flow.CALL, Flow.RETURN)):
            anywhere = False  # What it jumps to starts a new stack, and will never come back.
        if last is None or last.end < end:
            anywhere = True  # Not all of it could be decoded.
        elif last.flow in (Flow.NEXT, Flow.BRANCH) or (
            last.flow is Flow.CALL and not function.is_called
        ):
            targets.add(end)
        return _Exits(frozenset(map(self._code.function_at, targets)), anywhere)
