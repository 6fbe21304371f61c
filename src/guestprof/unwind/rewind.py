"""Working out the callers of a sample from a stack that was copied a moment later.

Engine `inside` reads the PC at the tick, and copies the stack at the end of that translated block.
The registers are then exact, so that walk has nothing to guess. But the block may have ended in a
call, a return or a trap:

    The block of f ended in     The later stack         The callers of f
    a jump within f             f, g, main              g, main
    a call of h                 h, f, g, main           g, main
    a tail call of h            h, g, main              g, main
    a return                    g, main                 g, main
    a return, then a trap       handler, g, main        g, main

Where blocks are very short, a few may run before the vCPU sees that it is to stop. Then only what
holds for any number of blocks is used: that f is still on the stack, or that the vCPU is just
after a call that is known to lead to f.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import CodeAddress, Flow, Function, Instruction
from guestprof.unwind.block import LONGEST_BLOCK
from guestprof.unwind.calls import CallChecker, Fit
from guestprof.unwind.code import Code
from guestprof.unwind.walk import Walk

# So many of the later callers are searched for the sampled function.
_MOST_NEW_FRAMES = 4
_MOST_REMEMBERED = 1 << 16


class _Join(NamedTuple):
    """How the sampled function's callers follow from the later frames, of which the PC is first."""

    # The number of frames to leave out.
    skipped: int
    # A frame to put before the rest.
    added: CodeAddress | None = None


class Rewinder:
    """Rewinds walks to blocks of one instruction set. Make a new one when the code changes."""

    def __init__(self, isa: InstructionSet, code: Code) -> None:
        self._isa, self._code = isa, code
        # One block is met with many later stacks, and decoding it is the slowest part of a join.
        self._last_of_block = lru_cache(_MOST_REMEMBERED)(self._decode_to_end_of_block)
        self._fit = lru_cache(_MOST_REMEMBERED)(partial(CallChecker(isa, code).fit, caller=isa))
        self._joins: dict[tuple[object, ...], _Join | None] = {}
        # Each indirect call, by its return address, with the functions that have returned there.
        self._seen_returns: set[tuple[int, Function | None]] = set()

    def rewind(self, pc: int, later: CodeAddress, walk: Walk, *, is_next: bool) -> Walk | None:
        """Return the walk from the block at `pc`, given the walk from where the vCPU was later.

        `is_next` says that no other block has run in between. The result is None if the later stack
        does not show the block's callers.
        """
        frames = later, *walk.callers[:_MOST_NEW_FRAMES]
        key = pc, is_next, *frames
        if key not in self._joins:
            if len(self._joins) > _MOST_REMEMBERED:
                self._joins.clear()
                self._seen_returns.clear()
            self._joins[key] = self._join(pc, frames, is_next=is_next)
        if (join := self._joins[key]) is None:
            return None
        if join.added:
            return walk._replace(callers=[join.added, *walk.callers[join.skipped - 1 :]])
        return walk._replace(callers=walk.callers[join.skipped - 1 :])

    def _join(self, pc: int, frames: Sequence[CodeAddress], *, is_next: bool) -> _Join | None:
        function, last = self._code.function_at(pc), self._last_of_block(pc)
        if last is None:
            return None
        for number, frame in enumerate(frames):
            is_in_function = function and self._code.function_at(frame.lookup) == function
            if not frame.is_return:
                # The vCPU is here, or was when a trap came. The block may have led straight to it.
                caller = frames[number + 1] if number + 1 < len(frames) else None
                if _has_called(last, frame, caller):
                    return _Join(number + 2)
                if last.flow is Flow.RETURN and self._has_returned(function, frame, is_next):
                    return _Join(number + 1, CodeAddress(frame.address, is_return=True))
                if is_next and last.flow is Flow.TRAP_RETURN and not is_in_function:
                    return _Join(number + 1, frame)
                if _has_jumped(last, frame) and self._may_call(caller, function):
                    return _Join(number + 1)
            if is_in_function:
                return _Join(number + 1)
        first = frames[0]
        if not first.is_return and self._fit(first.address, function) >= Fit.TAIL_CALL:
            return _Join(1, CodeAddress(first.address, is_return=True))
        is_indirect_jump = last.flow is Flow.JUMP and last.target is None
        if is_next and is_indirect_jump and len(frames) > 1 and self._may_call(frames[1], function):
            return _Join(1)
        return None

    def _decode_to_end_of_block(self, pc: int) -> Instruction | None:
        last = None
        for last in self._isa.decode(self._code.read(pc, LONGEST_BLOCK), pc):
            if last.flow is not Flow.NEXT:
                break
        return last

    def _may_call(self, caller: CodeAddress | None, function: Function | None) -> bool:
        return caller is not None and bool(self._fit(caller.address, function))

    def _has_returned(self, function: Function | None, to: CodeAddress, is_next: bool) -> bool:
        """Return whether a function that was about to return has returned to the given PC.

        After an indirect call, that PC may also be one that a second return has led to.
        """
        fit = self._fit(to.address, function)
        if fit is not Fit.POSSIBLE:
            return bool(fit)
        if is_next and (to.address, function) not in self._seen_returns:
            self._seen_returns.add((to.address, function))
            self._joins.clear()
        return (to.address, function) in self._seen_returns


def _has_called(last: Instruction, callee: CodeAddress, caller: CodeAddress | None) -> bool:
    is_its_call = last.flow is Flow.CALL and caller == CodeAddress(last.end, is_return=True)
    return is_its_call and last.target in (None, callee.address)


def _has_jumped(last: Instruction, to: CodeAddress) -> bool:
    return last.flow in (Flow.JUMP, Flow.BRANCH) and to.address in (last.target, last.end)
