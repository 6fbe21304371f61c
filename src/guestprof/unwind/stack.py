"""The stack that came with a sample."""

import struct

from guestprof.machine import CONSTANT, PAGE, Expression, StackCopy

Registers = dict[int, int | None]

_WORDS = {4: struct.Struct("<I"), 8: struct.Struct("<Q")}


class Stack:
    """Reads words from the copied pieces of a stack, and notes what it was asked for in vain."""

    def __init__(self, pieces: StackCopy, word_size: int) -> None:
        self.word_size = word_size
        self._pieces = [(start, len(data) - word_size, data) for start, data in pieces]
        self._word = _WORDS[word_size]
        self._mask = (1 << 8 * word_size) - 1
        # The last address that was asked for and had not been copied.
        self.lacked: int | None = None
        # If set, gets each word that is read, by its address.
        self.log: dict[int, int] | None = None

    def evaluate(self, expression: Expression, registers: Registers) -> int | None:
        """Return the expression's value, or None if it needs a register or a word that we lack."""
        value = 0 if expression[0] == CONSTANT else registers.get(expression[0])
        if value is None:
            return None
        value += expression[1]
        for offset in expression[2:]:
            for start, last, data in self._pieces:
                if 0 <= value - start <= last:
                    (word,) = self._word.unpack_from(data, value - start)
                    if self.log is not None:
                        self.log[value] = word
                    value = word + offset
                    break
            else:
                self.lacked = value & self._mask
                return None
        return value & self._mask

    def word(self, address: int) -> int | None:
        return self.evaluate((CONSTANT, address, 0), {})

    def piece_at(self, address: int | None) -> tuple[int, bytes]:
        """Return a piece that holds an address, if reading it directly gives what `word` would.

        Otherwise the result is empty. That includes while `log` is set, which would miss the reads.
        """
        if address is not None and self.log is None:
            for index, (start, _, data) in enumerate(self._pieces):
                if 0 <= address - start < len(data):
                    for other, _, earlier in self._pieces[:index]:
                        if -len(earlier) < other - start < len(data):
                            return 0, b""
                    return start, data
        return 0, b""

    def depth_to(self, address: int) -> int | None:
        """Return the address's distance from the start of a piece that ends a little before it."""
        beyond = ((address - start, len(data)) for start, _, data in self._pieces)
        return next(
            (depth for depth, size in beyond if size - self._word.size < depth < 4 * size), None
        )

    def link_to(self, address: int) -> int | None:
        """Return the address of the word in `log` that pointed to `address`, on another stack."""
        near = (
            (value, at) for at, value in (self.log or {}).items() if -16 <= address - value < PAGE
        )
        return min(near, default=(0, None))[1]
