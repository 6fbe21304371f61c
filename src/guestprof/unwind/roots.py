"""Judging whether a frame that has no valid caller is the outermost of its stack.

No table says so for a function that was entered on a fresh stack by a jump or by a return from a
trap. The evidence has to set it apart from a frame whose caller was merely not found.
"""

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import PAGE, Function
from guestprof.unwind.calls import CallChecker
from guestprof.unwind.code import Code
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack
from guestprof.unwind.walk import WalkEnd

# So many words above a frame are searched for the return address of a caller's own frame.
_WORDS_ABOVE = 24


class Roots:
    """Finds the reason, if there is one, to take a frame for the outermost."""

    def __init__(self, isa: InstructionSet, code: Code, sites: Sites, calls: CallChecker) -> None:
        self._isa, self._code, self._sites, self._calls = isa, code, sites, calls

    def reason(
        self, site: Site, function: Function, registers: Registers, stack: Stack
    ) -> WalkEnd | None:
        """Return why the stack ends at `site`, whose first rule has led to no caller."""
        rule, isa = site.rules[0], self._isa
        if rule.pc is None or not function.is_called or self._sites.contradiction(site):
            return None
        analysis, is_called = self._sites.analysis(function), self._code.is_called(function.start)
        if analysis.ends_trap or self._sites.way_out_by_trap(site):
            return None
        stack.lacked = None
        saved = stack.evaluate(rule.pc, registers)
        lacked, outer_sp = stack.lacked, stack.evaluate(rule.sp, registers)
        # Zeros are everywhere. One proves nothing in the innermost frame of a function that is
        # known to be called, whose rule may be wrong at this very instruction.
        if self._is_seed(saved) and (site.at.is_return or not is_called):
            return WalkEnd.SEEDED_STACK
        if is_called is not False or outer_sp is None or rule == isa.frame_record_rule:
            return None
        first_sp = outer_sp - isa.entry_rule.sp[1]
        # On x86, the place of the return address is then beyond the stack, and may not be mapped.
        if first_sp % PAGE == 0 and lacked in (None, first_sp):
            return WalkEnd.ENTERED_BY_TRAP if analysis.reads_trap_pc else WalkEnd.TOP_OF_STACK
        if analysis.can_return or lacked is not None:
            return None
        if saved is not None or not self._has_frame_above(outer_sp, stack):
            return WalkEnd.NEVER_RETURNS
        return None

    def _is_seed(self, return_address: int | None) -> bool:
        """Return whether this is what a new thread's stack begins with.

        That is a null, or the function to run when the thread's own has returned.
        """
        if not return_address:
            return return_address == 0
        address = return_address & ~self._isa.mode_bit
        function = self._code.function_at(address)
        return function is not None and function.start == address

    def _has_frame_above(self, sp: int, stack: Stack) -> bool:
        isa = self._isa
        words = (stack.word(sp + n * isa.word_size) for n in range(_WORDS_ABOVE))
        addresses = (next(isa.plain_addresses(word)) for word in words if word)
        return any(self._calls.follows_call(address, isa) for address in addresses)
