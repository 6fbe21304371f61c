"""What RISC-V instructions do to the stack and to the flow of control."""

from collections.abc import Iterator

from guestprof.arch.linking import TRAP_PC, TRAP_STATUS, LinkingCode, lose, signed
from guestprof.machine import CONSTANT, Action, Effect, Flow, Instruction, Privilege, Read, Rule

_LINK, _SP, _ALTERNATE_LINK, _FP = 1, 2, 5, 8

_LOAD, _IMMEDIATE, _AUIPC, _STORE, _LUI = 0x03, 0x13, 0x17, 0x23, 0x37
_BRANCH, _JALR, _JAL, _SYSTEM = 0x63, 0x67, 0x6F, 0x73
# Besides those above: 32-bit arithmetic, atomics, and arithmetic on registers.
_WRITES_REGISTER = (_LOAD, _IMMEDIATE, _SYSTEM, 0x1B, 0x2F, 0x33, 0x3B)
_TRAP_RETURNS = (0x1020_0073, 0x3020_0073)
_EBREAK = 0x0010_0073
# sepc, mepc, sstatus and mstatus.
_TRAP_REGISTERS = {0x141: TRAP_PC, 0x341: TRAP_PC, 0x100: TRAP_STATUS, 0x300: TRAP_STATUS}
_PREVIOUS_PRIVILEGES = 0x1900
# `jr t0`, in both sizes.
_ROUTINE_RETURNS = (0x8282, 0x0002_8067)
_LONGEST_ROUTINE = 32

# Flow, the distance to a direct target, and effects.
_Meaning = tuple[Flow, int | None, tuple[Effect, ...]]


def _gather(word: int, top: int, places: tuple[int, ...]) -> int:
    """A scattered constant: the instruction's bits from `top` downwards go to `places`."""
    return sum((word >> top - index & 1) << place for index, place in enumerate(places))


def _set(register: int, base: int | None, offset: int = 0) -> _Meaning:
    effect = Effect(Action.SET, register, CONSTANT if base == 0 else base, offset)
    return Flow.NEXT, None, (effect,) if register else ()


def _jump(link: int, distance: int | None) -> _Meaning:
    if link == _ALTERNATE_LINK:
        # A call of the compiler's routine that saves registers (-msave-restore). It comes straight
        # back, with a frame made.
        return Flow.NEXT, distance, lose(_SP)
    return (Flow.CALL, distance, lose(_LINK)) if link == _LINK else (Flow.JUMP, distance, ())


def _jump_to_register(link: int, base: int) -> _Meaning:
    return (Flow.RETURN, None, ()) if (link, base) == (0, _LINK) else _jump(link, None)


def _with_constants(word: int, constants: dict[int, int]) -> tuple[Effect, ...]:
    """Return the effect of a shift, a sum or a difference whose last operand is in `constants`.

    There is none for any other instruction.
    """
    result = word >> 7 & 31
    if word & 3 == 3:
        first, second, kind = word >> 15 & 31, word >> 20 & 31, word & 0xFE00_707F
        is_shift, sign = kind == 0x1013, {0x33: 1, 0x4000_0033: -1}.get(kind)
    else:
        first, second, kind = result, word >> 2 & 31, word & 0xF003
        is_shift, sign = kind == 0x0002, 1 if kind == 0x9002 else None
    if is_shift and first in constants:
        return (Effect(Action.SET, result, CONSTANT, constants[first] << second),)
    if sign and second in constants:
        return (Effect(Action.SET, result, first, sign * constants[second]),)
    return ()


class RiscvCode(LinkingCode):
    """A frame, with addresses rising upwards:

    |                     |  <- sp at the first instruction, and fp once the record is made
    | saved link register |
    | caller's fp         |
    | locals              |  <- sp
    """

    longest_call = 8
    # gp and tp.
    fixed_registers = (3, 4)
    sp, fp, link, routine_link = _SP, _FP, _LINK, _ALTERNATE_LINK

    def __init__(self, bits: int) -> None:
        super().__init__((8, 9, *range(18, 28)))
        word = self.word_size = bits // 8
        self.frame_record_rule = Rule((_FP, -word, 0), (_FP, 0), ((_FP, (_FP, -2 * word, 0)),))
        # The width field of a load or store of a whole register.
        self._whole = 3 if bits == 64 else 2

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        at = before = 0
        while at < len(code) and at + (size := 4 if code[at] & 3 == 3 else 2) <= len(code):
            word = int.from_bytes(code[at : at + size], "little")
            flow, distance, effects = (
                self._full(word, address + at) if size == 4 else self._compressed(word)
            )
            if word & 0x7F == _JALR and before & 0xFFF == (word >> 15 & 31) << 7 | _AUIPC:
                distance = signed(before & -0x1000, 32) + signed(word >> 20, 12) - 4
            target = (
                None if distance is None else (address + at + distance) % (1 << 8 * self.word_size)
            )
            yield Instruction(address + at, size, flow, target, effects)
            at, before = at + size, word

    def calls_ending_at(self, code: bytes, address: int) -> list[int | None]:
        """Lengths vary, so each reading is tried, the longest first."""
        targets: list[int | None] = []
        for size in (8, 4, 2) if address % 2 == 0 else ():
            *_, last = [None, *self.decode(code[-size:], address - len(code[-size:]))]
            if last and last.end == address and last.flow is Flow.CALL:
                if last.target is None and any(targets):
                    continue  # The second half of a pair that has been read whole.
                targets.append(last.target)
        return list(dict.fromkeys(targets))

    def following_every_load(self) -> "RiscvCode":
        other = RiscvCode(8 * self.word_size)
        other.follows_every_load = True
        other.after_call = tuple(
            each for each in self.after_call if each.register not in self.fixed_registers
        )
        return other

    def routine_from(self, read: Read, address: int) -> list[Instruction]:
        """These routines share their tails, and keep their frame's size in a register meanwhile."""
        path: list[Instruction] = []
        constants: dict[int, int] = {}
        while len(path) < _LONGEST_ROUTINE:
            code = read(address, 4)
            if not (each := next(self.decode(code, address), None)):
                break
            word = int.from_bytes(code[: each.size], "little")
            if word in _ROUTINE_RETURNS:
                return [*path, each]
            path.append(each._replace(effects=_with_constants(word, constants) or each.effects))
            for action, register, base, offset in path[-1].effects:
                if action is not Action.STORE and register is not None:
                    constants.pop(register, None)
                    if base == CONSTANT:
                        constants[register] = offset
            if each.flow is Flow.JUMP and each.target is not None:
                address = each.target
            elif each.flow is Flow.NEXT and each.target is None:
                address = each.end
            else:
                break
        return []

    def may_return_from_trap(self, code: bytes) -> bool:
        return any(word.to_bytes(4, "little") in code for word in _TRAP_RETURNS)

    def interrupted_privilege(self, status: int) -> Privilege | None:
        return Privilege.KERNEL if status & _PREVIOUS_PRIVILEGES else Privilege.USER

    def _move(self, is_load: bool, register: int, base: int, offset: int, width: int) -> _Meaning:
        if width == self._whole:
            return Flow.NEXT, None, self.access(is_load, register or None, base, offset)
        return (
            _set(register, None)
            if is_load
            else (Flow.NEXT, None, self.access(False, None, base, offset))
        )

    def _full(self, word: int, address: int) -> _Meaning:
        code, result, kind, source = word & 0x7F, word >> 7 & 31, word >> 12 & 7, word >> 15 & 31
        constant = signed(word >> 20, 12)
        if code == _JAL:
            places = (20, *range(10, 0, -1), 11, *range(19, 11, -1))
            return _jump(result, signed(_gather(word, 31, places), 21))
        if code == _JALR:
            return _jump_to_register(result, source)
        if code == _BRANCH:
            distance = _gather(word, 31, (12, 10, 9, 8, 7, 6, 5)) | _gather(
                word, 11, (4, 3, 2, 1, 11)
            )
            return Flow.BRANCH, signed(distance, 13), ()
        if code == _LOAD:
            return self._move(True, result, source, constant, kind)
        if code == _STORE:
            return self._move(False, word >> 20 & 31, source, constant & -32 | result, kind)
        if code == _IMMEDIATE and kind == 0:
            return _set(result, source, constant)
        if code == _AUIPC:
            return _set(result, CONSTANT, address + signed(word & -0x1000, 32))
        if code == _LUI:
            # Otherwise the constant does not matter: a stack that starts at one has no more frames.
            value = signed(word & -0x1000, 32) % (1 << 8 * self.word_size)
            return _set(result, CONSTANT, value if self.follows_every_load else 0)
        if word in _TRAP_RETURNS or word == _EBREAK:
            return Flow.DEAD_END if word == _EBREAK else Flow.TRAP_RETURN, None, ()
        if code == _SYSTEM and (result, kind) == (0, 1) and word >> 20 in _TRAP_REGISTERS:
            return _set(_TRAP_REGISTERS[word >> 20], source)
        if code == _SYSTEM and (source, kind) == (0, 2) and word >> 20 in _TRAP_REGISTERS:
            return _set(result, _TRAP_REGISTERS[word >> 20])
        return _set(result if code in _WRITES_REGISTER else 0, None)

    def _compressed(self, word: int) -> _Meaning:
        quadrant, kind, is_wide = word & 3, word >> 13, self.word_size == 8
        first, second = word >> 7 & 31, word >> 2 & 31
        short_first, short_second = 8 + first % 8, 8 + second % 8
        small = signed(word >> 7 & 32 | second, 6)
        # Width 3 is a float on a 32-bit CPU, and so is width 1 on any.
        width = kind & 3
        is_integer = width == 2 or (width == 3 and is_wide)
        match quadrant, kind:
            case 0, 0 if word:
                return _set(short_second, _SP, _gather(word, 12, (5, 4, 9, 8, 7, 6, 2, 3)))
            case 0, 0:
                return Flow.DEAD_END, None, ()
            case 0, _ if is_integer:
                offset = word >> 7 & 0x38 | _gather(word, 6, (7, 6) if width == 3 else (2, 6))
                return self._move(kind < 4, short_second, short_first, offset, width)
            case 1, 0:
                return _set(first, first, small)
            case 1, 1 | 5 if kind == 5 or not is_wide:
                distance = _gather(word, 12, (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5))
                return _jump(_LINK if kind == 1 else 0, signed(distance, 12))
            case 1, 3 if first == _SP:
                amount = word >> 3 & 0x200 | _gather(word, 6, (4, 6, 8, 7, 5))
                return _set(_SP, _SP, signed(amount, 10))
            case 1, 2 | 3:
                return _set(first, CONSTANT, small if kind == 2 else 0)
            case 1, 4:
                return _set(short_first, None)
            case 1, 6 | 7:
                distance = _gather(word, 12, (8, 4, 3)) | _gather(word, 6, (7, 6, 2, 1, 5))
                return Flow.BRANCH, signed(distance, 9), ()
            case (1, 1) | (2, 0):
                return _set(first, None)
            case 2, 4 if second:
                return _set(first, None if word >> 12 & 1 else second)
            case 2, 4:
                return (
                    _jump_to_register(word >> 12 & 1, first) if first else (Flow.DEAD_END, None, ())
                )
            case 2, 2 | 3 if is_integer:
                low = _gather(word, 6, (4, 3, 8, 7, 6) if width == 3 else (4, 3, 2, 7, 6))
                return self._move(True, first, _SP, word >> 7 & 32 | low, width)
            case 2, 6 | 7 if is_integer:
                places = (5, 4, 3, 8, 7, 6) if width == 3 else (5, 4, 3, 2, 7, 6)
                return self._move(False, second, _SP, _gather(word, 12, places), width)
        return Flow.NEXT, None, ()
