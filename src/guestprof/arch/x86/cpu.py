"""The registers and address spaces of x86."""

from operator import itemgetter

from guestprof.arch import paging
from guestprof.arch.descriptor import Cpu
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat
from guestprof.arch.x86.tables import FORMATS
from guestprof.machine import CpuState, Paging, Privilege

CR0_PROTECTED, CR0_PAGING = 1, 1 << 31
CR4_PAE, CR4_FIVE_LEVELS = 1 << 5, 1 << 12
EFER_LONG_MODE = 1 << 10
EFLAGS_VM86 = 1 << 17
USER_RING = 3

# The general registers without their prefix E or R, in the order of their numbers in instructions.
# DWARF numbers them alike for 32-bit code, and otherwise for 64-bit code.
GENERAL = ("AX", "CX", "DX", "BX", "SP", "BP", "SI", "DI", *(str(n) for n in range(8, 16)))
_SP = GENERAL.index("SP")
_DWARF_ORDER_64 = itemgetter(0, 2, 1, 3, 6, 7, 5, 4, *range(8, 16))


def address_space(cr0: int, cr3: int, cr4: int, *, is_long_mode: bool) -> Paging | None:
    """Return the address space that the control registers select, or None if paging is off.

    Its `scheme` is the number of levels of tables.
    """
    if not cr0 & CR0_PAGING:
        return None
    if is_long_mode:
        return Paging(5 if cr4 & CR4_FIVE_LEVELS else 4, cr3 & 0x000F_FFFF_FFFF_F000)
    return Paging(3, cr3 & 0xFFFF_FFE0) if cr4 & CR4_PAE else Paging(2, cr3 & 0xFFFF_F000)


class X86(Cpu):
    """x86 with registers of `bits` bits. The 64-bit CPU also runs 32-bit and 16-bit code."""

    def __init__(self, bits: int) -> None:
        self.name = "x86_64" if bits == 64 else "i386"
        # Multiboot loaders want a 32-bit file, so many 64-bit kernels are copied into one.
        self.elf_machines = ("EM_X86_64", "EM_386") if bits == 64 else ("EM_386",)

    def state(
        self,
        general: tuple[int, ...],
        *,
        ip: int,
        cs_base: int,
        bits: int,
        ring: int,
        space: Paging | None,
        halted: bool,
    ) -> CpuState:
        """Return the state in a mode of `bits` bits. `general` is in the order of `GENERAL`.

        Segments are taken to start at zero, but for the code segment in 16-bit mode.
        """
        privilege = Privilege.USER if ring == USER_RING else Privilege.KERNEL
        if bits == 64:
            pc, registers = ip, _DWARF_ORDER_64(general)
            return CpuState(pc, general[_SP], registers, bits, privilege, halted, space)
        registers = tuple(value & 0xFFFF_FFFF for value in general[:8])
        pc = (ip + cs_base if bits == 16 else ip) & 0xFFFF_FFFF
        return CpuState(pc, registers[_SP], registers, bits, privilege, halted, space)

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        tables = FORMATS[space.scheme]
        if not paging.is_canonical(tables, address, 64 if space.scheme >= 4 else 32):
            return None
        return tables, space.root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        # Imported late: the sampler has no use for a disassembler.
        from guestprof.arch.x86.code import code_of_width

        return code_of_width(bits) if bits > 16 else None
