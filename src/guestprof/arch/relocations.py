"""What each CPU's relocations do, enough to read a module's tables and to match its code."""

from typing import NamedTuple


class Relocation(NamedTuple):
    """The new value is `keeps` * old + `adds` * (symbol + addend), less its place if relative."""

    bits: int
    is_relative: bool = False
    keeps: int = 0
    adds: int = 1


class Relocations(NamedTuple):
    # By their ELF numbers. A table with any other cannot be read.
    in_tables: dict[int, Relocation]
    # The bytes of code round a relocation's place that may differ once the module is loaded.
    unsettled: range
    wider: dict[int, range]


_NOTHING = Relocation(0)
_ABSOLUTE_32, _ABSOLUTE_64 = Relocation(32), Relocation(64)
_RELATIVE_32, _RELATIVE_64 = Relocation(32, True), Relocation(64, True)
_WIDTHS = (8, 16, 32, 64)
# Kernels turn calls and jumps into other instructions, so the opcode counts too.
_X86_OPERAND = range(-1, 4)

BY_MACHINE = {
    "EM_X86_64": Relocations(
        {
            0: _NOTHING,
            1: _ABSOLUTE_64,
            24: _RELATIVE_64,
            **dict.fromkeys((2, 4), _RELATIVE_32),
            **dict.fromkeys((10, 11), _ABSOLUTE_32),
        },
        _X86_OPERAND,
        {1: range(8)},
    ),
    "EM_386": Relocations({0: _NOTHING, 1: _ABSOLUTE_32, 2: _RELATIVE_32}, _X86_OPERAND, {}),
    "EM_AARCH64": Relocations(
        {0: _NOTHING, 257: _ABSOLUTE_64, 258: _ABSOLUTE_32, 260: _RELATIVE_64, 261: _RELATIVE_32},
        range(4),
        {257: range(8)},
    ),
    "EM_ARM": Relocations(
        {0: _NOTHING, 2: _ABSOLUTE_32, 3: _RELATIVE_32, 42: Relocation(31, True)}, range(4), {}
    ),
    "EM_RISCV": Relocations(
        {
            0: _NOTHING,
            1: _ABSOLUTE_32,
            2: _ABSOLUTE_64,
            57: _RELATIVE_32,
            **{33 + n: Relocation(bits, keeps=1) for n, bits in enumerate(_WIDTHS)},
            **{37 + n: Relocation(bits, keeps=1, adds=-1) for n, bits in enumerate(_WIDTHS)},
            52: Relocation(6, keeps=1, adds=-1),
            **{53 + n: Relocation(bits) for n, bits in enumerate((6, 8, 16, 32))},
        },
        range(4),
        dict.fromkeys((18, 19), range(8)),
    ),
}
