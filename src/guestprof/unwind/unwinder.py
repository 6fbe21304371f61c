"""Walks a stack, from a vCPU's registers to the outermost frame.

Every step is checked. A return address counts only if a call precedes it that can lead to the
frame below. A walk that cannot go on ends with its reason, and never guesses.
"""

from functools import partial
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import TRAP_PC, TRAP_STATUS
from guestprof.machine import CodeAddress, CpuState, Privilege, Rule, reads_memory
from guestprof.unwind.banked import interrupted_registers, is_banked
from guestprof.unwind.block_walk import BlockWalker
from guestprof.unwind.calls import CallChecker, Fit
from guestprof.unwind.code import Code
from guestprof.unwind.known_steps import KnownSteps
from guestprof.unwind.recovery import Frame, Recovery
from guestprof.unwind.roots import Roots
from guestprof.unwind.routines import RoutineWalker
from guestprof.unwind.saved_context import Context, SavedContexts
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack
from guestprof.unwind.walk import Entry, Walk, WalkEnd
from guestprof.unwind.walk_log import WalkLog

# The most callers that a walk gives.
DEEPEST = 1024


class _Step(NamedTuple):
    """A way from one frame to its caller's, with the caller's PC and stack pointer."""

    fit: Fit
    rule: Rule
    pc: int
    sp: int
    from_user: bool = False
    # Takes over if the caller is in another instruction set.
    next_unwinder: "Unwinder | None" = None


def _short_of(context: Context, callers: list[CodeAddress]) -> Walk:
    """Return the walk that ends at a stub whose saved registers were not found."""
    end = WalkEnd.SAVED_ELSEWHERE if context.lacked is None else WalkEnd.STACK_NOT_COPIED
    return Walk(callers, end, lacked=context.lacked, lacks_variable=context.is_fixed)


class Unwinder:
    """Walks stacks that begin in one instruction set.

    It remembers what it learns about the code, so make a new one when the code changes.
    """

    def __init__(self, isa: InstructionSet, code: Code, log: WalkLog | None = None) -> None:
        self._isa, self._code = isa, code
        self._log = log or WalkLog()
        self._sites = Sites(isa, code)
        self._calls = CallChecker(isa, code)
        self._roots = Roots(isa, code, self._sites, self._calls)
        self._carried = (*isa.frame_bases, *isa.other_stack_pointers)
        walk_from_guess = partial(self._walk_from, is_guess=True)
        self._blocks = BlockWalker(isa, code, self._sites, walk_from_guess, self._code_address)
        self._routines = RoutineWalker(isa, code, self._sites, self._walk_from)
        self._contexts = SavedContexts(isa, code, self._sites)
        # Shared by the unwinders of a CPU that has several instruction sets.
        self._siblings = {isa: self}
        self.known_steps = KnownSteps(isa, self._sites, self._carried)

    def walk(self, state: CpuState, exact: bool, stack: Stack) -> Walk:
        """Return the callers of the code that a vCPU is running.

        With `exact` false, the vCPU may be anywhere in the block that starts at its PC.
        """
        walk = self._walk(state, exact, stack)
        if not (exact or walk.is_whole):
            walk = self._walk_in_other_set(state, stack) or walk
        if self._log.is_on:
            self._log.add(walk, state.pc, self._code)
        return walk

    def walk_on(self, entry: Entry, stack: Stack) -> Walk:
        """Return the callers of the user code at which a walk through the kernel ended."""
        walk = self._walk_from(self._sites.at_pc(entry.pc), entry.registers, stack)
        if self._log.is_on:
            self._log.add(walk, entry.pc, self._code)
        return walk

    def _walk_in_other_set(self, state: CpuState, stack: Stack) -> Walk | None:
        """Return the walk in the CPU's other instruction set, if it is whole and well attested.

        Where a block ends in a change between Arm and Thumb, an emulator stores the mode and the
        PC one after the other, and a sample may fall between the two.
        """
        if not (other := self._isa.other_instruction_set(state.pc | 1 - self._isa.mode_bit)):
            return None
        walk = self._sibling(other)._walk(state, False, stack)
        return walk if walk.is_whole and walk.first_fit >= Fit.TAIL_CALL else None

    def _walk(self, state: CpuState, exact: bool, stack: Stack) -> Walk:
        registers: Registers = dict(enumerate(state.registers))
        registers.update(state.system)
        if step := self._isa.exception_frame(state.pc, state.sp, stack.word, registers):
            return self._walk_from(
                Site(CodeAddress(state.pc, False), None, [step], []), registers, stack
            )
        if self._isa.routine_link and (walk := self._routines.walk(state, exact, registers, stack)):
            return walk
        if state.halted:
            # The PC is already past the instruction that halts, which may be its function's last.
            site = self._sites.at_pc(state.pc - 1)
            if site.function != self._code.function_at(state.pc):
                return self._walk_from(site, registers, stack)
        elif not exact and len(parts := self._blocks.parts(state.pc)) > 1:
            return self._blocks.walk(parts, state.sp, registers, stack)
        return self._walk_from(self._sites.at_pc(state.pc), registers, stack)

    def _walk_from(
        self, site: Site, registers: Registers, stack: Stack, *, is_guess: bool = False
    ) -> Walk:
        """Walk outwards from `site`. `is_guess` says that the vCPU may not really be there."""
        callers: list[CodeAddress] = []
        seen: set[tuple[int, int]] = set()
        first_fit, sp_register, unwinder = Fit.NONE, self._isa.sp, self
        # Where a trap leaves its PC in a register, the frames may be needed again.
        first, frames, keeps_frames = registers, list[Frame](), self._isa.link is not None
        kept_frames = frames if keeps_frames else None
        while True:
            if unwinder is self and (
                reached := self.known_steps.follow(
                    site, registers, stack, callers, most=DEEPEST, seen=seen, frames=kept_frames
                )
            ):
                site, registers, fit = reached
                first_fit, is_guess = first_fit or fit, False
            if len(callers) >= DEEPEST:
                return Walk(callers, WalkEnd.TOO_DEEP, first_fit)
            stack.lacked = None
            step = unwinder._best_step(site, site.rules, registers, stack)
            if step is None:
                step = unwinder._step_despite_table(site, registers, stack, is_guess=is_guess)
            if step is None and keeps_frames:
                step = unwinder._step_by_recovery(site, frames, first, registers, stack)
            context = None
            if step is None and keeps_frames:
                context = self._contexts.at(site, frames, first, registers, stack)
                if context and (found := context.rule) and found.pc:
                    step = _Step(Fit.TRAP, found, found.pc[1], found.sp[1])
            if step is None:
                if context:
                    walk = _short_of(context, callers)
                else:
                    walk = unwinder._end_at(site, callers, registers, stack)
                return walk._replace(first_fit=first_fit, sp=registers[sp_register])
            fit, rule, pc, sp, from_user, next_unwinder = step
            banked = None
            if rule.interrupted and is_banked(rule):
                is_latest = all(caller.is_return for caller in callers)
                banked = interrupted_registers(first if is_latest else {}, sp)
                if banked.status is not None:
                    from_user = self._isa.interrupted_privilege(banked.status) is Privilege.USER
                    next_unwinder = self._sibling(self._isa.interrupted_set(banked.status))
                if not (from_user or self._code.is_code(pc)):
                    return Walk(callers, WalkEnd.BAD_TRAP_FRAME, first_fit, refused=pc)
            if keeps_frames:
                frames.append(Frame(site, unwinder._sites, sp))
            unwinder = next_unwinder or unwinder
            first_fit = first_fit or fit
            if (pc, sp) in seen:
                return Walk(callers, WalkEnd.LOOP, first_fit)
            seen.add((pc, sp))
            inner = registers
            registers = {n: inner.get(n) for n in self._carried}
            for register, value in rule.saved:
                registers[register] = stack.evaluate(value, inner) if value else None
            if banked and self._isa.link is not None:
                registers[self._isa.link] = banked.link
            if from_user:
                saved_sp = self._isa.saved_user_sp(rule)
                at = stack.evaluate(saved_sp, inner) if saved_sp else None
                registers[sp_register] = None if at is None else stack.word(at)
                if banked:
                    registers[sp_register] = banked.sp
                entry = Entry(pc, registers, saved_sp=at, isa=unwinder._isa)
                return Walk(callers, WalkEnd.FROM_USER_MODE, first_fit, entry=entry)
            registers[sp_register] = banked.sp if banked else sp
            if self._isa.link is not None and not rule.interrupted:
                registers[self._isa.link] = None
            callers.append(CodeAddress(pc, is_return=not rule.interrupted))
            callee, site, is_guess = site, unwinder._sites.at(callers[-1]), False
            if unwinder is self and not (next_unwinder or rule.interrupted) and rule.pc:
                self.known_steps.add(callee, rule, site, stack.evaluate(rule.pc, inner))

    def _best_step(
        self, site: Site, rules: list[Rule], registers: Registers, stack: Stack
    ) -> _Step | None:
        """Return the step that fits best among those that the rules give, if any fits at all."""
        best = None
        for rule in rules:
            if rule.pc is None:
                break
            pc, sp = stack.evaluate(rule.pc, registers), stack.evaluate(rule.sp, registers)
            if pc is None or sp is None:
                continue
            if rule.interrupted:
                step = self._step_through_trap(rule, pc, sp, registers, stack)
            else:
                fit, address = site.fits.get(pc) or self._fit(site, pc)
                step = _Step(fit, rule, address, sp)
                if not fit and (trap := self._isa.exception_frame(pc, sp, stack.word, registers)):
                    trap = trap._replace(saved=rule.saved + trap.saved)
                    step = self._best_step(site, [trap], registers, stack) or step
                elif not fit and (other_isa := self._isa.other_instruction_set(pc)):
                    sibling = self._sibling(other_isa)
                    address = sibling._code_address(pc)
                    fit = self._calls.fit(address, site.function, other_isa)
                    step = _Step(fit, rule, address, sp, next_unwinder=sibling)
            if step.fit >= Fit.TAIL_CALL:
                return step
            if step.fit > (best.fit if best else Fit.NONE):
                best = step
        return best

    def _sibling(self, isa: InstructionSet) -> "Unwinder":
        if isa not in self._siblings:
            self._siblings[isa] = Unwinder(isa, self._code, self._log)
            self._siblings[isa]._siblings = self._siblings
        return self._siblings[isa]

    def _fit(self, site: Site, saved: int) -> tuple[Fit, int]:
        """Return how well a saved return address fits `site`, and the address in the code."""
        address = self._code_address(saved)
        fit = self._calls.fit(address, site.function, self._isa)
        if fit is Fit.POSSIBLE and self._sites.keeps_interrupted_link(site.function):
            fit = Fit.NONE  # That indirect call more likely led to the code that was interrupted.
        if fit:
            site.fits[saved] = fit, address
        return fit, address

    def _code_address(self, saved: int) -> int:
        """Return a saved return address without signature or mode bit, or 0 if it is not code."""
        candidates = self._isa.plain_addresses(saved)
        return next((each for each in candidates if self._code.is_code(each - 1)), 0)

    def _step_through_trap(
        self, rule: Rule, pc: int, sp: int, registers: Registers, stack: Stack
    ) -> _Step:
        privilege: Privilege | None = Privilege.KERNEL
        next_unwinder = None
        if rule.status:
            status = stack.evaluate(rule.status, registers)
            if status is not None and (other := self._isa.interrupted_set(status)) is not self._isa:
                next_unwinder = self._sibling(other)
            privilege = None if status is None else self._isa.interrupted_privilege(status)
        from_user = privilege is Privilege.USER
        # The privilege of a banked rule is in the CPU, and is checked later.
        is_valid = (
            from_user or is_banked(rule) or (privilege is not None and self._code.is_code(pc))
        )
        return _Step(Fit.TRAP if is_valid else Fit.NONE, rule, pc, sp, from_user, next_unwinder)

    def _step_despite_table(
        self, site: Site, registers: Registers, stack: Stack, *, is_guess: bool
    ) -> _Step | None:
        """Return a step by the instructions, where the table's rule has led nowhere.

        Hand-written tables are often wrong, but only a well-attested step may overrule one.
        """
        if site.rules[0].pc is None:
            return None
        if rule := self._sites.contradiction(site):
            return self._best_step(site, [rule], registers, stack)
        if stack.lacked is not None:
            return None
        if not is_guess:
            rules = self._sites.fallback(site)
        elif site.function and self._code.is_called(site.function.start) is False:
            # In a guess, they are trusted only for a trap stub that a table takes for a function.
            rules = list(filter(None, [self._sites.way_out_by_trap(site)]))
        else:
            return None
        step = self._best_step(site, rules, registers, stack)
        return step if step and step.fit > Fit.POSSIBLE else None

    def _step_by_recovery(
        self, site: Site, frames: list[Frame], first: Registers, registers: Registers, stack: Stack
    ) -> _Step | None:
        """Return a step through a trap whose PC is in a register, or in an inner frame."""
        if site.rules[0].pc is None or self._code.is_entry_point(site.at.lookup):
            return None
        lacked = stack.lacked
        for rule in self._sites.trap_rules(site):
            sp = stack.evaluate(rule.sp, registers)
            if sp is None or rule.pc is None or reads_memory(rule.pc):
                continue
            base, offset = rule.pc
            if base == TRAP_PC:
                own = Frame(site, self._sites, sp)
                pc = Recovery([*frames, own], first, stack, self._isa.sp).trap_pc()
            else:
                pc = Recovery(frames, first, stack, self._isa.sp).register(base)
            status = first.get(TRAP_STATUS) if pc == first.get(TRAP_PC) else None
            if (
                pc
                and status is not None
                and self._isa.interrupted_privilege(status) is Privilege.USER
            ):
                return _Step(Fit.TRAP, rule, pc + offset, sp, from_user=True)
            if pc and self._code.is_code(pc + offset):
                return _Step(Fit.TRAP, rule, pc + offset, sp)
        stack.lacked = lacked
        return None

    def _end_at(
        self, site: Site, callers: list[CodeAddress], registers: Registers, stack: Stack
    ) -> Walk:
        """Return the walk that ends at `site`, from which there is no valid step."""
        rule, lacked = site.rules[0], stack.lacked
        if rule.pc is None:
            return Walk(callers, WalkEnd.OUTERMOST)
        if self._code.is_entry_point(site.at.lookup):
            return Walk(callers, WalkEnd.ENTRY_POINT)
        pc = stack.evaluate(rule.pc, registers)
        if rule.interrupted:
            if pc == 0 and callers and not self._has_jumped_to_null(rule, registers, stack):
                return Walk(callers, WalkEnd.EMPTY_TRAP_FRAME)
        elif pc and callers and self._sites.is_start_up_code(pc):
            return Walk([*callers, CodeAddress(pc, is_return=True)], WalkEnd.START_UP_CODE)
        elif self._isa.hides_interrupted_stack(
            pc or 0, registers
        ) or self._isa.hides_interrupted_stack(site.at.address, registers):
            return Walk(callers, WalkEnd.FROM_PROCESS_STACK)
        elif site.function:
            if any(each.pc is None for each in site.rules + (site.fallback or [])):
                return Walk(callers, WalkEnd.NEVER_CALLED)
            if end := self._roots.reason(
                site, site.function, registers, stack, is_innermost=not callers
            ):
                return Walk(callers, end, refused=None if end is WalkEnd.SEEDED_STACK else pc)
        end, cause = self._why_truncated(rule, pc, lacked), None
        if not site.has_table and not rule.interrupted:
            if site.function is None:
                cause = WalkEnd.NO_SYMBOL
            elif rule == self._isa.frame_record_rule:
                cause = WalkEnd.NO_UNWIND_TABLE
        return Walk(callers, end, refused=pc, lacked=lacked, cause=cause)

    def _why_truncated(self, rule: Rule, pc: int | None, lacked: int | None) -> WalkEnd:
        """Return why `rule`, which gave the return address `pc`, led to no caller."""
        if lacked is not None:
            return WalkEnd.STACK_NOT_COPIED
        if pc is None:
            return WalkEnd.REGISTER_UNKNOWN
        if rule.interrupted:
            return WalkEnd.BAD_TRAP_FRAME
        isa = self._isa.other_instruction_set(pc) or self._isa
        is_code = self._sibling(isa)._code_address(pc) != 0
        return WalkEnd.NO_MATCHING_CALL if is_code else WalkEnd.NOT_CODE

    def _has_jumped_to_null(self, trap: Rule, registers: Registers, stack: Stack) -> bool:
        """Return whether a trap frame whose PC is null holds anything else, as after a crash."""
        loaded = (value for _, value in trap.saved if value and reads_memory(value))
        return self._isa.link is None or any(stack.evaluate(each, registers) for each in loaded)
