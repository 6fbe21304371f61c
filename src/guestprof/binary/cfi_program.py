"""Running DWARF call frame instructions up to an address, to get the rule there."""

from enum import IntEnum
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.cursor import Cursor
from guestprof.machine import CONSTANT, OUTERMOST, Expression, Rule, plus, word_at

# Stands for the frame address in a register's rule, until the address itself is known.
_CFA = -2


class Common(NamedTuple):
    """What the entries of one compilation unit share, which DWARF calls a CIE."""

    # The factors for distances in code and for offsets on the stack.
    code_unit: int
    data_unit: int
    # The number of the register that stands for the return address.
    return_column: int
    # How the entries write their addresses.
    encoding: int
    has_augmentation: bool
    # Whether the functions are entered by a trap or a signal, and not by a call.
    is_signal: bool
    # The instructions that run before each entry's own.
    program: bytes


class _Op(IntEnum):
    """The call frame instructions, DW_CFA_*."""

    NOP = 0x00
    ADVANCE_1 = 0x02
    ADVANCE_2 = 0x03
    ADVANCE_4 = 0x04
    OFFSET_EXTENDED = 0x05
    RESTORE_EXTENDED = 0x06
    UNDEFINED = 0x07
    SAME_VALUE = 0x08
    REGISTER = 0x09
    REMEMBER = 0x0A
    RECALL = 0x0B
    CFA = 0x0C
    CFA_REGISTER = 0x0D
    CFA_OFFSET = 0x0E
    CFA_EXPRESSION = 0x0F
    EXPRESSION = 0x10
    OFFSET_SIGNED = 0x11
    CFA_SIGNED = 0x12
    CFA_OFFSET_SIGNED = 0x13
    VALUE_OFFSET = 0x14
    VALUE_OFFSET_SIGNED = 0x15
    VALUE_EXPRESSION = 0x16
    TOGGLE_RETURN_SIGNING = 0x2D
    ARGUMENTS_SIZE = 0x2E
    # These three keep an operand in their low six bits.
    ADVANCE = 0x40
    OFFSET = 0x80
    RESTORE = 0xC0


# How to get each register's value in the caller, and the frame address. None means undefined.
_Row = dict[int, Expression | None]


def rule_after(isa: InstructionSet, common: Common, body: Cursor, distance: int) -> Rule | None:
    """Return the rule `distance` bytes into a function. Raise ValueError for a damaged program."""
    initial = _run(common, Cursor(common.program), {}, distance)
    row = _run(common, body, initial, distance)
    frame = row.get(_CFA)
    if frame is None:
        return None

    def value_of(register: int, default: Expression) -> Expression | None:
        """Return a register's expression, with the frame address put in."""
        value = row.get(register, default)
        return (*plus(frame, value[1]), *value[2:]) if value and value[0] == _CFA else value

    pc = value_of(common.return_column, (common.return_column, 0))
    if pc is None:
        return OUTERMOST
    saved = tuple((n, value_of(n, (n, 0))) for n in isa.frame_bases if n in row)
    return Rule(pc, value_of(isa.sp, frame) or frame, saved, common.is_signal)


def _run(common: Common, program: Cursor, initial: _Row, distance: int) -> _Row:
    """Run instructions from the row `initial` until they pass `distance`, and return the row."""
    row = dict(initial)
    remembered: list[_Row] = []
    while program.has_more() and distance >= 0:
        byte = program.integer(1)
        op, operand = _Op(byte & 0xC0 or byte), byte & 0x3F
        match op:
            case _Op.ADVANCE:
                distance -= operand * common.code_unit
            case _Op.ADVANCE_1 | _Op.ADVANCE_2 | _Op.ADVANCE_4:
                distance -= program.integer(1 << (op - _Op.ADVANCE_1)) * common.code_unit
            case _Op.OFFSET | _Op.OFFSET_EXTENDED | _Op.OFFSET_SIGNED:
                register = operand if op is _Op.OFFSET else program.leb128()
                row[register] = (
                    _CFA,
                    program.leb128(signed=op is _Op.OFFSET_SIGNED) * common.data_unit,
                    0,
                )
            case _Op.VALUE_OFFSET | _Op.VALUE_OFFSET_SIGNED:
                register = program.leb128()
                row[register] = (
                    _CFA,
                    program.leb128(signed=op is _Op.VALUE_OFFSET_SIGNED) * common.data_unit,
                )
            case _Op.RESTORE | _Op.RESTORE_EXTENDED:
                register = operand if op is _Op.RESTORE else program.leb128()
                row[register] = initial.get(register, (register, 0))
            case _Op.UNDEFINED:
                row[program.leb128()] = None
            case _Op.SAME_VALUE | _Op.REGISTER:
                register = program.leb128()
                row[register] = program.leb128() if op is _Op.REGISTER else register, 0
            case _Op.EXPRESSION | _Op.VALUE_EXPRESSION:
                register = program.leb128()
                # One that we cannot follow is a value that cannot be read, not an outermost frame.
                value = _expression(program.block(), (_CFA, 0)) or (CONSTANT, -1, 0)
                row[register] = word_at(value) if op is _Op.EXPRESSION else value
            case _Op.REMEMBER:
                remembered.append(dict(row))
            case _Op.RECALL:
                row = remembered.pop() if remembered else row
            case _Op.ARGUMENTS_SIZE:
                program.leb128()
            case _Op.NOP | _Op.TOGGLE_RETURN_SIGNING:
                pass
            case _:
                row[_CFA] = _frame_address(op, program, row.get(_CFA), common.data_unit)
    return row


def _frame_address(
    op: _Op, program: Cursor, old: Expression | None, unit: int
) -> Expression | None:
    """Return the frame address after an instruction that defines it, or changes part of it."""
    if op is _Op.CFA_EXPRESSION:
        return _expression(program.block(), None)
    register, offset = old[:2] if old else (CONSTANT, 0)
    if op in (_Op.CFA, _Op.CFA_SIGNED, _Op.CFA_REGISTER):
        register = program.leb128()
    if op in (_Op.CFA, _Op.CFA_OFFSET):
        offset = program.leb128()
    elif op is not _Op.CFA_REGISTER:
        offset = program.leb128(signed=True) * unit
    return register, offset


def _expression(code: bytes, first: Expression | None) -> Expression | None:
    """Translate a DWARF expression, if it is made only of a register, constants, sums and loads.

    `first` is on the stack at the start. The comments name the operations, DW_OP_*.
    """
    cursor, stack = Cursor(code), [first] if first else []
    while cursor.has_more():
        op = cursor.integer(1)
        if 0x70 <= op <= 0x8F:  # breg
            stack.append((op - 0x70, cursor.leb128(signed=True)))
        elif 0x30 <= op <= 0x4F:  # lit
            stack.append((CONSTANT, op - 0x30))
        elif 0x08 <= op <= 0x0F:  # const, of a fixed size
            stack.append((CONSTANT, cursor.integer(1 << (op - 8) // 2, signed=bool(op & 1))))
        elif op in (0x10, 0x11):  # constu, consts
            stack.append((CONSTANT, cursor.leb128(signed=op == 0x11)))
        elif op == 0x06 and stack:  # deref
            stack.append(word_at(stack.pop()))
        elif op == 0x23 and stack:  # plus_uconst
            stack.append(plus(stack.pop(), cursor.leb128()))
        elif op in (0x22, 0x1C) and len(stack) > 1 and stack[-1][:-1] == (CONSTANT,):  # plus, minus
            amount = stack.pop()[1]
            stack.append(plus(stack.pop(), amount if op == 0x22 else -amount))
        else:
            return None
    return stack[-1] if stack else None
