"""Finding where calls lead in x86-64's large code model, which makes them all through registers.

Code at a fixed address has `movabs rax, TARGET; call rax`. Position-independent code first adds
the address of the global offset table, which each function works out from its own.
"""

import re

import capstone

_WORD = 1 << 64
_REGISTERS = ("rax", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))
_PRESERVED = frozenset(("rbx", "rbp", "r12", "r13", "r14", "r15"))
_PART = re.compile(r"(r\d+)[dwb]?|[re]?([abcd])[xlh]|[re]?(bp|si|di)l?")
_ONLY_READS = frozenset(("push", "cmp", "test"))
_SUM = re.compile(r"\[(\w+)(?: ([-+]) (\w+))?\]")
# `call` with a register as its operand, and `movabs` into a register.
_CALL_BYTES = re.compile(rb"\xff[\xd0-\xd7]")
_MOVABS_BYTES = re.compile(rb"[\x48\x49][\xb8-\xbf]")


def far_call_targets(decoder: capstone.Cs, code: bytes, address: int) -> set[int]:
    """Return the targets of the calls through registers whose value `code` itself fixes."""
    if not (_CALL_BYTES.search(code) and _MOVABS_BYTES.search(code)):
        return set()
    targets, offset = set(), 0
    while offset < len(code):
        values: dict[str, int] = {}
        for at, size, name, operands in decoder.disasm_lite(code[offset:], address + offset):
            offset += size
            first, _, second = operands.partition(", ")
            if name == "call":
                if first in values:
                    targets.add(values[first])
                values = {key: value for key, value in values.items() if key in _PRESERVED}
            elif name.endswith(("jmp", "ret")):
                values = {}
            elif name not in _ONLY_READS and (part := _PART.fullmatch(first)):
                result = _result(name, first, second, values | {"rip": at + size})
                values.pop(part[1] or (f"r{part[2]}x" if part[2] else f"r{part[3]}"), None)
                if result is not None and first in _REGISTERS:
                    values[first] = result % _WORD
        offset += 1  # What follows is no instruction.
    return targets


def _result(name: str, first: str, second: str, values: dict[str, int]) -> int | None:
    """Return what an instruction leaves in its first operand, if that follows from `values`."""
    if name == "movabs" and "[" not in second:
        return int(second, 0)
    if name == "mov":
        return values.get(second)
    if name == "add" and first in values and second in values:
        return values[first] + values[second]
    if name == "lea" and (terms := _SUM.fullmatch(second)) and terms[1] in values:
        other = terms[3] or "0"
        amount = int(other, 0) if other[0].isdigit() else values.get(other)
        if amount is not None:
            return values[terms[1]] + (-amount if terms[2] == "-" else amount)
    return None
