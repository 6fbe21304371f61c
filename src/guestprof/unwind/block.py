"""Where in its block a vCPU may be.

Under TCG the stored PC is the start of the translated block, while sp and fp have moved on with the
instructions. So a sample is in one of the parts between the instructions that move them:

    push rbp        part 0, up to here
    mov  rbp, rsp   part 1:  [sp] == rbp
    push rbx        part 2:  [sp] == ?, rbp == sp
    call f          part 3:  [sp] == rbx, rbp == sp + 8
                    part 4:  [sp] == the return address, and the PC is not yet f

Each part has its own unwind rule, and clues that must be true if the vCPU is in it.
"""

from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import CONSTANT, Action, Effect, Expression, Flow, Instruction, word_at
from guestprof.unwind.code import Code

# A translated block ends within the page after the one that it starts in.
_LONGEST_BLOCK = 4096

Clue = tuple[Expression, Expression]


class BlockPart(NamedTuple):
    # The instruction whose rule holds, and how far sp has moved since that rule was true.
    address: int
    sp_shift: int
    clues: tuple[Clue, ...]
    # After a return has popped, and before it stores the PC: an instruction or two of the host's.
    is_fleeting: bool = False
    # The return address has been taken back off the stack.
    is_leaving: bool = False


class _Clues:
    """Equalities among registers and stack slots, kept in terms of the present registers."""

    def __init__(self, isa: InstructionSet) -> None:
        self._isa = isa
        self.known: list[Clue] = []

    def apply(self, effect: Effect) -> None:
        action, register, base, offset = effect
        if action is Action.STORE:
            self.known = [clue for clue in self.known if not self._may_alias(clue[0], base, offset)]
        elif action is Action.SET and register == base:
            self.known = [(_moved(a, base, offset), _moved(b, base, offset)) for a, b in self.known]
            return
        else:
            self.known = [clue for clue in self.known if register not in (clue[0][0], clue[1][0])]
        if register is None or base is None or (register == base and action is Action.LOAD):
            return
        if action is not Action.SET and base == self._isa.sp:
            self.known.append((word_at((base, offset)), (register, 0)))
        elif action is Action.SET and {register, base} == {self._isa.sp, self._isa.fp}:
            self.known.append(((base, offset), (register, 0)))

    def _may_alias(self, value: Expression, base: int | None, offset: int) -> bool:
        if len(value) < 3:
            return False
        if base == value[0]:
            return abs(offset - value[1]) < self._isa.word_size
        frame = next(
            (a[1] - b[1] for a, b in self.known if (a[:-1], b[:-1]) == ((value[0],), (base,))), None
        )
        return frame is None or abs(frame + offset - value[1]) < self._isa.word_size


def _moved(value: Expression, register: int | None, distance: int) -> Expression:
    return (value[0], value[1] - distance, *value[2:]) if value[0] == register else value


def parts_of_block(isa: InstructionSet, code: Code, start: int) -> list[BlockPart]:
    clues = _Clues(isa)
    parts = [BlockPart(start, 0, ())]
    for each in isa.decode(code.read(start, _LONGEST_BLOCK), start):
        for effect in each.effects:
            clues.apply(effect)
        if each.flow in (Flow.CALL, Flow.RETURN):
            shift = _sp_shift(isa, each)
            if each.flow is Flow.CALL and isa.entry_rule.pc:
                called = isa.entry_rule.pc, (CONSTANT, each.end | isa.mode_bit)
                parts.append(BlockPart(each.address, shift, (*clues.known, called)))
            elif shift:
                parts.append(BlockPart(each.address, shift, tuple(clues.known), True, True))
        elif _moves_frame(isa, each):
            reloads = any(
                e.action is Action.LOAD and e.register == isa.link is not None for e in each.effects
            )
            parts.append(
                BlockPart(each.end, 0, tuple(clues.known), False, reloads or parts[-1].is_leaving)
            )
        elif each.effects:
            # A clue is of use only if it holds all through its part.
            lasting = tuple(clue for clue in parts[-1].clues if clue in clues.known)
            parts[-1] = parts[-1]._replace(clues=lasting)
        if each.flow is not Flow.NEXT:
            break
    return parts


def _moves_frame(isa: InstructionSet, instruction: Instruction) -> bool:
    return any(
        (effect.action is not Action.STORE and effect.register in (isa.sp, isa.fp))
        or (isa.link is not None and effect.register == isa.link)
        for effect in instruction.effects
    )


def _sp_shift(isa: InstructionSet, instruction: Instruction) -> int:
    moves = (each for each in instruction.effects if each.action is Action.SET)
    return sum(each.offset for each in moves if each.register == each.base == isa.sp)
