"""Linux's ORC unwind tables, in the layouts from before and after Linux 6.4."""

import numpy as np

from guestprof.machine import OUTERMOST, Expression, Rule, plus, word_at

_DX, _BX, _DI, _BP, _SP, _R10, _R13 = 1, 3, 5, 6, 7, 10, 13

# ORC's own numbers for what an offset is added to.
_UNDEFINED, _FROM_PREVIOUS_SP, _FROM_BP, _FROM_SP, _BP_INDIRECT, _SP_INDIRECT = 0, 1, 4, 5, 8, 9
_FROM_REGISTER = {2: _DX, 3: _DI, _FROM_BP: _BP, _FROM_SP: _SP, 6: _R10, 7: _R13}

# Frame types as the old layout numbers them. The new one puts "undefined" and "end" first.
_CALL, _ALL_REGISTERS, _INTERRUPT_FRAME = 0, 1, 2
_NEW_END, _NEW_CALL = 1, 2

# Where `struct pt_regs` has these.
_SAVED_AT = {_R13: 16, _BP: 32, _BX: 40, _R10: 56, _DX: 96, _DI: 112}
_INTERRUPT_FRAME_AT = 128

_ENTRY = np.dtype([("sp_offset", "<i2"), ("bp_offset", "<i2"), ("bases", "u1"), ("flags", "u1")])


def interrupt_frame_rule(frame: Expression) -> Rule:
    """Return the rule for what a 64-bit CPU pushes at a trap: rip, cs, rflags, rsp and ss."""
    return Rule(word_at(frame), word_at(frame, 24), (), True, word_at(frame, 8))


class OrcTable:
    """The unwind rules of one kernel or module.

    `addresses` is the section .orc_unwind_ip, which lies at `base`, and `entries` is .orc_unwind.
    """

    def __init__(self, base: int, addresses: bytes, entries: bytes) -> None:
        count = min(len(addresses) // 4, len(entries) // _ENTRY.itemsize)
        table = np.frombuffer(entries, _ENTRY, count)
        # Each address is relative to its own slot. They are kept relative to the first.
        starts = np.frombuffer(addresses, "<i4", count) + 4 * np.arange(count, dtype=np.int64)
        # Where one object's terminator meets the next one's first entry, the real entry wins.
        order = np.lexsort((table["bases"] & 15 != _UNDEFINED, starts))
        self._base, self._starts, self._entries = base, starts[order], table[order]
        # Nearly all entries are plain calls off sp, and their type number tells the layout.
        plain = table["flags"][table["bases"] & 15 == _FROM_SP] & 3
        self._is_new = 2 * np.count_nonzero(plain == _NEW_CALL) > len(plain)
        self._is_known = 10 * len(plain) > count

    def rule_at(self, address: int) -> Rule | None:
        """Return the rule for the instruction at an address, or None if the table has none."""
        offset = address - self._base
        if not self._is_known or abs(offset) >> 32:
            return None
        index = int(self._starts.searchsorted(offset, "right")) - 1
        if index < 0:
            return None
        sp_offset, bp_offset, bases, flags = self._entries[index].item()
        if bases & 15 == _UNDEFINED:
            # Linux 6.3 moved the old layout's "end" bit up by one.
            is_end = flags & 7 == _NEW_END if self._is_new else flags & 0b1100
            return OUTERMOST if is_end else None
        frame = _frame_address(bases & 15, sp_offset)
        if frame is None:
            return None
        kind = (flags & 7) - _NEW_CALL if self._is_new else flags & 3
        saved: dict[int, Expression | None] = {}
        if kind == _CALL:
            rule, saved = Rule(word_at(frame, -8), frame), {_BX: None}
        elif kind == _ALL_REGISTERS:
            rule = interrupt_frame_rule(plus(frame, _INTERRUPT_FRAME_AT))
            saved = {register: word_at(frame, at) for register, at in _SAVED_AT.items()}
        elif kind == _INTERRUPT_FRAME:
            rule = interrupt_frame_rule(frame)
        else:
            return OUTERMOST if kind + _NEW_CALL == _NEW_END else None
        if bases >> 4 == _FROM_PREVIOUS_SP:
            saved[_BP] = word_at(frame, bp_offset)
        elif bases >> 4 == _FROM_BP:
            saved[_BP] = (_BP, bp_offset, 0)
        return rule._replace(saved=tuple(saved.items()))


def _frame_address(base: int, offset: int) -> Expression | None:
    """Return the caller's stack pointer for an entry's base and offset, if the base is known."""
    if base == _SP_INDIRECT:
        return _SP, 0, offset
    if base == _BP_INDIRECT:
        return _BP, offset, 0
    return (_FROM_REGISTER[base], offset) if base in _FROM_REGISTER else None
