"""What each CPU's relocations do, enough to read a module's tables and to match its code."""

from typing import NamedTuple


class Relocation(NamedTuple):
    """How one type of relocation changes the low `bits` bits at its place.

    The new value is `keeps` * old + `adds` * (symbol + addend), less the place if it is relative.
    """

    bits: int
    is_relative: bool = False
    keeps: int = 0
    adds: int = 1


class Relocations(NamedTuple):
    """One machine's types of relocation, by their numbers in ELF."""

    # Those that we can apply. A table with any other cannot be read.
    in_tables: dict[int, Relocation]
    # The bytes of code round a relocation's place that may differ once the module is loaded.
    unsettled: range
    # In place of that, for the types that change more.
    wider: dict[int, range]


_NOTHING = Relocation(0)
_ABSOLUTE_32, _ABSOLUTE_64 = Relocation(32), Relocation(64)
_RELATIVE_32, _RELATIVE_64 = Relocation(32, is_relative=True), Relocation(64, is_relative=True)
_WIDTHS = (8, 16, 32, 64)
# Kernels turn calls and jumps into other instructions, so the opcode counts too.
_X86_OPERAND = range(-1, 4)

BY_MACHINE = {
    "EM_X86_64": Relocations(
        in_tables={
            0: _NOTHING,
            1: _ABSOLUTE_64,  # R_X86_64_64
            2: _RELATIVE_32,  # R_X86_64_PC32
            4: _RELATIVE_32,  # R_X86_64_PLT32
            10: _ABSOLUTE_32,  # R_X86_64_32
            11: _ABSOLUTE_32,  # R_X86_64_32S
            24: _RELATIVE_64,  # R_X86_64_PC64
        },
        unsettled=_X86_OPERAND,
        wider={1: range(8)},
    ),
    "EM_386": Relocations(
        in_tables={
            0: _NOTHING,
            1: _ABSOLUTE_32,  # R_386_32
            2: _RELATIVE_32,  # R_386_PC32
        },
        unsettled=_X86_OPERAND,
        wider={},
    ),
    "EM_AARCH64": Relocations(
        in_tables={
            0: _NOTHING,
            257: _ABSOLUTE_64,  # R_AARCH64_ABS64
            258: _ABSOLUTE_32,  # R_AARCH64_ABS32
            260: _RELATIVE_64,  # R_AARCH64_PREL64
            261: _RELATIVE_32,  # R_AARCH64_PREL32
        },
        unsettled=range(4),
        wider={257: range(8)},
    ),
    "EM_ARM": Relocations(
        in_tables={
            0: _NOTHING,
            2: _ABSOLUTE_32,  # R_ARM_ABS32
            3: _RELATIVE_32,  # R_ARM_REL32
            42: Relocation(31, is_relative=True),  # R_ARM_PREL31
        },
        unsettled=range(4),
        wider={},
    ),
    "EM_RISCV": Relocations(
        in_tables={
            0: _NOTHING,
            1: _ABSOLUTE_32,  # R_RISCV_32
            2: _ABSOLUTE_64,  # R_RISCV_64
            # R_RISCV_ADD8 to R_RISCV_ADD64, and R_RISCV_SUB8 to R_RISCV_SUB64
            **{33 + n: Relocation(bits, keeps=1) for n, bits in enumerate(_WIDTHS)},
            **{37 + n: Relocation(bits, keeps=1, adds=-1) for n, bits in enumerate(_WIDTHS)},
            52: Relocation(6, keeps=1, adds=-1),  # R_RISCV_SUB6
            # R_RISCV_SET6 to R_RISCV_SET32
            **{53 + n: Relocation(bits) for n, bits in enumerate((6, 8, 16, 32))},
            57: _RELATIVE_32,  # R_RISCV_32_PCREL
        },
        unsettled=range(4),
        # R_RISCV_CALL and R_RISCV_CALL_PLT cover two instructions.
        wider={18: range(8), 19: range(8)},
    ),
}
