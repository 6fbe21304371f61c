"""The registers and address spaces of 64-bit Arm."""

from guestprof.arch.aarch64.code import Aarch64Code
from guestprof.arch.aarch64.tables import long_descriptors
from guestprof.arch.descriptor import Cpu
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat
from guestprof.arch.parking import is_in_waiting_loop
from guestprof.machine import CpuState, Paging, Privilege

# In DWARF's order.
GENERAL = (*(f"x{n}" for n in range(31)), "sp")
_SP = GENERAL.index("sp")
# The system registers that select an address space, each for exception levels 1 to 3.
SYSTEM = tuple(
    f"{name}_EL{level}" for name in ("SCTLR", "TTBR0", "TTBR1", "TCR") for level in (1, 2, 3)
)

PSTATE_AARCH32 = 0x10
SCTLR_MMU_ON = 1
# The table's address in a TTBR, without the address space's id above it and the CnP bit below.
TTBR_ADDRESS = (1 << 48) - 2
_WORD = (1 << 64) - 1

# Page sizes as bits, by their codes in TCR's fields TG0 and TG1.
GRANULES = ({0: 12, 1: 16, 2: 14}, {2: 12, 3: 16, 1: 14})

_CODE = Aarch64Code()
_WFE = 0xD503205F


def _branch_back(word: int) -> tuple[int, bool] | None:
    if word >> 26 == 0b000101:  # B
        return -word % (1 << 26), True
    if word >> 24 == 0x54 or word >> 25 & 0x3F == 0b011010:  # B.cond, CBZ and CBNZ
        return -(word >> 5) % (1 << 19), False
    return None


class Aarch64(Cpu):
    """64-bit Arm. The stacks of 32-bit programs on it are not walked.

    An address space has two roots. `Paging.root` is the lower half's, which tells programs apart.
    `Paging.scheme` has TCR in its low 64 bits, and the upper half's root above them.
    """

    name = "aarch64"
    elf_machines = ("EM_AARCH64",)

    def state(
        self,
        general: tuple[int, ...],
        *,
        pc: int,
        pstate: int,
        system: tuple[int, ...],
        halted: bool,
    ) -> CpuState:
        """Return the state for the values of the registers in `GENERAL` and `SYSTEM`."""
        level = pstate >> 2 & 3
        # Level 0 uses the registers of level 1.
        sctlr, ttbr0, ttbr1, tcr = system[max(level, 1) - 1 :: 3]
        space = None
        if sctlr & SCTLR_MMU_ON:
            space = Paging((ttbr1 & TTBR_ADDRESS) << 64 | tcr, ttbr0 & TTBR_ADDRESS)
        privilege = Privilege.KERNEL if level else Privilege.USER
        bits = 32 if pstate & PSTATE_AARCH32 else 64
        return CpuState(pc, general[_SP], general, bits, privilege, halted, space)

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        half = address >> 55 & 1
        # TCR has 16 bits for each half, with the fields TnSZ and TGn.
        tcr = (space.scheme & _WORD) >> 16 * half
        address_bits, page_bits = 64 - (tcr & 63), GRANULES[half].get(tcr >> 14 & 3)
        if address < 0 or not page_bits or not 25 <= address_bits <= 52:
            return None
        # The bits above those in use must be all alike, but for the top byte, which may be a tag.
        unused = (address & (1 << 56) - 1) >> address_bits
        if unused != ((1 << 56 - address_bits) - 1 if half else 0):
            return None
        root = space.scheme >> 64 if half else space.root
        return long_descriptors(address_bits, page_bits), root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return _CODE if bits == 64 else None

    def is_parked(self, state: CpuState, window: bytes) -> bool:
        return state.bits == 64 and is_in_waiting_loop(state, window, 4, _WFE, _branch_back)
