"""Each CPU's modes and page tables, as trees for the library.

They say the same as `QemuCpu.state_from_process` and `Cpu.page_tables`, and a test compares the two
on random registers. The library uses them only to choose what to copy.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from guestprof.arch.aarch64 import cpu as aarch64
from guestprof.arch.aarch64.tables import long_descriptors
from guestprof.arch.arm import cpu as arm
from guestprof.arch.arm.tables import short_descriptors
from guestprof.arch.descriptor import Cpu
from guestprof.arch.paging import bit_range
from guestprof.arch.register_names import register_names
from guestprof.arch.riscv import cpu as riscv
from guestprof.arch.riscv.tables import FORMATS as RISCV_FORMATS
from guestprof.arch.x86 import cpu as x86
from guestprof.arch.x86.tables import FORMATS as X86_FORMATS
from guestprof.vmm.qemu.cpus.descriptor import QemuCpu, value_count
from guestprof.vmm.qemu.cpus.x86 import HF_CPL, HF_CS32, HF_CS64, HF_LMA
from guestprof.vmm.qemu.inside.trees import (
    ALL_BITS,
    PHYSICAL,
    THE_ADDRESS,
    ZERO,
    Choice,
    Mode,
    Space,
    Tree,
    if_set,
    switch,
)

# A register's name to the index of its value.
Indexes = dict[str, int]


class Modes(NamedTuple):
    """What the library needs to know of the values that it reads from a vCPU."""

    value_count: int
    # The tree that picks the mode, and the indexes of three values.
    tree: Tree
    pc: int
    sp: int
    halted: int = 0
    # What the last of those is while the vCPU waits for an interrupt.
    halted_value: int = 1
    # The indexes of the general registers, by their DWARF numbers.
    registers: Mapping[int, int] = {}


def emulated_modes(cpu: QemuCpu) -> Modes:
    """Return the modes for the values that `cpu.state_from_process` takes.

    The last values are those of `QemuCpu.unreported`, which are zero until they are found.
    """
    read = [field for group in cpu.field_groups for field in group if not field.is_skipped]
    indexes = {field.register: at for at, field in enumerate(read, 1) if field.register}
    count = 1 + len(read) + value_count(cpu.unreported)
    registers = general_registers(cpu.arch, indexes)
    match cpu.arch.name:
        case "x86_64" | "i386":
            tree = _x86_modes(indexes, has_long_mode=cpu.arch.name == "x86_64")
            return Modes(count, tree, indexes["RIP"], indexes["RSP"], registers=registers)
        case "aarch64":
            tree = _aarch64_modes(indexes)
        case "arm":
            tree = _arm_modes(indexes)
        case "cortex-m":
            tree = Mode(4, False, PHYSICAL, other_sp=1 + len(read))
        case name:
            tree = _riscv_modes(indexes, 8 if name == "riscv64" else 4)
    return Modes(count, tree, indexes["pc"], indexes["sp"], registers=registers)


def general_registers(cpu: Cpu, indexes: Indexes) -> dict[int, int]:
    """Return the index of each general register by its DWARF number, from those by name."""
    machine = {"x86_64": "EM_X86_64", "i386": "EM_386"}.get(cpu.name, min(cpu.elf_machines))
    numbers = register_names(machine, 4 if cpu.name == "i386" else 8)
    spellings = {name.lower(): at for name, at in indexes.items()}
    spellings |= {f"e{name[1:]}": at for name, at in spellings.items()}
    return {number: spellings[name] for name, number in numbers.items() if name in spellings}


def _if_canonical(space: Space, word_bits: int) -> Tree:
    """Return the tree that has a space only for the addresses that `paging.is_canonical` allows."""
    assert space.tables
    top = space.tables.levels[0]
    sign = top.shift + top.entries.bit_length() - 2
    cases = [(0, space), (bit_range(sign, word_bits), space)]
    return switch(THE_ADDRESS, bit_range(sign, 64), cases)


def x86_spaces(cr0: int, cr3: int, cr4: int, long_mode: tuple[int, int]) -> Tree:
    """Return the tree of x86's address spaces. `long_mode` is a value, and the bit that says so."""

    def space(levels: int, root_mask: int) -> Tree:
        return _if_canonical(Space(X86_FORMATS[levels], cr3, root_mask), 64 if levels >= 4 else 32)

    wide = if_set(cr4, x86.CR4_FIVE_LEVELS, *(space(n, bit_range(12, 52)) for n in (5, 4)))
    narrow = if_set(cr4, x86.CR4_PAE, space(3, bit_range(5, 32)), space(2, bit_range(12, 32)))
    return if_set(cr0, x86.CR0_PAGING, if_set(*long_mode, wide, narrow), PHYSICAL)


def _x86_modes(at: Indexes, *, has_long_mode: bool) -> Tree:
    hflags = at["ES"] - 1
    wide_flags = hflags if has_long_mode else ZERO
    spaces = x86_spaces(at["CR0"], at["CR3"], at["CR4"], (wide_flags, HF_LMA))

    def by_ring(word_size: int, pc_base: int = ZERO) -> Tree:
        user, kernel = (Mode(word_size, is_user, spaces, pc_base) for is_user in (True, False))
        return Choice(hflags, HF_CPL, x86.USER_RING, user, kernel)

    narrow = if_set(hflags, HF_CS32, by_ring(4), by_ring(4, at["CS.base"]))
    return if_set(wide_flags, HF_CS64, by_ring(8), narrow)


def _aarch64_half(half: int, ttbr: int, tcr: int) -> Tree:
    """Return the tree for the lower or the upper half of the address space."""

    def space(address_bits: int, page_bits: int) -> Tree:
        tables = Space(long_descriptors(address_bits, page_bits), ttbr, aarch64.TTBR_ADDRESS)
        unused = bit_range(address_bits, 56)
        return Choice(THE_ADDRESS, unused, unused * half, tables, None)

    def by_size(page_bits: int) -> Tree:
        cases = ((64 - bits << 16 * half, space(bits, page_bits)) for bits in range(52, 24, -1))
        return switch(tcr, 63 << 16 * half, cases)

    shift = 14 + 16 * half
    granules = aarch64.GRANULES[half].items()
    return switch(tcr, 3 << shift, ((code << shift, by_size(bits)) for code, bits in granules))


def _aarch64_modes(at: Indexes) -> Tree:
    pstate, is_64_bit = at["pc"] + 1, at["pc"] + 2

    def spaces(level: int) -> Tree:
        lower, upper = (
            _aarch64_half(half, at[f"TTBR{half}_EL{level}"], at[f"TCR_EL{level}"])
            for half in (0, 1)
        )
        paged = if_set(THE_ADDRESS, 1 << 55, upper, lower)
        return if_set(at[f"SCTLR_EL{level}"], aarch64.SCTLR_MMU_ON, paged, PHYSICAL)

    of_level = {level: spaces(level) for level in (1, 2, 3)}
    levels = ((n << 2, Mode(8, n == 0, of_level[max(n, 1)])) for n in range(4))
    return if_set(is_64_bit, ALL_BITS, switch(pstate, 3 << 2, levels), Mode(4, True, of_level[1]))


def _arm_spaces(ttbr0: int, ttbr1: int, ttbcr: int) -> Tree:
    def by_size(shift: int, tree_for: Callable[[int], Tree]) -> Tree:
        return switch(ttbcr, 7 << shift, ((n << shift, tree_for(32 - n)) for n in range(8)))

    def short(lower_bits: int) -> Tree:
        upper, lower = (
            Space(short_descriptors(bits), root, bit_range(bits - 18, 32))
            for bits, root in ((32, ttbr1), (lower_bits, ttbr0))
        )
        return if_set(THE_ADDRESS, bit_range(lower_bits, 32), upper, lower)

    def long(lower_bits: int, upper_bits: int) -> Tree:
        upper, lower = (
            Space(long_descriptors(bits, 12), root, bit_range(4, 32))
            for bits, root in ((upper_bits, ttbr1), (lower_bits, ttbr0))
        )
        if upper_bits == 32:
            return if_set(THE_ADDRESS, bit_range(lower_bits, 32), upper, lower)
        top = bit_range(upper_bits, 32)
        return Choice(THE_ADDRESS, top, top, upper, lower)

    longs = by_size(0, lambda lower: by_size(16, lambda upper: long(lower, upper)))
    tables = if_set(ttbcr, arm.TTBCR_LONG_DESCRIPTORS, longs, by_size(0, short))
    return if_set(THE_ADDRESS, bit_range(32, 64), None, tables)


def _arm_modes(at: Indexes) -> Tree:
    cpsr, spsr, first_banked_sp = (at["uncached"] + n for n in range(3))
    spaces: Tree = PHYSICAL
    for suffix in ("_S", ""):
        paged = _arm_spaces(*(at[name + suffix] for name in arm.SYSTEM[1:]))
        spaces = if_set(at[f"SCTLR{suffix}"], arm.SCTLR_MMU_ON, paged, spaces)
    kernel = Mode(4, False, spaces)

    def in_bank(own: int) -> Tree:
        others = (
            (mode, kernel._replace(other_sp=first_banked_sp + bank))
            for mode, bank in arm.BANKS.items()
            if bank != own
        )
        return switch(spsr, arm.CPSR_MODE, others, kernel)

    handlers = [(mode, in_bank(bank)) for mode, bank in arm.BANKS.items() if bank]
    return switch(cpsr, arm.CPSR_MODE, [(arm.USER_MODE, Mode(4, True, spaces)), *handlers], kernel)


def _riscv_modes(at: Indexes, word_size: int) -> Tree:
    mode_shift, frame_bits = (60, 44) if word_size == 8 else (31, 22)
    cases = (
        (
            mode << mode_shift,
            _if_canonical(Space(tables, at["satp"], bit_range(0, frame_bits), 12), 8 * word_size),
        )
        for mode, tables in RISCV_FORMATS.items()
    )
    spaces = switch(at["satp"], bit_range(mode_shift, 64), cases, PHYSICAL)
    levels = [
        (riscv.USER_LEVEL, Mode(word_size, True, spaces)),
        (riscv.MACHINE_LEVEL, Mode(word_size, False, PHYSICAL, other_spaces=spaces)),
    ]
    return switch(at["priv"], ALL_BITS, levels, Mode(word_size, False, spaces))
