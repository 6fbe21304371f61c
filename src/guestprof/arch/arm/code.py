"""What Arm and Thumb instructions do to the stack and to the flow of control."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache

import capstone

from guestprof.arch.arm.exidx import ExidxTable
from guestprof.arch.instruction_set import Sections, UnwindTable
from guestprof.arch.linking import IS_BANKED, OTHER_SP, TRAP_PC, TRAP_STATUS, LinkingCode, lose
from guestprof.machine import CONSTANT, Action, Effect, Flow, Instruction, Privilege, Rule

_SP, _LINK, _PC = 13, 14, 15
_REGISTERS = {f"r{n}": n for n in range(16)} | {
    "sb": 9,
    "sl": 10,
    "fp": 11,
    "ip": 12,
    "sp": _SP,
    "lr": _LINK,
    "pc": _PC,
}

_CONDITION = "(?:eq|ne|cs|hs|cc|lo|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)"
_BRANCH = re.compile(rf"(b|bl|blx|bx|cbz|cbnz)({_CONDITION})?")
_ONLY_READS = re.compile(r"cmp|cmn|tst|teq|str(?!ex)|stm|mcr|msr|pld|vst|vld")
_MEMORY = re.compile(r"(\w+), \[(\w+)(?:, #(-?\w+))?\](!?)(?:, #(-?\w+))?")

# What a Cortex-M puts in the link register for a handler, and the bits that describe the frame.
_EXCEPTION_RETURN, _ON_PROCESS_STACK, _WITHOUT_FLOATS = 0xFFFF_FF00, 4, 0x10
_WAS_PADDED = 1 << 9
# In the status that a Cortex-M saves, the Thumb bit is set and the four bits below it are clear.
_IS_THUMB, _ALWAYS_KNOWN = 1 << 24, 0x1F << 20
# The A profile's status word.
_USER_MODE, _KERNEL_MODES, _THUMB_STATE = 0x10, (0x11, 0x12, 0x13, 0x17, 0x1A, 0x1B, 0x1F), 0x20
_RETURN_BY_LINK = re.compile(r"subs pc, lr, #(\w+)|movs pc, lr|eret")
# A change of mode, or a push on the stack of another mode.
_CHANGES_STACK = re.compile(r"srs|cps.*#|msr cpsr_\w*c, #")
# The bytes of rfe, ldm with the status, subs and movs in Arm code, and of rfe and subs in Thumb.
_TRAP_RETURN_BYTES = re.compile(
    rb"\x00\x0a\xbd\xf8|[\x80-\xff]\xfd\xe8|\xf0\x5e\xe2|\x0e\xf0\xb0\xe1|\xbd\xe9\x00\xc0|\xde\xf3"
)

_Meaning = tuple[Flow, int | None, tuple[Effect, ...]]


@cache
def code_of_kind(is_thumb: bool, is_microcontroller: bool) -> "ArmCode":
    return ArmCode(is_thumb, is_microcontroller)


class ArmCode(LinkingCode):
    """Code of one kind, Arm or Thumb."""

    word_size, longest_call = 4, 4
    sp, link = _SP, _LINK
    has_data_in_code = True

    def __init__(self, is_thumb: bool, is_microcontroller: bool) -> None:
        fp = self.fp = 7 if is_thumb else 11
        super().__init__(range(4, 12), register_count=15)
        self.frame_record_rule = Rule((fp, 4, 0), (fp, 8), ((fp, (fp, 0, 0)),))
        self._is_thumb, self._is_microcontroller = is_thumb, is_microcontroller
        self.mode_bit = int(is_thumb)
        self.link_at_reset = 0xFFFF_FFFF if is_microcontroller else 0
        self.other_stack_pointers = (OTHER_SP,) if is_microcontroller else ()
        self.trap_rule = self.trap_rule._replace(saved=((IS_BANKED, (IS_BANKED, 0)),))
        self._mode = capstone.CS_MODE_THUMB if is_thumb else capstone.CS_MODE_ARM
        self._mode |= capstone.CS_MODE_MCLASS if is_microcontroller else 0
        self._capstone = capstone.Cs(capstone.CS_ARCH_ARM, self._mode)

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        at = conditional = 0
        while at < len(code):
            size = 2 if self._is_thumb and code[at + 1 : at + 2] < b"\xe8" else 4
            piece = code[at : at + size]
            if len(piece) < size:
                return
            is_conditional = conditional > 0 if self._is_thumb else piece[3] < 0xE0
            conditional -= 1
            meaning: _Meaning = Flow.NEXT, None, ()
            if size == 2 and piece[1] == 0xBF and (mask := piece[0] & 15):
                # `it`, which capstone would remember and apply to whatever it is asked next.
                conditional = 5 - (mask & -mask).bit_length()
            else:
                meaning = self._meaning(piece, address + at, is_conditional)
            yield Instruction(address + at, size, *meaning)
            at += size

    def _meaning(self, piece: bytes, address: int, is_conditional: bool) -> _Meaning:
        """What is not sure to happen is taken not to, which is true of one path at least."""
        for _, size, name, operands in self._capstone.disasm_lite(piece, address, 1):
            flow, target, effects = self._plain_meaning(name.partition(".")[0], operands)
            if not is_conditional or flow is Flow.CALL:
                return flow, target, effects
            if flow is Flow.NEXT:
                return flow, None, ()
            return Flow.BRANCH, address + size if flow is Flow.RETURN else target, ()
        return Flow.DEAD_END, None, ()

    def _plain_meaning(self, name: str, operands: str) -> _Meaning:
        if branch := _BRANCH.fullmatch(name):
            target = int(operands.partition("#")[2], 0) & 0xFFFF_FFFF if "#" in operands else None
            if branch[1] in ("bl", "blx"):
                return Flow.CALL, target, lose(_LINK)
            if operands == "lr":
                return Flow.RETURN, None, ()
            return Flow.BRANCH if branch[2] or name.startswith("cb") else Flow.JUMP, target, ()
        if effects := self._trap_return(name, operands):
            return Flow.TRAP_RETURN, None, effects
        if _CHANGES_STACK.match(f"{name} {operands}"):
            return Flow.NEXT, None, lose(_SP)
        if name in ("udf", "bkpt", "trap", "eret") or name.startswith("rfe") or "^" in operands:
            return Flow.DEAD_END, None, ()
        effects = self._effects(name, operands)
        to_pc = [
            each for each in effects if each.register == _PC and each.action is not Action.STORE
        ]
        if not to_pc:
            return Flow.JUMP if name in ("tbb", "tbh") else Flow.NEXT, None, effects
        if (to_pc[0].action, to_pc[0].base) not in ((Action.LOAD, _SP), (Action.SET, _LINK)):
            return Flow.JUMP, None, ()
        # Popping the PC is popping the link register and returning to that.
        return (
            Flow.RETURN,
            None,
            tuple(e._replace(register=_LINK) if e in to_pc else e for e in effects),
        )

    def _trap_return(self, name: str, operands: str) -> tuple[Effect, ...]:
        """Return the effects of an instruction that returns from a trap, or none for any other."""
        if (name, operands) == ("rfeia", "sp!"):
            loads = (Effect(Action.LOAD, TRAP_PC, _SP), Effect(Action.LOAD, TRAP_STATUS, _SP, 4))
            return *loads, Effect(Action.SET, _SP, _SP, 8)
        banked = Effect(Action.SET, IS_BANKED, CONSTANT)
        if found := _RETURN_BY_LINK.fullmatch(f"{name} {operands}".strip()):
            return Effect(Action.SET, TRAP_PC, _LINK, -int(found[1] or "0", 0)), banked
        if name == "ldm" and operands.startswith("sp!") and operands.endswith("pc} ^"):
            popped = self._effects(name, operands.removesuffix(" ^"))
            return *(
                e._replace(register=TRAP_PC) if e.register == _PC else e for e in popped
            ), banked
        return ()

    def _effects(self, name: str, operands: str) -> tuple[Effect, ...]:
        first, *rest = operands.split(", ")
        if "{" in operands:
            return self._many(name, first, operands.partition("{")[2].rstrip("}").split(", "))
        register = _REGISTERS.get(first)
        if (
            name in ("ldr", "str")
            and (memory := _MEMORY.fullmatch(operands))
            and memory[2] in _REGISTERS
        ):
            base, offset = _REGISTERS[memory[2]], int(memory[3] or "0", 0)
            if base == _PC and name == "ldr":
                return (Effect(Action.SET, register, CONSTANT),)
            moved = offset if memory[4] else int(memory[5] or "0", 0)
            update = (Effect(Action.SET, base, base, moved),) if moved else ()
            return *self.access(name == "ldr", register, base, offset), *update
        if _ONLY_READS.match(name):
            return ()
        if name in ("add", "sub", "addw", "subw") and rest[-1].startswith("#") and len(rest) <= 2:
            source = _REGISTERS.get(rest[0]) if len(rest) == 2 else register
            amount = int(rest[-1][1:], 0)
            return (Effect(Action.SET, register, source, amount if name[0] == "a" else -amount),)
        if name in ("mov", "movw", "movt") and len(rest) == 1:
            return (Effect(Action.SET, register, _REGISTERS.get(rest[0], CONSTANT)),)
        has_two_results = re.match(r"ldrd|ldrexd|[su]m(ull|lal|aal)", name)
        return lose(register) + lose(_REGISTERS.get(rest[0]) if has_two_results else None)

    def _many(self, name: str, first: str, names: list[str]) -> tuple[Effect, ...]:
        """An instruction with a list of registers."""
        registers = [_REGISTERS.get(each) for each in names]
        size = len(names) * (8 if names[0].startswith("d") else 4)
        is_push = name in ("push", "vpush") or (name == "stmdb" and first == "sp!")
        if not is_push and name not in ("pop", "vpop") and (name, first) != ("ldm", "sp!"):
            changed = [
                *registers * name.startswith("ldm"),
                _REGISTERS.get(first[:-1]) if "!" in first else None,
            ]
            return sum(map(lose, changed), ())
        start, distance = (-size, -size) if is_push else (0, size)
        slots = (
            self.access(not is_push, each, _SP, start + 4 * n)
            for n, each in enumerate(registers)
            if each is not None
        )
        return *sum(slots, ()), Effect(Action.SET, _SP, _SP, distance)

    def calls_ending_at(self, code: bytes, address: int) -> list[int | None]:
        sizes = (4, 2) if self._is_thumb else (4,)
        found = (next(self.decode(code[-size:], address - size), None) for size in sizes)
        return [
            each.target for each in found if each and each.flow is Flow.CALL and each.end == address
        ]

    def plain_addresses(self, address: int) -> Iterator[int]:
        """The low bit says Thumb. An address of the other kind is left as none at all."""
        yield address & -2 if address & 1 == self._is_thumb else 0

    def other_instruction_set(self, saved: int) -> "ArmCode | None":
        is_other = not self._is_microcontroller and saved & 1 != self._is_thumb
        return code_of_kind(not self._is_thumb, False) if is_other else None

    def is_exception_return(self, pc: int) -> bool:
        return self._is_microcontroller and _EXCEPTION_RETURN <= pc != self.link_at_reset

    def hides_interrupted_stack(self, saved: int, registers: Mapping[int, int | None]) -> bool:
        is_elsewhere = self.is_exception_return(saved) and saved & _ON_PROCESS_STACK
        return bool(is_elsewhere) and registers.get(OTHER_SP) is None

    def exception_frame(
        self,
        saved: int,
        sp: int,
        read_word: Callable[[int], int | None],
        registers: Mapping[int, int | None],
    ) -> Rule | None:
        if not self.is_exception_return(saved) or self.hides_interrupted_stack(saved, registers):
            return None
        places = [sp]
        if saved & _ON_PROCESS_STACK:
            places = [registers[OTHER_SP] or 0]
            if registers.get(_PC) == saved:
                # The CPU is returning. It may have changed stacks, and popped the frame too.
                places += [sp, sp - 32]
        for at in places:
            status = read_word(at + 28)
            if status is None or status & _ALWAYS_KNOWN == _IS_THUMB:
                return self._frame_at(at, saved, status or 0)
        return None

    def _frame_at(self, sp: int, saved: int, status: int) -> Rule:
        size = (32 if saved & _WITHOUT_FLOATS else 104) + (4 if status & _WAS_PADDED else 0)
        return Rule(
            (CONSTANT, sp + 24, 0), (CONSTANT, sp + size), ((_LINK, (CONSTANT, sp + 20, 0)),), True
        )

    def may_return_from_trap(self, code: bytes) -> bool:
        return not self._is_microcontroller and bool(_TRAP_RETURN_BYTES.search(code))

    def interrupted_privilege(self, status: int) -> Privilege | None:
        mode = status & 0x1F
        return (
            Privilege.USER
            if mode == _USER_MODE
            else Privilege.KERNEL
            if mode in _KERNEL_MODES
            else None
        )

    def interrupted_set(self, status: int) -> "ArmCode":
        return code_of_kind(bool(status & _THUMB_STATE), self._is_microcontroller)

    def own_tables(self, sections: Sections) -> list[UnwindTable]:
        index = sections(".ARM.exidx")
        return [ExidxTable(self, index, sections(".ARM.extab") or (0, b""))] if index else []
