"""Going through a trap whose stub keeps the interrupted registers in a structure, off its stack.

The stub's way out shows where it will load them from. That may be another thread's structure by
now, so the PC that it holds has to be the one which the trap left in the CPU.
"""

from collections.abc import Sequence
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import TRAP_PC, TRAP_STATUS
from guestprof.machine import (
    CONSTANT,
    OUTERMOST,
    CodeAddress,
    Expression,
    Privilege,
    Rule,
    reads_memory,
)
from guestprof.unwind.code import Code
from guestprof.unwind.prologue import PrologueAnalyzer
from guestprof.unwind.recovery import Frame, Recovery
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack

# A handler adds up to so much to the PC, to return past the instruction that trapped.
_LONGEST_INSTRUCTION = 4


class Context(NamedTuple):
    """What was found of the kernel code that a stub has interrupted."""

    # The step to it, in constants. None if it was not found.
    rule: Rule | None = None
    # The address of a word that was not copied, and whether that is the same for every thread.
    lacked: int | None = None
    is_fixed: bool = False


class SavedContexts:
    """Finds saved registers on a CPU whose samples have the PC and the status of the last trap."""

    def __init__(self, isa: InstructionSet, code: Code, sites: Sites) -> None:
        self._isa, self._code, self._sites = isa, code, sites
        variant = isa.following_every_load()
        self._analyzer = variant and PrologueAnalyzer(variant, code)
        self._rules: dict[CodeAddress, Rule | None] = {}

    def at(
        self, site: Site, frames: Sequence[Frame], first: Registers, here: Registers, stack: Stack
    ) -> Context | None:
        """Return None unless `site` is a call by such a stub, which has interrupted kernel code.

        `frames` are those within it. `first` has the sampled registers, and `here` the stub's.
        """
        rule = self._way_out(site)
        if not (rule or self._is_stub_on_own_stack(site)):
            return None
        if any(not each.site.at.is_return for each in frames[1:]):
            return None  # The CPU's registers are those of a later trap.
        trap_pc, status = first.get(TRAP_PC), first.get(TRAP_STATUS)
        if trap_pc is None or status is None:
            return None
        if self._isa.interrupted_privilege(status) is Privilege.USER:
            return None
        if not (rule and rule.pc):
            return Context()
        fixed = {n: first.get(n) for n in (TRAP_PC, *self._isa.fixed_registers)}
        registers, recovery = here | fixed, Recovery(frames, first, stack, self._isa.sp)
        for base in {rule.pc[0], rule.sp[0]}.intersection(self._isa.preserved):
            registers[base] = recovery.register(base)
        stack.lacked, values = None, list[int | None]()
        for each in rule.pc, rule.sp, *(value for _, value in rule.saved):
            values.append(stack.evaluate(each, registers) if each else None)
            if each and stack.lacked is not None:
                is_fixed = each[0] == CONSTANT or each[0] in fixed
                is_first_load = stack.lacked == stack.evaluate(each[:2], registers)
                return Context(lacked=stack.lacked, is_fixed=is_fixed and is_first_load)
        pc, sp, *others = values
        if not (pc and sp and 0 <= pc - trap_pc <= _LONGEST_INSTRUCTION and self._code.is_code(pc)):
            return Context()
        saved = tuple(
            (number, None if value is None else (CONSTANT, value))
            for (number, _), value in zip(rule.saved, others, strict=True)
        )
        return Context(Rule((CONSTANT, pc), (CONSTANT, sp), saved, interrupted=True))

    def _way_out(self, site: Site) -> Rule | None:
        """Return the rule of a return from a trap that loads sp from outside the present frame."""
        if not (self._analyzer and site.at.is_return and site.function):
            return None
        if site.at not in self._rules:
            rule = None
            if not self._code.is_entry_point(site.at.lookup):
                rule = self._analyzer.rule_from_exit(site.at, site.function)
            is_elsewhere = rule and rule.interrupted and self._is_off_stack(rule.sp)
            self._rules[site.at] = rule if is_elsewhere else None
        return self._rules[site.at]

    def _is_off_stack(self, value: Expression) -> bool:
        """Return whether a value is loaded from anywhere but the present frame."""
        is_from_frame = value[0] == self._isa.sp
        return reads_memory(value[:-1] if is_from_frame else value)

    def _is_stub_on_own_stack(self, site: Site) -> bool:
        """Return whether a site would pass for boot code, since it has set the stack pointer."""
        if not (self._analyzer and site.function and site.rules == [OUTERMOST]):
            return False
        analysis = self._sites.analysis(site.function)
        is_stub = analysis.reads_trap_pc or analysis.ends_trap
        return is_stub and not self._code.is_entry_point(site.at.lookup)
