"""Works out where in a translated block a vCPU may be.

Under TCG the stored PC is the start of the block, while sp and fp have moved on with its
instructions. So the block is split into parts at each instruction that moves the frame:

    push rbp        part 0, up to here
    mov  rbp, rsp   part 1:  [sp] == rbp
    push rbx        part 2:  [sp] == ?, rbp == sp
    call f          part 3:  [sp] == rbx, rbp == sp + 8
                    part 4:  [sp] == the return address, and the PC is not yet f

Each part has its own unwind rule, and clues that must be true if the vCPU is in it.
"""

from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import (
    CONSTANT,
    Action,
    CodeAddress,
    Effect,
    Expression,
    Flow,
    Instruction,
    Rule,
    reads_memory,
    word_at,
)
from guestprof.unwind.code import Code

# A translated block ends within the page after the one that it starts in.
LONGEST_BLOCK = 4096

# Two values that are equal.
Clue = tuple[Expression, Expression]


class BlockPart(NamedTuple):
    """A stretch of a block in which one unwind rule holds."""

    # The address whose rule holds, and how far sp has moved since that rule was true.
    at: CodeAddress
    sp_shift: int = 0
    clues: tuple[Clue, ...] = ()
    # After a return has popped, and before it stores the PC: an instruction or two of the host's.
    is_fleeting: bool = False
    # The return address has been taken back off the stack.
    is_leaving: bool = False
    # Replaces the rule at the address, which may need registers that have since been popped.
    rule: Rule | None = None


class _Clues:
    """Equalities among registers and stack slots, kept in terms of the present registers."""

    def __init__(self, isa: InstructionSet) -> None:
        self._isa = isa
        self.known: list[Clue] = []

    def apply(self, effect: Effect) -> None:
        """Drop the clues that an effect makes untrue, and add the one that it makes true."""
        action, register, base, offset = effect
        if action is Action.STORE:
            self.known = [clue for clue in self.known if not self._may_alias(clue[0], base, offset)]
        elif action is Action.SET and register == base:
            self.known = [(_moved(a, base, offset), _moved(b, base, offset)) for a, b in self.known]
            return
        else:
            self.forget(register)
        if register is None or base is None or (register == base and action is Action.LOAD):
            return
        if action is not Action.SET and base == self._isa.sp:
            self.known.append((word_at((base, offset)), (register, 0)))
        elif action is Action.SET and {register, base} == {self._isa.sp, self._isa.fp}:
            self.known.append(((base, offset), (register, 0)))
        elif action is Action.SET and (register, base) == (self._isa.link, CONSTANT) and offset:
            # RISC-V begins a far call by putting half of its target in the link register.
            self.known.append(((CONSTANT, offset), (register, 0)))

    def forget(self, register: int | None) -> None:
        self.known = [clue for clue in self.known if register not in (clue[0][0], clue[1][0])]

    def _may_alias(self, value: Expression, base: int | None, offset: int) -> bool:
        """Return whether a store to `base` + `offset` may change `value`."""
        if not reads_memory(value):
            return False
        if base == value[0]:
            return abs(offset - value[1]) < self._isa.word_size
        between_bases = next(
            (a[1] - b[1] for a, b in self.known if (a[:-1], b[:-1]) == ((value[0],), (base,))), None
        )
        return between_bases is None or abs(between_bases + offset - value[1]) < self._isa.word_size


def _moved(value: Expression, register: int | None, distance: int) -> Expression:
    """Return the same value after `distance` has been added to `register`."""
    return (value[0], value[1] - distance, *value[2:]) if value[0] == register else value


def parts_of_block(isa: InstructionSet, code: Code, start: int) -> list[BlockPart]:
    """Return, in order, the parts of the block that begins at `start`."""
    clues = _Clues(isa)
    parts = [BlockPart(CodeAddress(start, is_return=False))]
    for each in isa.decode(code.read(start, LONGEST_BLOCK), start):
        if each.flow is Flow.NEXT and each.target is not None:
            break  # The routine that it calls is another block.
        for effect in each.effects:
            clues.apply(effect)
        if each.flow is Flow.CALL:
            parts.append(_after_call(isa, each, clues))
        elif each.flow is Flow.RETURN:
            if _sp_shift(isa, each):
                parts.append(_after_return(isa, each, clues))
        elif _moves_frame(isa, each):
            is_leaving = parts[-1].is_leaving or _load_of_link(isa, each) is not None
            at = CodeAddress(each.end, is_return=False)
            parts.append(BlockPart(at, clues=tuple(clues.known), is_leaving=is_leaving))
        elif each.effects:
            # A clue is of use only if it holds all through its part.
            lasting = tuple(clue for clue in parts[-1].clues if clue in clues.known)
            parts[-1] = parts[-1]._replace(clues=lasting)
        if each.flow is not Flow.NEXT:
            break
    return parts


def _after_call(isa: InstructionSet, call: Instruction, clues: _Clues) -> BlockPart:
    """Return the part in which a call has left its return address, but not yet stored the PC."""
    assert isa.entry_rule.pc
    has_called = isa.entry_rule.pc, (CONSTANT, call.end | isa.mode_bit)
    if isa.link is None:
        at = CodeAddress(call.address, is_return=False)
    else:
        # The rule from before the call may use the link register, which the call has overwritten.
        at = CodeAddress(call.end, is_return=True)
    return BlockPart(at, _sp_shift(isa, call), (*clues.known, has_called))


def _after_return(isa: InstructionSet, last: Instruction, clues: _Clues) -> BlockPart:
    """Return the part in which a return has popped the stack, but not yet stored the PC."""
    shift, rule = _sp_shift(isa, last), None
    if load := _load_of_link(isa, last):
        # Arm's `pop {..., pc}`. The link register only stands in for the PC, and has not changed.
        clues.forget(isa.link)
        rule = Rule(pc=word_at((isa.sp, load.offset)), sp=(isa.sp, shift))
    at = CodeAddress(last.address, is_return=False)
    return BlockPart(at, shift, tuple(clues.known), is_fleeting=True, is_leaving=True, rule=rule)


def _load_of_link(isa: InstructionSet, instruction: Instruction) -> Effect | None:
    if isa.link is None:
        return None
    loads = (each for each in instruction.effects if each.action is Action.LOAD)
    return next((each for each in loads if each.register == isa.link), None)


def _moves_frame(isa: InstructionSet, instruction: Instruction) -> bool:
    """Return whether it changes sp or fp, or saves or changes the link register."""
    return any(
        (effect.action is not Action.STORE and effect.register in (isa.sp, isa.fp))
        or (isa.link is not None and effect.register == isa.link)
        for effect in instruction.effects
    )


def _sp_shift(isa: InstructionSet, instruction: Instruction) -> int:
    moves = (each for each in instruction.effects if each.action is Action.SET)
    return sum(each.offset for each in moves if each.register == each.base == isa.sp)
