"""The stack that came with a sample."""

import struct

from guestprof.machine import CONSTANT, Expression, StackCopy

Registers = dict[int, int | None]

# How far from a pointer into another stack the first word that a walk wants there may be.
_NEAR = 512


class Stack:
    def __init__(self, pieces: StackCopy, word_size: int) -> None:
        self._pieces = [(start, len(data) - word_size, data) for start, data in pieces]
        self._word = struct.Struct("<Q" if word_size == 8 else "<I")
        self._mask = (1 << 8 * word_size) - 1
        # The last address that was asked for and had not been copied.
        self.lacked: int | None = None

    def evaluate(self, expression: Expression, registers: Registers) -> int | None:
        value = 0 if expression[0] == CONSTANT else registers.get(expression[0])
        if value is None:
            return None
        value += expression[1]
        for offset in expression[2:]:
            for start, last, data in self._pieces:
                if 0 <= value - start <= last:
                    value = self._word.unpack_from(data, value - start)[0] + offset
                    break
            else:
                self.lacked = value & self._mask
                return None
        return value & self._mask

    def depth_to(self, address: int) -> int | None:
        """How long a piece would have had to be, if the address lies a little past its end."""
        beyond = ((address - start, len(data)) for start, _, data in self._pieces)
        return next((depth for depth, size in beyond if size - _NEAR <= depth < 4 * size), None)

    def link_to(self, address: int, below: int) -> int | None:
        """Where the word is that led to an address on another stack, from the frame at `below`."""
        size = self._word.size
        for start, last, data in self._pieces:
            if 0 <= below - start <= last:
                for at in range(
                    max(below - start - size * 4, (below - start) % size), last + 1, size
                ):
                    if -size * 2 <= address - self._word.unpack_from(data, at)[0] < _NEAR:
                        return start + at
        return None
