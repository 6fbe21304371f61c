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
# Boot code takes fewer bytes than this of its stack, for alignment and arguments.
_BOOT_FRAME = 32


class Roots:
    """Finds the reason, if there is one, to take a frame for the outermost."""

    def __init__(self, isa: InstructionSet, code: Code, sites: Sites, calls: CallChecker) -> None:
        self._isa, self._code, self._sites, self._calls = isa, code, sites, calls

    def reason(
        self,
        site: Site,
        function: Function,
        registers: Registers,
        stack: Stack,
        *,
        is_innermost: bool,
    ) -> WalkEnd | None:
        """Return why the stack ends at `site`, whose first rule has led to no caller."""
        rule, isa = site.rules[0], self._isa
        if not function.is_called:
            is_root = self._has_set_up_stack(site, function, registers[isa.sp])
            return WalkEnd.NEVER_CALLED if is_root else None
        if rule.pc is None or self._sites.contradiction(site):
            return None
        analysis, is_called = self._sites.analysis(function), self._code.is_called(function.start)
        if analysis.ends_trap or self._sites.way_out_by_trap(site):
            return None
        stack.lacked = None
        saved = stack.evaluate(rule.pc, registers)
        lacked, outer_sp = stack.lacked, stack.evaluate(rule.sp, registers)
        # Zeros are everywhere. One proves nothing in the innermost frame of a function that is
        # known to be called, whose rule may be wrong at this very instruction.
        if self._is_seed(saved) and not (is_innermost and is_called):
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

    def _has_set_up_stack(self, site: Site, label: Function, sp: int | None) -> bool:
        """Return whether assembly that cannot be followed has made its call at a stack's top.

        Boot code changes the CPU's mode midway, so no one decoder gets through it. The address
        that it has loaded into the stack pointer is still among its bytes.
        """
        if sp is None or self._code.is_called(label.start) is not False:
            return False
        analysis, at = self._sites.analysis(label), site.at.address
        if not site.at.is_return or at in analysis.at_return or analysis.ends_trap:
            return False
        if any(rule != self._isa.frame_record_rule for rule in site.rules):
            return False
        start = max(label.start, at - PAGE)
        body = self._code.read(start, at - start)
        tops = range(sp, min(sp + _BOOT_FRAME, 1 << 32), 4)
        return any(top.to_bytes(4, "little") in body for top in tops)

    def _is_seed(self, return_address: int | None) -> bool:
        """Return whether this is what a new thread's stack begins with.

        That is a null, what a reset leaves, or the function to run after the thread's own.
        """
        if not return_address or return_address == self._isa.link_at_reset:
            return return_address is not None
        address = return_address & ~self._isa.mode_bit
        function = self._code.function_at(address)
        return function is not None and function.start == address

    def _has_frame_above(self, sp: int, stack: Stack) -> bool:
        isa = self._isa
        words = (stack.word(sp + n * isa.word_size) for n in range(_WORDS_ABOVE))
        addresses = (next(isa.plain_addresses(word)) for word in words if word)
        return any(self._calls.follows_call(address, isa) for address in addresses)
