"""What A64 instructions do to the stack and to the flow of control."""

import struct
from collections.abc import Iterator

from guestprof.arch.linking import TRAP_PC, TRAP_STATUS, USER_SP, LinkingCode, lose, signed
from guestprof.machine import (
    CONSTANT,
    Action,
    Effect,
    Expression,
    Flow,
    Instruction,
    Privilege,
    Rule,
)

_FP, _LINK, _SP = 29, 30, 31
_WORD = (1 << 64) - 1

# Bits 21 to 24 of a branch to a register. The upper four are the forms that check a signature.
_REGISTER_BRANCHES = {
    0: Flow.JUMP,
    1: Flow.CALL,
    2: Flow.RETURN,
    4: Flow.TRAP_RETURN,
    8: Flow.JUMP,
    9: Flow.CALL,
}
# `msr` to SPSR_ELx, ELR_ELx and SP_ELx, with the level masked out.
_TRAP_REGISTERS = {0xD518_4000: TRAP_STATUS, 0xD518_4020: TRAP_PC, 0xD518_4100: USER_SP}
_READ_ELR = 0xD538_4020
_ERET = struct.pack("<I", 0xD69F_03E0)

# A signature fills the bits above the address, and the usual sizes of address are these.
_ADDRESS_SIZES = (48, 39, 47, 42, 52, 36)


def _unless_zero(register: int) -> int | None:
    """Number 31 is sp to some instructions, and zero to the rest."""
    return None if register == 31 else register


class Aarch64Code(LinkingCode):
    """A frame, with addresses rising upwards:

    | locals, or saved registers |  <- below sp at the first instruction
    | saved link register        |
    | caller's fp                |  <- fp; how far this is from the top varies
    | locals, or saved registers |  <- sp
    """

    word_size, longest_call = 8, 4
    sp, fp, link = _SP, _FP, _LINK
    signature_bits = _WORD & -(1 << min(_ADDRESS_SIZES))
    frame_record_rule = Rule((_FP, 8, 0), (_FP, 16), ((_FP, (_FP, 0, 0)),))

    def __init__(self) -> None:
        super().__init__(range(19, 30))
        self.trap_rule = self.trap_rule._replace(saved=((USER_SP, (USER_SP, 0)),))

    def saved_user_sp(self, trap: Rule) -> Expression | None:
        value = dict(trap.saved).get(USER_SP)
        return value[:-1] if value and len(value) > 2 and not value[-1] else None

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        for (word,) in struct.iter_unpack("<I", code[: len(code) & -4]):
            flow, target = _flow(word, address)
            effects = self._effects(word) if flow is Flow.NEXT else ()
            yield Instruction(
                address, 4, flow, target, lose(_LINK) if flow is Flow.CALL else effects
            )
            address += 4

    def calls_ending_at(self, code: bytes, address: int) -> list[int | None]:
        flow, target = _flow(int.from_bytes(code[-4:], "little"), address - 4)
        return [target] if flow is Flow.CALL and address % 4 == 0 else []

    def plain_addresses(self, address: int) -> Iterator[int]:
        yield address
        for size in _ADDRESS_SIZES:
            above = _WORD >> size << size
            yield address | above if address >> 55 & 1 else address & ~above

    def may_return_from_trap(self, code: bytes) -> bool:
        return _ERET in code

    def interrupted_privilege(self, status: int) -> Privilege | None:
        if status & 2 and not status & 0x10:
            return None
        return Privilege.KERNEL if status & 0xC else Privilege.USER

    def _effects(self, word: int) -> tuple[Effect, ...]:
        first, base = word & 31, word >> 5 & 31
        if word & 0xBF80_0000 == 0x9100_0000:  # add and sub of a constant, and mov with sp
            amount = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
            return (Effect(Action.SET, first, base, -amount if word >> 30 & 1 else amount),)
        if word & 0xFFE0_FFE0 == 0xAA00_03E0 and first != 31:  # mov
            source = word >> 16 & 31
            return (Effect(Action.SET, first, CONSTANT if source == 31 else source),)
        if (
            word & 0x1F00_0000 == 0x1000_0000 or word & 0x7F80_0000 == 0x5280_0000
        ):  # adr, adrp, movz
            # Which constant does not matter: a stack that starts at one has nothing before it.
            return () if first == 31 else (Effect(Action.SET, first, CONSTANT),)
        if word & 0xFFF8_FFE0 in _TRAP_REGISTERS:
            return (Effect(Action.SET, _TRAP_REGISTERS[word & 0xFFF8_FFE0], _unless_zero(first)),)
        if word & 0xFFF8_FFE0 == _READ_ELR and first != 31:
            return (Effect(Action.SET, first, TRAP_PC),)
        if word & 0x0A00_0000 == 0x0800_0000:
            return self._transfer(word)
        # Sums, and logic with a constant, can write sp unless they set the flags.
        is_sum = word & 0x3F00_0000 == 0x1100_0000 or word & 0x3FE0_0000 == 0x0B20_0000
        if is_sum or (word & 0x1F80_0000 == 0x1200_0000 and word >> 29 & 3 != 3):
            return lose(first)
        is_arithmetic = word & 0x1C00_0000 == 0x1000_0000 or word & 0x0E00_0000 == 0x0A00_0000
        is_comparison = word & 0x1FE0_0000 == 0x1A40_0000
        is_mrs = word & 0xFFF0_0000 == 0xD530_0000
        return lose(_unless_zero(first)) if is_mrs or (is_arithmetic and not is_comparison) else ()

    def _transfer(self, word: int) -> tuple[Effect, ...]:
        """Loads and stores."""
        base, size, is_vector = word >> 5 & 31, word >> 30, word >> 26 & 1
        registers = [_unless_zero(word & 31)]
        if word & 0x3800_0000 == 0x2800_0000:  # A pair.
            registers.append(_unless_zero(word >> 10 & 31))
            is_load, is_whole, mode = bool(word >> 22 & 1), size == 2, word >> 23 & 3
            offset = signed(word >> 15, 7) << 2 + (size if is_vector else size >> 1)
        elif word & 0x3B00_0000 == 0x3900_0000:  # A scaled offset.
            is_load, is_whole, mode = bool(word >> 22 & 3), size == 3 and not word >> 23 & 1, 0
            offset = (word >> 10 & 0xFFF) << size
        elif word & 0x3B20_0000 == 0x3800_0000:  # A small offset, perhaps written back.
            is_load, is_whole, mode = (
                bool(word >> 22 & 3),
                size == 3 and not word >> 23 & 1,
                word >> 10 & 3,
            )
            offset = signed(word >> 12, 9)
        else:
            is_load = bool(word >> 22 & 3) or word & 0x3B00_0000 == 0x1800_0000
            return lose(registers[0]) if is_load and not is_vector else ()
        effects: list[tuple[Effect, ...]] = []
        for index, register in enumerate(registers):
            at = (0 if mode == 1 else offset) + 8 * index
            if is_whole and not is_vector:
                effects.append(self.access(is_load, register, base, at))
            elif not is_load:
                effects.append(self.access(False, None, base, at))
            elif not is_vector:
                effects.append(lose(register))
        if is_load and registers[0] == base:
            effects.reverse()  # Both are read before either is written.
        if mode & 1:
            effects.append((Effect(Action.SET, base, base, offset),))
        return sum(effects, ())


def _flow(word: int, address: int) -> tuple[Flow, int | None]:
    if word & 0x7C00_0000 == 0x1400_0000:
        return Flow.CALL if word >> 31 else Flow.JUMP, address + 4 * signed(word, 26) & _WORD
    if word & 0xFF00_0000 == 0x5400_0000 or word & 0x7E00_0000 == 0x3400_0000:
        return Flow.BRANCH, address + 4 * signed(word >> 5, 19) & _WORD
    if word & 0x7E00_0000 == 0x3600_0000:
        return Flow.BRANCH, address + 4 * signed(word >> 5, 14) & _WORD
    if word & 0xFE00_0000 == 0xD600_0000:
        return _REGISTER_BRANCHES.get(word >> 21 & 15, Flow.DEAD_END), None
    is_undefined_or_break = word >> 16 == 0 or word & 0xFFE0_001F == 0xD420_0000
    return Flow.DEAD_END if is_undefined_or_break else Flow.NEXT, None
