"""Recipes, which say how to get a number from a vCPU's registers and the guest's memory.

A recipe is a few steps of two integers each, for a machine with a stack of unsigned 64-bit words.
Steps only ever skip forwards, so following one takes bounded time. Nothing in it needs the debug
information that it was compiled from, so a sampler in any language can follow it.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from guestprof.arch.linking import signed
from guestprof.errors import GuestprofError
from guestprof.machine import Read

_WORD = (1 << 64) - 1


class Op(IntEnum):
    """What a step does with its operand `n`."""

    # These push a word.
    CONSTANT = 0
    ADDRESS = 1  # The link address n, plus the file's bias.
    INPUT = 2  # Input n, such as the address of a thread.
    REGISTER = 3  # Register n, as `arch.register_names` numbers them.
    CPU = 4  # The vCPU's number.

    # These replace the top word.
    OFFSET = 10  # Add n.
    OFFSET_UNLESS_NULL = 11
    LOAD = 12  # The n bytes at that address, as an unsigned little-endian number.
    UNSIGNED = 13  # Keep the lowest n bits.
    SIGNED = 14  # Keep the lowest n bits, and extend their sign.

    # These leave the top word, or fail.
    CHECK_NOT_NULL = 20
    CHECK_BELOW = 21

    # These pass over the next n steps. The second pops a word.
    SKIP = 30
    SKIP_IF_ZERO = 31

    # These replace the top two words with one. If n is 1, the words are taken to be signed.
    ADD = 40
    SUBTRACT = 41
    MULTIPLY = 42
    DIVIDE = 43
    REMAINDER = 44
    AND = 45
    OR = 46
    XOR = 47
    SHIFT_LEFT = 48
    SHIFT_RIGHT = 49
    EQUAL = 50
    LESS = 51
    GREATER = 52


Step = tuple[Op, int]
Recipe = tuple[Step, ...]


class RecipeError(GuestprofError):
    """A recipe cannot be followed in the guest as it is now. `cause` is a clause that says why."""


class Surroundings(NamedTuple):
    """All that a recipe can look at, beside its inputs."""

    read: Read
    bias: int = 0
    cpu: int = 0
    registers: Mapping[int, int] = {}


def _divide(dividend: int, divisor: int) -> int:
    """Divide as C does, which rounds towards zero."""
    if not divisor:
        raise RecipeError("it divides by zero")
    quotient = abs(dividend) // abs(divisor)
    return quotient if (dividend < 0) == (divisor < 0) else -quotient


_BINARY: dict[Op, Callable[[int, int], int]] = {
    Op.ADD: operator.add,
    Op.SUBTRACT: operator.sub,
    Op.MULTIPLY: operator.mul,
    Op.DIVIDE: _divide,
    Op.REMAINDER: lambda a, b: a - b * _divide(a, b),
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.XOR: operator.xor,
    Op.SHIFT_LEFT: lambda a, b: a << (b & 63),
    Op.SHIFT_RIGHT: lambda a, b: a >> (b & 63),
    Op.EQUAL: operator.eq,
    Op.LESS: operator.lt,
    Op.GREATER: operator.gt,
}


def follow(recipe: Recipe, around: Surroundings, inputs: Sequence[int] = ()) -> int:
    """Return the unsigned 64-bit word that a recipe gives. Raises RecipeError if it gives none."""
    stack: list[int] = []
    at = 0
    while at < len(recipe):
        op, n = recipe[at]
        at += 1
        if op < Op.OFFSET:
            stack.append(_pushed(op, n, around, inputs) & _WORD)
        elif op < Op.SKIP:
            stack[-1] = _changed(op, n, stack[-1], around.read) & _WORD
        elif op < Op.ADD:
            if op == Op.SKIP or not stack.pop():
                at += n
        else:
            right, left = stack.pop(), stack.pop()
            if n:
                left, right = signed(left, 64), signed(right, 64)
            stack.append(_BINARY[op](left, right) & _WORD)
    return stack[-1]


def uses_vcpu(recipe: Recipe) -> bool:
    """Return whether a recipe may give another result for each vCPU."""
    return any(op in (Op.CPU, Op.REGISTER) for op, _ in recipe)


def _pushed(op: Op, n: int, around: Surroundings, inputs: Sequence[int]) -> int:
    match op:
        case Op.ADDRESS:
            return n + around.bias
        case Op.INPUT:
            return inputs[n]
        case Op.CPU:
            return around.cpu
        case Op.REGISTER if n not in around.registers:
            raise RecipeError("it needs a register that is not shown for this guest")
        case Op.REGISTER:
            return around.registers[n]
    return n


def _changed(op: Op, n: int, word: int, read: Read) -> int:
    match op:
        case Op.OFFSET:
            return word + n
        case Op.OFFSET_UNLESS_NULL:
            return word + n if word else 0
        case Op.LOAD:
            if len(data := read(word, n)) < n:
                raise RecipeError(f"it reads {word:#x}, which is not mapped to RAM")
            return int.from_bytes(data, "little")
        case Op.UNSIGNED:
            return word % (1 << n)
        case Op.SIGNED:
            return signed(word, n)
        case Op.CHECK_NOT_NULL if not word:
            raise RecipeError("it follows a null pointer")
        case Op.CHECK_BELOW if word >= n:
            raise RecipeError(f"it takes element {signed(word, 64)} of an array of {n}")
    return word
