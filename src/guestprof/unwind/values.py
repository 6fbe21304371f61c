"""Following registers and stack slots through instructions, in terms of where they began."""

from collections.abc import Sequence

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import TRAP_PC
from guestprof.machine import CONSTANT, Action, Effect, Expression, Rule, plus, word_at


class Values:
    """A register that is not listed still has its first value. None is an unknown one."""

    def __init__(self) -> None:
        self.registers: dict[int, Expression | None] = {}
        self.slots: dict[Expression, Expression | None] = {}

    def after(self, effects: Sequence[Effect]) -> "Values":
        if not effects:
            return self
        other = Values()
        other.registers, other.slots = dict(self.registers), dict(self.slots)
        other._apply(effects)
        return other

    def of(self, register: int | None) -> Expression | None:
        return None if register is None else self.registers.get(register, (register, 0))

    def offset_from(self, origin: int, register: int) -> int | None:
        """How far `register` now is from the first value of `origin`, if that is fixed."""
        value = self.of(register)
        return value[1] if value and value[:-1] == (origin,) else None

    def is_constant(self, register: int) -> bool:
        return self.offset_from(CONSTANT, register) is not None

    def _apply(self, effects: Sequence[Effect]) -> None:
        for action, register, base, offset in effects:
            start = self.of(base)
            place = start and plus(start, offset)
            if action is Action.STORE:
                if place:
                    self.slots[place] = self.of(register)
            elif register is not None:
                self.registers[register] = place if action is Action.SET else self._load(place)

    def _load(self, place: Expression | None) -> Expression | None:
        return place and self.slots.get(place, word_at(place))

    def express(self, now: Expression | None) -> Expression | None:
        """A value that is given in terms of the present registers, in terms of the first ones."""
        if now is None or (value := self.of(now[0])) is None:
            return None
        result: Expression | None = plus(value, now[1])
        for offset in now[2:]:
            result = self._load(result)
            result = result and plus(result, offset)
        return result

    def express_rule(self, isa: InstructionSet, rule: Rule) -> Rule | None:
        """A rule that holds now, as it would have had to be put at the start."""
        pc, sp, status = map(self.express, (rule.pc, rule.sp, rule.status))
        # A stub that has yet to save the status has not saved the PC either, and is still a stub.
        if pc is None or sp is None or (rule.status and status is None and pc[0] != TRAP_PC):
            return None
        if status and len(status) == 2 and status[0] != CONSTANT:
            status = None  # The handler never saves it, so it cannot be read from here.
        after = {n: (n, 0) for n in isa.frame_bases} | dict(rule.saved)
        saved = ((n, self.express(value)) for n, value in after.items())
        changed = tuple((n, value) for n, value in saved if value != (n, 0))
        return Rule(pc, sp, changed, rule.interrupted, status)
