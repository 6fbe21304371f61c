"""The walk from a vCPU's registers to the outermost frame.

No step is taken on trust. A return address counts only if a call precedes it that can lead to the
frame below, and a walk that cannot go on says so in place of guessing.
"""

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import OUTERMOST, CodeAddress, CpuState, Function, Privilege, Rule
from guestprof.unwind.block import Span, spans_of_block
from guestprof.unwind.calls import CallChecker, Fit
from guestprof.unwind.code import Code
from guestprof.unwind.prologue import LARGEST_FUNCTION, Analyst
from guestprof.unwind.stack import Registers, Stack

DEEPEST = 1024
_MOST_REMEMBERED = 1 << 17


class Entry(NamedTuple):
    """Where user mode was when it entered the kernel."""

    pc: int
    registers: Registers
    # The address at which its stack pointer was saved, if that is known.
    saved_sp: int | None


class Walk(NamedTuple):
    # Innermost first, without the sampled PC itself.
    callers: list[CodeAddress]
    is_whole: bool
    # Whether the end is one that a table or the code declares, and not just a null.
    is_declared: bool = False
    first_fit: Fit = Fit.NONE
    # Of a walk that stopped short: the return address that it refused, or the address that it could
    # not read.
    refused: int | None = None
    lacked: int | None = None
    # The stack pointer of the outermost frame that was reached.
    sp: int | None = None
    entry: Entry | None = None


@dataclass
class _Site:
    """What is known about one address. Worked out once."""

    at: CodeAddress
    function: Function | None
    rules: list[Rule]
    # Rules from the instructions, kept back for when a table turns out wrong.
    fallback: list[Rule] | None
    # By saved return address: how it fits, and the address without any signature.
    fits: dict[int, tuple[Fit, int]] = field(default_factory=dict)


class _Step(NamedTuple):
    fit: Fit
    rule: Rule
    pc: int
    sp: int
    from_user: bool = False
    # Takes over, where the caller is in another instruction set.
    onward: "Unwinder | None" = None


class Unwinder:
    def __init__(self, isa: InstructionSet, code: Code) -> None:
        self._isa, self._code = isa, code
        self._analyst = Analyst(isa, code)
        self._calls = CallChecker(isa, code)
        self._sites: dict[CodeAddress, _Site] = {}
        self._blocks: dict[int, list[Span]] = {}
        self._handlers: dict[Function, bool] = {}
        self._kinds = {isa: self}

    def walk(self, state: CpuState, exact: bool, stack: Stack) -> Walk:
        """With `exact` false, the vCPU may be anywhere in the block that starts at its PC."""
        if len(self._sites) > _MOST_REMEMBERED:
            self._sites, self._blocks = {}, {}
        registers: Registers = dict(enumerate(state.registers))
        if state.halted:
            # The PC is already past the instruction that halts, which may be its function's last.
            site = self._site(CodeAddress(state.pc - 1, False))
            if site.function != self._code.function_at(state.pc):
                return self._walk_from(site, registers, stack, True)
        elif not exact:
            if state.pc not in self._blocks:
                self._blocks[state.pc] = spans_of_block(self._isa, self._code, state.pc)
            if len(spans := self._blocks[state.pc]) > 1:
                return self._walk_from_block(spans, state.sp, registers, stack)
        return self._walk_from(self._site(CodeAddress(state.pc, False)), registers, stack, True)

    def walk_on(self, entry: Entry, stack: Stack) -> Walk:
        """From the point where a walk through the kernel reached user mode."""
        return self._walk_from(
            self._site(CodeAddress(entry.pc, False)), entry.registers, stack, True
        )

    def _walk_from_block(
        self, spans: list[Span], sp: int, registers: Registers, stack: Stack
    ) -> Walk:
        """Try each span, those with the best clues first."""
        ranked = sorted(
            ((self._evidence(span, registers, stack), span) for span in spans),
            key=lambda each: each[0],
            reverse=True,
        )
        best: list[Walk] = []
        for evidence, group in groupby(ranked, key=lambda each: each[0]):
            if evidence[0] < 0 and best and best[0].callers:
                break
            tried, walks = [], []
            for _, span in group:
                site = self._site(CodeAddress(span.address, False))
                if (site.rules, span.sp_shift) not in tried:
                    tried.append((site.rules, span.sp_shift))
                    start = registers | {self._isa.sp: sp - span.sp_shift}
                    walks.append(self._walk_from(site, start, stack, False))
            top = max(map(_merit, walks))
            if not best or top[:2] > _merit(best[0])[:2]:
                best = [walk for walk in walks if _merit(walk) == top]
            if top[:2] == (True, True):
                break
        return _agreed(best)

    def _evidence(self, span: Span, registers: Registers, stack: Stack) -> tuple[int, bool]:
        for one, other in span.clues:
            if stack.evaluate(one, registers) != stack.evaluate(other, registers):
                return -1, not span.is_fleeting
        if span.is_leaving and self._has_returned_here(span, registers, stack):
            return 0, False
        return len(span.clues), not span.is_fleeting

    def _has_returned_here(self, span: Span, registers: Registers, stack: Stack) -> bool:
        """A callee that has returned leaves below sp just what this function's return would."""
        before = registers | {self._isa.sp: (registers[self._isa.sp] or 0) - span.sp_shift}
        site = self._site(CodeAddress(span.address, False))
        popped = stack.evaluate(site.rules[0].pc, before) if site.rules[0].pc else None
        return (
            popped is not None and self._code.function_at(self._plain(popped) - 1) == site.function
        )

    def _walk_from(self, site: _Site, registers: Registers, stack: Stack, is_sure: bool) -> Walk:
        """`is_sure` says that the registers belong to `site`, and are not one guess of several."""
        callers: list[CodeAddress] = []
        first_fit, sp_register, seen, walker = Fit.NONE, self._isa.sp, set(), self
        while len(callers) < DEEPEST:
            stack.lacked = None
            step = walker._best_step(site, site.rules, registers, stack)
            if step is None:
                step = walker._second_opinion(site, registers, stack) if is_sure else None
            if step is None:
                walk = walker._end(site, callers, first_fit, registers, stack)
                return walk._replace(sp=registers[sp_register])
            fit, rule, pc, sp, from_user, onward = step
            walker = onward or walker
            first_fit = first_fit or fit
            if (pc, sp) in seen:
                break
            seen.add((pc, sp))
            earlier = registers
            registers = {n: earlier.get(n) for n in self._isa.frame_bases}
            for register, value in rule.saved:
                registers[register] = stack.evaluate(value, earlier) if value else None
            if from_user:
                saved_sp = self._isa.saved_user_sp(rule)
                at = stack.evaluate(saved_sp, earlier) if saved_sp else None
                registers[sp_register] = None if at is None else stack.word(at)
                return Walk(callers, True, True, first_fit, entry=Entry(pc, registers, at))
            registers[sp_register] = sp
            if self._isa.link is not None and not rule.interrupted:
                registers[self._isa.link] = None
            callers.append(CodeAddress(pc, not rule.interrupted))
            site, is_sure = walker._site(callers[-1]), True
        return Walk(callers, False, first_fit=first_fit)

    def _best_step(
        self, site: _Site, rules: list[Rule], registers: Registers, stack: Stack
    ) -> _Step | None:
        best = None
        for rule in rules:
            if rule.pc is None:
                break
            pc, sp = stack.evaluate(rule.pc, registers), stack.evaluate(rule.sp, registers)
            if pc is None or sp is None:
                continue
            if rule.interrupted:
                step = self._through_trap(rule, pc, sp, registers, stack)
            else:
                fit, plain = site.fits.get(pc) or self._fit(site, pc)
                step = _Step(fit, rule, plain, sp)
                if not fit and (trap := self._isa.exception_frame(pc, sp, stack.word)):
                    trap = trap._replace(saved=rule.saved + trap.saved)
                    step = self._best_step(site, [trap], registers, stack) or step
                elif not fit and (kind := self._isa.other_kind(pc)):
                    onward = self._of_kind(kind)
                    fit = self._calls.fit(plain := onward._plain(pc), site.function, kind)
                    step = _Step(fit, rule, plain, sp, onward=onward)
            if step.fit is Fit.DIRECT:
                return step
            if step.fit > (best.fit if best else Fit.NONE):
                best = step
        return best

    def _of_kind(self, isa: InstructionSet) -> "Unwinder":
        if isa not in self._kinds:
            self._kinds[isa] = Unwinder(isa, self._code)
            self._kinds[isa]._kinds = self._kinds
        return self._kinds[isa]

    def _fit(self, site: _Site, saved: int) -> tuple[Fit, int]:
        pc = self._plain(saved)
        if fit := self._calls.fit(pc, site.function, self._isa):
            site.fits[saved] = fit, pc
        return fit, pc

    def _plain(self, saved: int) -> int:
        return next((pc for pc in self._isa.unsigned(saved) if self._code.is_code(pc - 1)), 0)

    def _through_trap(
        self, rule: Rule, pc: int, sp: int, registers: Registers, stack: Stack
    ) -> _Step:
        privilege: Privilege | None = Privilege.KERNEL
        if rule.status:
            status = stack.evaluate(rule.status, registers)
            privilege = None if status is None else self._isa.interrupted_privilege(status)
        is_valid = privilege is Privilege.USER or (privilege is not None and self._code.is_code(pc))
        return _Step(Fit.TRAP if is_valid else Fit.NONE, rule, pc, sp, privilege is Privilege.USER)

    def _second_opinion(self, site: _Site, registers: Registers, stack: Stack) -> _Step | None:
        """Hand-written tables are often wrong. Only a well-attested step may overrule one."""
        if site.rules[0].pc is None or stack.lacked is not None:
            return None
        if site.fallback is None:
            site.fallback = self._analyst.rules(site.at, site.function)
        step = self._best_step(site, site.fallback, registers, stack)
        return step if step and step.fit > Fit.POSSIBLE else None

    def _end(
        self, site: _Site, callers: list[CodeAddress], fit: Fit, registers: Registers, stack: Stack
    ) -> Walk:
        """There is no valid step from `site`. Decide whether there should have been one."""
        rule, lacked = site.rules[0], stack.lacked
        if rule.pc is None or self._code.is_entry_point(site.at.lookup):
            return Walk(callers, True, True, fit)
        pc = stack.evaluate(rule.pc, registers)
        if pc and callers and not rule.interrupted and self._is_start_up_code(pc):
            # Start-up code may push its own return address and jump.
            return Walk([*callers, CodeAddress(pc, True)], True, True, fit)
        if (
            rule.interrupted
            and pc == 0
            and callers
            and not self._calls_null(rule, registers, stack)
        ):
            return Walk(callers, True, False, fit)  # A kernel thread's trap frame is left empty.
        if site.function and not rule.interrupted:
            # A new thread's stack is seeded with a null, or with the function to run at its end.
            planted = pc and self._code.function_at(pc)
            is_seed = site.function.is_called and (pc == 0 or bool(planted and planted.start == pc))
            rules = site.rules + (site.fallback or [])
            if any(each.pc is None for each in rules) or (
                is_seed and not self._is_handler(site.function)
            ):
                return Walk(callers, True, False, fit)
        return Walk(callers, False, False, fit, pc, lacked)

    def _calls_null(self, trap: Rule, registers: Registers, stack: Stack) -> bool:
        """Whether a trap frame whose PC is null holds anything else, as it does after a crash."""
        loaded = (value for _, value in trap.saved if value and len(value) > 2)
        return self._isa.link is None or any(stack.evaluate(each, registers) for each in loaded)

    def _site(self, at: CodeAddress) -> _Site:
        site = self._sites.get(at)
        if site is None:
            function = self._code.function_at(at.lookup)
            rule = self._code.table_rule(self._isa, at.lookup)
            if rule and rule.pc is None and self._returns_to_a_caller(at, function):
                rule = None  # Older ORC tables also say "outermost" where they mean "not known".
            if rule is None:
                site = _Site(at, function, self._analyst.rules(at, function), [])
            else:
                site = _Site(at, function, [rule], None)
                if rule.pc and function and not (at.is_return or self._isa.has_exact_tables):
                    read = self._analyst.rules(at, function)
                    if read[0].pc and read[0] != self._isa.frame_record_rule:
                        site.rules.insert(0, read[0])
                if rule.pc and not rule.interrupted and function and self._is_handler(function):
                    # Compilers describe an interrupt handler's frame as if it had been called.
                    trap = self._analyst.way_out(at, function)
                    site.rules += [trap] if trap and trap.interrupted else []
            self._sites[at] = site
        return site

    def _is_start_up_code(self, address: int) -> bool:
        at = CodeAddress(address, True)
        return self._code.table_rule(self._isa, at.lookup) == OUTERMOST and self._site(
            at
        ).rules == [OUTERMOST]

    def _returns_to_a_caller(self, at: CodeAddress, function: Function | None) -> bool:
        onward = self._analyst.way_out(at, function)
        return onward is not None and onward.pc is not None and not onward.interrupted

    def _is_handler(self, function: Function) -> bool:
        if function not in self._handlers:
            body = self._code.read(
                function.start, min(function.end - function.start, LARGEST_FUNCTION)
            )
            self._handlers[function] = self._isa.may_return_from_trap(body)
        return self._handlers[function]


def _merit(walk: Walk) -> tuple[bool, bool, bool, Fit]:
    """A null where a guess looks for the first return address proves nothing."""
    return bool(walk.callers) or walk.is_declared, walk.is_whole, walk.is_declared, walk.first_fit


def _agreed(walks: list[Walk]) -> Walk:
    """Of walks that are equally good, only what they have in common is known."""
    first = walks[0]
    if all(walk.callers == first.callers for walk in walks):
        return first
    shared = 0
    while all(
        walk.callers[shared : shared + 1] == first.callers[shared : shared + 1] for walk in walks
    ):
        shared += 1
    return Walk(first.callers[:shared], False)
