"""Rules for code that has no unwind table, read from its instructions.

This is the frame-pointer unwinder. It follows a frame record only where the code has really made
one, so prologues, epilogues and frameless leaves keep their callers. Elsewhere it follows sp.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import TRAP_PC
from guestprof.machine import (
    CONSTANT,
    OUTERMOST,
    Action,
    CodeAddress,
    Effect,
    Expression,
    Flow,
    Function,
    Instruction,
    Rule,
    plus,
    word_at,
)
from guestprof.unwind.code import Code
from guestprof.unwind.values import Values

LARGEST_FUNCTION = 1 << 16
_LONGEST_WAY_OUT = 3000
_RETPOLINE_TRAP = 16
_READ_AHEAD = 1024
_CASE_HELPER = 32
_EXITS = (Flow.RETURN, Flow.TRAP_RETURN, Flow.USER_RETURN)


class Analysis(NamedTuple):
    """A function, followed from its first instruction."""

    # Before the instruction at each address. Instructions that change nothing share one object.
    values: dict[int, Values]
    # During each call, by its return address.
    at_return: dict[int, Values]
    # The frame bases that lose their first value somewhere in the function.
    changed: frozenset[int]
    can_return: bool
    ends_trap: bool
    # Whether it reads the system register in which a trap leaves the interrupted PC.
    reads_trap_pc: bool


def retpoline_target(call: Instruction, function: Function) -> int | None:
    """Return the target of a call that only skips a few bytes, as a retpoline does, or None."""
    target = call.target or 0
    return target if call.end < target < min(call.end + _RETPOLINE_TRAP, function.end) else None


class PrologueAnalyzer:
    """Works out unwind rules by following a function from its entry, and on to its return."""

    def __init__(self, isa: InstructionSet, code: Code) -> None:
        self._isa, self._code = isa, code
        self._analyses: dict[Function, Analysis] = {}
        self._case_helpers: dict[int, bool] = {}

    def rules(self, at: CodeAddress, function: Function | None) -> list[Rule]:
        """Return the rules that may hold at an address, the most trusted first."""
        onward = self.rule_from_exit(at, function)
        if function is None:
            return [onward or self._isa.frame_record_rule]
        analysis = self.analysis_of(function)
        values = self.values_at(at, function)
        if values and values.is_constant(self._isa.sp):
            return [OUTERMOST]  # The stack starts here.
        behind = self._rule_from_entry(values, analysis.changed) if values else None
        if behind and onward and behind != onward and self._only_leaves_a_frame(function):
            behind = None
        found = [behind, onward] if function.is_called else [onward, behind]
        if behind and not analysis.can_return:
            found += self._as_trap_handler(behind)
        rules = list(dict.fromkeys(filter(None, found))) or [self._isa.frame_record_rule]
        is_bare = values and (
            values.is_constant(self._isa.fp) or not values.registers.get(self._isa.sp)
        )
        if is_bare and not (
            analysis.can_return or analysis.ends_trap or function.is_called or onward
        ):
            # Assembly that is only ever jumped to, such as a thread's start.
            rules.append(OUTERMOST)
        return rules

    def _only_leaves_a_frame(self, function: Function) -> bool:
        """Return whether it is an epilogue that functions share, and jump to with their frames."""
        if self._isa.link is None or self.analysis_of(function).at_return:
            return False
        rule = self.rule_from_exit(CodeAddress(function.start, is_return=False), function)
        if rule is None or rule.pc is None or rule.interrupted:
            return False
        return rule.pc[0] == rule.sp[0] == self._isa.sp and rule.sp[1] > 0

    def _effects_of(self, instruction: Instruction) -> Sequence[Effect]:
        """Return an instruction's effects, with those of any routine that it has make a frame."""
        if instruction.flow is Flow.NEXT and instruction.target is not None:
            path = self._isa.routine_from(self._code.read, instruction.target)
            return [effect for each in path for effect in each.effects] or instruction.effects
        return instruction.effects

    def _selects_a_case(self, call: Instruction) -> bool:
        """Return whether a call is of a helper that returns to a case of a switch statement.

        GCC has such helpers for Thumb-1. A table follows the call, and no instruction.
        """
        link = self._isa.link
        if not self._isa.mode_bit or call.target is None:
            return False
        if call.target not in self._case_helpers:
            values, has_changed_link = Values(), False
            for each in self._isa.decode(self._code.read(call.target, _CASE_HELPER), call.target):
                values = values.after(each.effects)
                if each.flow is not Flow.NEXT:
                    has_changed_link = each.flow is Flow.RETURN and values.of(link) is None
                    break
            self._case_helpers[call.target] = has_changed_link
        return self._case_helpers[call.target]

    def values_at(self, at: CodeAddress, function: Function) -> Values | None:
        """Return what has become of the function's first registers, if any path reaches `at`."""
        analysis = self.analysis_of(function)
        return (analysis.at_return if at.is_return else analysis.values).get(at.address)

    def rule_from_entry(self, at: CodeAddress, function: Function) -> Rule | None:
        """Return the rule that undoes what the function has done before `at`."""
        values = self.values_at(at, function)
        changed = self.analysis_of(function).changed
        return self._rule_from_entry(values, changed) if values else None

    def is_trap_stub(self, function: Function) -> bool:
        """Return whether the only way out of the function is a return from a trap."""
        analysis = self.analysis_of(function)
        return analysis.ends_trap and not analysis.can_return

    def _as_trap_handler(self, rule: Rule) -> Iterator[Rule]:
        """Yield rules for a trap frame above a stub, which may switch stacks and never return."""
        isa = self._isa
        for offset in isa.trap_frame_offsets:
            values = Values()
            values.registers[isa.sp] = plus(rule.sp, offset - isa.entry_rule.sp[1])
            if trap := values.express_rule(isa, isa.trap_rule):
                yield trap._replace(saved=rule.saved)

    def _rule_from_entry(self, values: Values, changed: frozenset[int]) -> Rule | None:
        """Return the rule that undoes what the function has done so far."""
        isa = self._isa
        fp, sp = values.offset_from(isa.sp, isa.fp), values.offset_from(isa.sp, isa.sp)
        # A frame record stays true through alloca and realignment, so it is preferred.
        if fp is not None and (isa.fp, 0) in values.slots.values():
            first_sp: Expression = (isa.fp, -fp)
        elif sp is not None:
            first_sp = (isa.sp, -sp)
        else:
            return None
        first = Values()
        first.registers[isa.sp] = first_sp
        for register in isa.preserved:
            slots = (at for at, held in values.slots.items() if held == (register, 0))
            slot = next((at for at in slots if at[:-1] == (isa.sp,)), None)
            is_still_saved = slot is not None and (sp is None or slot[1] >= sp)
            # Only one path to here was followed. Another may have changed a saved register.
            if values.of(register) != (register, 0) or (is_still_saved and register in changed):
                first.registers[register] = slot and word_at(first_sp, slot[1])
        return first.express_rule(isa, isa.entry_rule)

    def analysis_of(self, function: Function) -> Analysis:
        """Return what following a function from its first instruction shows."""
        if function not in self._analyses:
            self._analyses[function] = self._follow(function)
        return self._analyses[function]

    def _follow(self, function: Function) -> Analysis:
        start, end = function.start, min(function.end, function.start + LARGEST_FUNCTION)
        body = self._code.read(start, end - start)
        known: dict[int, Values] = {}
        at_return: dict[int, Values] = {}
        can_return = ends_trap = reads_trap_pc = False
        # Code after a call may belong to another path, if the call never returns. So it waits.
        paths, after_calls = [(start, Values())], deque[tuple[int, Values]]()
        at_indirect_jump: list[Values] = []
        has_swept = False
        while paths or after_calls:
            address, values = paths.pop() if paths else after_calls.popleft()
            for each in self._isa.decode(body[address - start :], address):
                if each.address in known:
                    break
                known[each.address] = values
                if each.flow is Flow.CALL:
                    at_return[each.end] = values.after(self._isa.after_call)
                    if self._selects_a_case(each):
                        can_return = True  # Its cases are not followed, so that is not ruled out.
                    else:
                        after_calls.append((each.end, at_return[each.end]))
                    if inside := retpoline_target(each, function):
                        paths.append((inside, values.after(each.effects)))
                    break
                if each.flow in (Flow.JUMP, Flow.BRANCH):
                    if each.target is None:
                        at_indirect_jump.append(values)
                    if each.target is not None and start <= each.target < end:
                        paths.append((each.target, values))
                    elif each.target is not None or values.of(self._isa.sp) is not None:
                        can_return = True  # Unless it has left for another stack.
                if each.flow not in (Flow.NEXT, Flow.BRANCH):
                    can_return |= each.flow is Flow.RETURN
                    ends_trap |= each.flow is Flow.TRAP_RETURN
                    break
                reads_trap_pc |= any(effect.base == TRAP_PC for effect in each.effects)
                values = values.after(self._effects_of(each))
            if at_indirect_jump and not (paths or after_calls or has_swept):
                # The cases of a switch are reached only through its table.
                values = min(
                    at_indirect_jump, key=lambda each: each.of(self._isa.sp) or (CONSTANT,)
                )
                paths = [(at, values) for at in reversed(self._gaps(body, start, known))]
                has_swept = True
        states = {*known.values(), *at_return.values()}
        changed = frozenset(
            n for n in self._isa.frame_bases if any(each.of(n) != (n, 0) for each in states)
        )
        return Analysis(known, at_return, changed, can_return, ends_trap, reads_trap_pc)

    def _gaps(self, body: bytes, start: int, known: dict[int, Values]) -> list[int]:
        """Return the start of each stretch of code that no path has reached."""
        gaps, is_open = [], True
        for each in self._isa.decode(body, start):
            if not is_open and each.address not in known:
                gaps.append(each.address)
            is_open = each.flow in (Flow.NEXT, Flow.BRANCH, Flow.CALL)
        return gaps

    def rule_from_exit(self, start: CodeAddress, function: Function | None) -> Rule | None:
        """Return the rule found by running on to a return, along the path with the fewest calls."""
        if start.is_return and not self._may_fall_through(start.address, function):
            return None
        isa = self._isa
        first = Values().after(isa.after_call if start.is_return else ())
        paths, seen = deque([(start.address, first)]), set[int]()
        while paths and len(seen) < _LONGEST_WAY_OUT:
            at, values = paths.popleft()
            for each in self._straight_on(at):
                if each.address in seen:
                    break
                seen.add(each.address)
                if each.flow in _EXITS:
                    if rule := self._exit_rule(each, values):
                        return rule
                elif each.flow is Flow.CALL:
                    if function and (inside := retpoline_target(each, function)):
                        paths.appendleft((inside, values.after(each.effects)))
                    elif self._may_fall_through(each.end, function) and not self._selects_a_case(
                        each
                    ):
                        paths.append((each.end, values.after(isa.after_call)))
                elif each.flow is Flow.NEXT:
                    is_switch = any(e[:2] == (Action.LOAD, isa.sp) for e in each.effects)
                    is_switch &= not isa.follows_every_load
                    if is_switch and not self._prepared_trap_return(values):
                        break  # What follows is another stack's business.
                    values = values.after(self._effects_of(each))
                    if self._may_fall_through(each.end, function):
                        continue
                elif each.target is not None and self._code.is_code(each.target):
                    paths.appendleft((each.target, values))
                elif each.target is None and (rule := self._prepared_trap_return(values)):
                    return rule  # The rest is a trampoline's.
                if each.flow is not Flow.BRANCH:
                    break
        return None

    def _prepared_trap_return(self, values: Values) -> Rule | None:
        """Return the rule of a return from a trap, if its system register has been loaded."""
        is_loaded = TRAP_PC in values.registers
        return values.express_rule(self._isa, self._isa.trap_rule) if is_loaded else None

    def _may_fall_through(self, address: int, function: Function | None) -> bool:
        """Return whether code may run on to `address`. Only assembly runs into the next label."""
        if function is None or function.start <= address < function.end:
            return True
        before, after = self._code.function_at(address - 1), self._code.function_at(address)
        return before == after or not any(each and each.is_called for each in (before, after))

    def _exit_rule(self, last: Instruction, values: Values) -> Rule | None:
        isa = self._isa
        if last.flow is Flow.USER_RETURN:
            return OUTERMOST
        if last.flow is Flow.TRAP_RETURN:
            return values.after(last.effects).express_rule(isa, isa.trap_rule)
        if isa.link is not None:
            return values.after(last.effects).express_rule(isa, isa.entry_rule)
        # A return to an address that was just stored is a tail call, with the real one above it.
        rule = values.express_rule(isa, isa.entry_rule)
        return rule or values.after(last.effects).express_rule(isa, isa.entry_rule)

    def _straight_on(self, address: int) -> Iterator[Instruction]:
        while self._code.is_code(address):
            start = address
            for each in self._isa.decode(self._code.read(start, _READ_AHEAD), start):
                yield each
                address = each.end
            if address == start:
                return
