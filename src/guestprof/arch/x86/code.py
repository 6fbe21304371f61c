"""What x86 instructions do to the stack and to the flow of control."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache

import capstone

from guestprof.arch.instruction_set import InstructionSet, Sections, UnwindTable
from guestprof.arch.x86.far_calls import far_call_targets
from guestprof.arch.x86.orc import OrcTable, interrupt_frame_rule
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

_FLOW = {
    "call": Flow.CALL,
    "jmp": Flow.JUMP,
    "ret": Flow.RETURN,
    **dict.fromkeys(("iret", "iretd", "iretq"), Flow.TRAP_RETURN),
    **dict.fromkeys(("sysret", "sysretq", "sysexit", "sysexitq"), Flow.USER_RETURN),
    **dict.fromkeys(("loop", "loope", "loopne"), Flow.BRANCH),
    **dict.fromkeys(("ud0", "ud1", "ud2", "int3", "ljmp", "retf", "retfq"), Flow.DEAD_END),
}
_ONLY_READS = frozenset(("cmp", "test", "bt", "mul", "div", "idiv", "out", "nop", "call", "jmp"))
_WRITES_BOTH = frozenset(("xchg", "xadd"))

_NUMBER = re.compile(r"-?(?:0x[0-9a-f]+|\d+)")
_MEMORY = re.compile(r"(?:(\w+) ptr )?\[(\w+)(?: ([-+]) (0x[0-9a-f]+|\d+))?\]")

# capstone decodes all that it is given before it returns the first instruction. Most callers
# want only one block, so the first step is short.
_FIRST_STEP, _LATER_STEP = 32, 96
_MOST_REMEMBERED = 1 << 14
_OPERAND_SIZE_PREFIX = 0x66


@cache
def code_of_width(bits: int) -> "X86Code":
    return X86Code(bits)


class X86Code(InstructionSet):
    """A frame, with addresses rising upwards:

    | return address |  <- sp at the first instruction, and fp + word once the record is made
    | caller's fp    |  <- fp
    | locals         |  <- sp
    """

    longest_call = 8

    def __init__(self, bits: int) -> None:
        word = self.word_size = bits // 8
        wide = bits == 64
        self.sp, self.fp, self._bx = (7, 6, 3) if wide else (4, 5, 3)
        prefix, self._word_name = ("r", "qword") if wide else ("e", "dword")
        self._whole = {f"{prefix}sp": self.sp, f"{prefix}bp": self.fp, f"{prefix}bx": self._bx}
        self._whole |= {f"r{n}": n for n in range(12, 16)} if wide else {"esi": 6, "edi": 7}
        self._any_part = {
            part: number for name, number in self._whole.items() for part in _parts_of(name)
        }
        self.preserved = tuple(n for n in self._whole.values() if n != self.sp)
        self.frame_bases = (self.fp, self._bx)
        self.entry_rule = Rule((self.sp, 0, 0), (self.sp, word))
        self.frame_record_rule = Rule(
            (self.fp, word, 0), (self.fp, 2 * word), ((self.fp, (self.fp, 0, 0)), (self._bx, None))
        )
        # A 32-bit CPU saves no stack pointer when the privilege stays the same.
        self.trap_rule = (
            interrupt_frame_rule((self.sp, 0))
            if wide
            else Rule((self.sp, 0, 0), (self.sp, 12), (), True, (self.sp, 4, 0))
        )
        # An error code, and the vector number that a stub pushes before it jumps to shared code.
        self.trap_frame_offsets = (0, word, 2 * word)
        mode = capstone.CS_MODE_64 if wide else capstone.CS_MODE_32
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, mode)
        # Compilers write the same few thousand instructions over and over.
        self._known_effects = lru_cache(_MOST_REMEMBERED)(self._effects)

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        offset = 0
        while True:
            step = _LATER_STEP if offset else _FIRST_STEP
            piece, before = code[offset : offset + step], offset
            for at, size, text, operands in self._capstone.disasm_lite(piece, address + offset):
                if (
                    text == "push"
                    and code[offset] == _OPERAND_SIZE_PREFIX
                    and _NUMBER.fullmatch(operands)
                ):
                    # A trap stub may build a word from pushes of 16 bits.
                    yield Instruction(at, size, Flow.NEXT, None, (self._move_sp(-2),))
                else:
                    yield self._instruction(at, size, text.rpartition(" ")[2], operands)
                offset += size
            if offset == before:
                return

    def calls_ending_at(self, code: bytes, address: int) -> list[int | None]:
        targets: list[int | None] = []
        if code[-5:-4] == b"\xe8":
            distance = int.from_bytes(code[-4:], "little", signed=True)
            targets.append((address + distance) % (1 << 8 * self.word_size))
        if any(_is_indirect_call(code[-size:]) for size in range(2, len(code) + 1)):
            targets.append(None)
        return targets

    def far_call_targets(self, code: bytes, address: int) -> set[int]:
        return far_call_targets(self._capstone, code, address) if self.word_size == 8 else set()

    def may_return_from_trap(self, code: bytes) -> bool:
        return (b"\x48\xcf" if self.word_size == 8 else b"\xcf") in code

    def saved_user_sp(self, trap: Rule) -> Expression | None:
        # A 32-bit CPU pushes it only when the privilege changes.
        return super().saved_user_sp(trap) if self.word_size == 8 else trap.sp

    def interrupted_privilege(self, status: int) -> Privilege | None:
        if not 8 <= status < 0x1000:  # A code selector, from a table of any sane size.
            return None
        return Privilege.USER if status & 3 == 3 else Privilege.KERNEL

    def own_tables(self, sections: Sections) -> list[UnwindTable]:
        addresses, entries = sections(".orc_unwind_ip"), sections(".orc_unwind")
        if self.word_size == 8 and addresses and entries:
            return [OrcTable(*addresses, entries[1])]
        return []

    def _instruction(self, address: int, size: int, name: str, operands: str) -> Instruction:
        flow = _FLOW.get(name, Flow.BRANCH if name.startswith("j") else Flow.NEXT)
        if flow is Flow.NEXT:
            end = address + size if "rip" in operands else 0
            effects = self._known_effects(name, operands, end)
            return Instruction(address, size, flow, None, effects)
        if flow is Flow.RETURN:
            arguments = (self._move_sp(int(operands, 0)),) if operands else ()
            return Instruction(address, size, flow, None, self._pop(None) + arguments)
        target = int(operands, 0) if _NUMBER.fullmatch(operands) else None
        if flow is not Flow.CALL:
            return Instruction(address, size, flow, target, ())
        if target == address + size:  # How 32-bit code learns its own address.
            return Instruction(address, size, Flow.NEXT, None, self._push(None))
        return Instruction(address, size, flow, target, self._push(None))

    def _push(self, register: int | None) -> tuple[Effect, ...]:
        down = -self.word_size
        return Effect(Action.STORE, register, self.sp, down), self._move_sp(down)

    def _pop(self, register: int | None) -> tuple[Effect, ...]:
        if register == self.sp:
            return (Effect(Action.SET, self.sp, None),)
        return Effect(Action.LOAD, register, self.sp), self._move_sp(self.word_size)

    def _move_sp(self, distance: int) -> Effect:
        return Effect(Action.SET, self.sp, self.sp, distance)

    def _effects(self, name: str, operands: str, end: int) -> tuple[Effect, ...]:
        """Return an instruction's effects. `end` is needed only for an operand relative to rip."""
        if name in ("push", "pushfq", "pushfd"):
            return self._push(self._whole.get(operands))
        if name in ("pop", "popfq", "popfd"):
            return self._pop(self._whole.get(operands))
        if name == "pushal":
            return sum((self._push(None if n == self.sp else n) for n in range(8)), ())
        if name == "popal":
            return sum(
                (self._pop(n if n in self.preserved else None) for n in range(7, -1, -1)), ()
            )
        if name == "leave":
            return Effect(Action.SET, self.sp, self.fp), *self._pop(self.fp)
        if name == "cpuid":
            return (Effect(Action.SET, self._bx, None),)
        first, _, second = operands.partition(", ")
        if name == "enter":
            record = Effect(Action.SET, self.fp, self.sp)
            return *self._push(self.fp), record, self._move_sp(-int(first, 0))
        if name in _ONLY_READS:
            return ()
        if name in _WRITES_BOTH:
            written = (self._any_part.get(operand) for operand in (first, second))
            return tuple(Effect(Action.SET, n, None) for n in written if n is not None)
        if first in self._any_part:
            return (self._write(name, first, second, end),)
        if slot := self._slot(first):
            return (
                Effect(Action.STORE, self._whole.get(second) if name == "mov" else None, *slot),
            )
        return ()

    def _write(self, name: str, first: str, second: str, end: int) -> Effect:
        register = self._any_part[first]
        number = self._signed(second) if _NUMBER.fullmatch(second) else None
        if name in ("mov", "movabs") and number is not None and register == self.sp:
            return Effect(Action.SET, register, CONSTANT, number)
        if name == "xor" and first == second and register == self.fp:
            return Effect(Action.SET, register, CONSTANT)
        if first not in self._whole:
            return Effect(Action.SET, register, None)
        if name in ("add", "sub") and number is not None:
            return Effect(Action.SET, register, register, number if name == "add" else -number)
        if name == "mov" and second in self._whole:
            return Effect(Action.SET, register, self._whole[second])
        if name in ("mov", "lea") and (slot := self._slot(second)):
            return Effect(Action.LOAD if name == "mov" else Action.SET, register, *slot)
        if name == "lea" and (memory := _MEMORY.fullmatch(second)) and memory[2] == "rip":
            return Effect(Action.SET, register, CONSTANT, end + _displacement(memory))
        return Effect(Action.SET, register, None)

    def _slot(self, operand: str) -> tuple[int, int] | None:
        """The base and offset of a word in the frame."""
        memory = _MEMORY.fullmatch(operand)
        if not memory or memory[1] not in (None, self._word_name):
            return None
        base = self._whole.get(memory[2])
        return (base, _displacement(memory)) if base in (self.sp, self.fp) else None

    def _signed(self, text: str) -> int:
        half = 1 << 8 * self.word_size - 1
        return (int(text, 0) + half) % (2 * half) - half


def _displacement(memory: re.Match[str]) -> int:
    return int(memory[3] + memory[4], 0) if memory[3] else 0


def _parts_of(name: str) -> tuple[str, ...]:
    if name[1].isdigit():
        return name, f"{name}d", f"{name}w", f"{name}b"
    short = name[1:]
    return name, f"e{short}", short, *(("bl", "bh") if short == "bx" else (f"{short}l",))


def _is_indirect_call(code: bytes) -> bool:
    """Whether `code` is exactly FF /2 with its operand."""
    if code[0] != 0xFF or code[1] >> 3 & 7 != 2:
        return False
    mode, base = code[1] >> 6, code[1] & 7
    has_index = mode != 3 and base == 4
    if has_index and len(code) > 2:
        base = code[2] & 7
    displacement = (4 if base == 5 else 0, 1, 4, 0)[mode]
    return len(code) == 2 + has_index + displacement
