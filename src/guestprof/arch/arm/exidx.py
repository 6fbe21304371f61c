"""Arm's own unwind tables, .ARM.exidx and .ARM.extab. They hold only in a function's body."""

import struct
from bisect import bisect_right
from collections.abc import Iterator

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import signed
from guestprof.machine import Expression, Rule, plus, word_at

_SP, _LINK, _PC = 13, 14, 15
_CANNOT_UNWIND, _COMPACT, _FINISH = 1, 1 << 31, 0xB0


class ExidxTable:
    """One file's unwind rules. `index` and `extra` are the two sections, each with its address."""

    def __init__(
        self, isa: InstructionSet, index: tuple[int, bytes], extra: tuple[int, bytes]
    ) -> None:
        self._isa, self._extra = isa, extra
        base, data = index
        rows = enumerate(struct.iter_unpack("<II", data[: len(data) & -8]))
        self._entries = sorted(
            (base + 8 * n + signed(start, 31) & -2, word, base + 8 * n + 4)
            for n, (start, word) in rows
        )

    def rule_at(self, address: int) -> Rule | None:
        """Return the rule for the function at an address, or None if we can read none."""
        index = bisect_right(self._entries, address, key=lambda entry: entry[0]) - 1
        if index < 0 or self._entries[index][1] == _CANNOT_UNWIND:
            return None
        try:
            return self._run(iter(self._program(*self._entries[index][1:])))
        except (struct.error, StopIteration):
            return None

    def _program(self, word: int, place: int) -> bytes:
        """Return the unwind opcodes that an index entry's word at `place` holds or points to."""
        if word & _COMPACT:
            return word.to_bytes(4, "big")[1:]
        base, data = self._extra
        at = place + signed(word, 31) - base
        if at < 0:
            raise struct.error
        (word,) = struct.unpack_from("<I", data, at)
        if word >> 24 == 0x80:
            return data[at : at + 3][::-1]
        # The count of further words follows the model's number, or else a personality routine.
        at, skip = (at, 1) if word & _COMPACT else (at + 4, 0)
        count = struct.unpack_from("<I", data, at)[0].to_bytes(4, "big")[skip]
        words = struct.unpack_from(f"<{count + 1}I", data, at)
        return struct.pack(f">{count + 1}I", *words)[skip + 1 :]

    def _run(self, program: Iterator[int]) -> Rule | None:
        """Return the rule for unwind opcodes, or None if one forbids unwinding or is unknown."""
        sp: Expression = (_SP, 0)
        restored: dict[int, Expression] = {}
        while (op := next(program, _FINISH)) != _FINISH:
            popped = 0
            if op < 0x80:
                sp = plus(sp, (4 + 4 * (op & 63)) * (-1 if op & 64 else 1))
            elif op < 0x90:
                if not (popped := (op << 8 & 0xF00 | next(program)) << 4):
                    return None
            elif op < 0xA0:
                sp = restored.get(op & 15, (op & 15, 0))
            elif op < 0xB0:
                popped = (2 << (op & 7)) - 1 << 4 | (op & 8) << 11
            elif op == 0xB1:
                popped = next(program) & 15
            elif op == 0xB2:
                sp = plus(sp, 0x204 + 4 * _leb128(program))
            elif op in (0xB3, 0xC8, 0xC9):  # Floating-point registers.
                sp = plus(sp, 8 * (next(program) % 16 + 1) + 4 * (op == 0xB3))
            elif op & 0xF8 in (0xB8, 0xD0):
                sp = plus(sp, 8 * (op % 8 + 1) + 4 * (op < 0xD0))
            else:
                return None
            for register in range(16):
                if popped >> register & 1:
                    restored[register], sp = word_at(sp), plus(sp, 4)
            sp = restored.pop(_SP, sp)
        saved = tuple((n, restored[n]) for n in self._isa.frame_bases if n in restored)
        # A frame that saves both the PC and the link register is an exception's.
        is_trap = _PC in restored and _LINK in restored
        return Rule(restored.get(_PC) or restored.get(_LINK, (_LINK, 0)), sp, saved, is_trap)


def _leb128(program: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(program)) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift
