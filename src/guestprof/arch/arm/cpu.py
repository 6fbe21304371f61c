"""The registers and address spaces of 32-bit Arm."""

from collections.abc import Sequence

from guestprof.arch.aarch64.tables import long_descriptors
from guestprof.arch.arm.tables import short_descriptors
from guestprof.arch.descriptor import Cpu
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import ACTIVE_VECTOR, OTHER_LINK, OTHER_SP, TRAP_STATUS
from guestprof.arch.paging import TableFormat
from guestprof.arch.parking import is_in_waiting_loop
from guestprof.machine import CpuState, Paging, Privilege

# In DWARF's order.
GENERAL = (*(f"r{n}" for n in range(13)), "sp", "lr", "pc")
_SP, _PC = GENERAL.index("sp"), GENERAL.index("pc")
# The system registers that select an address space.
SYSTEM = ("SCTLR", "TTBR0", "TTBR1", "TTBCR")

CPSR_MODE, CPSR_THUMB = 0x1F, 0x20
_WFE, _ALWAYS = 0xE320F002, 0xE
USER_MODE = 0x10
BANKS = {USER_MODE: 0, 0x1F: 0, 0x13: 1, 0x17: 2, 0x1B: 3, 0x12: 4, 0x11: 5}
SCTLR_MMU_ON = 1
TTBCR_LONG_DESCRIPTORS = 1 << 31


def address_space(sctlr: int, ttbr0: int, ttbr1: int, ttbcr: int) -> Paging | None:
    """Return the address space that the registers in `SYSTEM` select, or None if the MMU is off.

    Its `scheme` has TTBCR in its low 32 bits, and TTBR1 above them.
    """
    return Paging(ttbr1 << 32 | ttbcr, ttbr0) if sctlr & SCTLR_MMU_ON else None


def banked_registers(
    cpsr: int, spsr: int, sps: Sequence[int], links: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """Return `CpuState.system` for a CPU in a mode that a trap enters, and nothing in any other.

    `sps` and `links` are those of the user and system modes, and then of SVC, abort, undefined, IRQ
    and FIQ mode.
    """
    own, other = BANKS.get(cpsr & CPSR_MODE), BANKS.get(spsr & CPSR_MODE)
    if not own or other is None:
        return ()
    banked = ((OTHER_SP, sps[other]), (OTHER_LINK, links[other])) if other != own else ()
    return (TRAP_STATUS, spsr), *banked


def _code(*, is_thumb: bool, is_microcontroller: bool) -> InstructionSet:
    # Imported late: the sampler has no use for a disassembler.
    from guestprof.arch.arm.code import code_of_kind

    return code_of_kind(is_thumb, is_microcontroller)


class CortexM(Cpu):
    """The M profile, which has no MMU and runs only Thumb code. All of it counts as kernel code."""

    name = "cortex-m"
    elf_machines = ("EM_ARM",)

    def state(
        self, general: tuple[int, ...], *, halted: bool, other_sp: int = 0, vector: int = 0
    ) -> CpuState:
        """Return the state for the values of the registers in `GENERAL`.

        `other_sp` is whichever of the two stack pointers is not in use, and `vector` is the address
        of the active exception's entry in the vector table. Each is zero if it is not known.
        """
        system = tuple(each for each in ((OTHER_SP, other_sp), (ACTIVE_VECTOR, vector)) if each[1])
        pc, sp = general[_PC], general[_SP]
        return CpuState(pc, sp, general, 32, Privilege.KERNEL, halted, None, system=system)

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        return None

    def could_be_firmware(self, state: CpuState) -> bool:
        return False

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return _code(is_thumb=True, is_microcontroller=True)


class Arm(Cpu):
    """The A profile. A state's `variant` is 1 in Thumb code, and otherwise 0."""

    name = "arm"
    elf_machines = ("EM_ARM",)

    def state(
        self, general: tuple[int, ...], *, cpsr: int, space: Paging | None, halted: bool
    ) -> CpuState:
        """Return the state for the values of the registers in `GENERAL`."""
        privilege = Privilege.USER if cpsr & CPSR_MODE == USER_MODE else Privilege.KERNEL
        variant = 1 if cpsr & CPSR_THUMB else 0
        return CpuState(general[_PC], general[_SP], general, 32, privilege, halted, space, variant)

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        if address >> 32:
            return None
        ttbr0, (ttbr1, ttbcr) = space.root, divmod(space.scheme, 1 << 32)
        # TTBR0's tables cover addresses of so many bits. TTBR1's cover the rest, or the top part.
        lower_bits = 32 - (ttbcr & 7)
        is_upper = address >> lower_bits != 0
        if ttbcr & TTBCR_LONG_DESCRIPTORS:
            upper_bits = 32 - (ttbcr >> 16 & 7)
            if upper_bits < 32:
                is_upper = address >= (1 << 32) - (1 << upper_bits)
            bits, root = (upper_bits, ttbr1) if is_upper else (lower_bits, ttbr0)
            return long_descriptors(bits, 12), root & -16
        bits, root = (32, ttbr1) if is_upper else (lower_bits, ttbr0)
        # The root table has four bytes for each megabyte, and is aligned to its size.
        return short_descriptors(bits), root & -(4 << bits - 20)

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return _code(is_thumb=bool(variant), is_microcontroller=False)

    def is_parked(self, state: CpuState, window: bytes) -> bool:
        return not state.variant and is_in_waiting_loop(state, window, 4, _WFE, _branch_back)


def _branch_back(word: int) -> tuple[int, bool] | None:
    """Decode B, whose offset counts from two instructions further on."""
    return (-(word + 2) % (1 << 24), word >> 28 == _ALWAYS) if word >> 24 & 15 == 0b1010 else None
