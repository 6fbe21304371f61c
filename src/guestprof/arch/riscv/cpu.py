"""The registers and address spaces of RISC-V."""

from guestprof.arch import paging
from guestprof.arch.descriptor import Cpu
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import OTHER_ROOT, OTHER_SCHEME, TRAP_PC, TRAP_STATUS
from guestprof.arch.paging import TableFormat
from guestprof.arch.riscv.code import RiscvCode
from guestprof.arch.riscv.tables import FORMATS
from guestprof.machine import CpuState, Paging, Privilege

# x0 to x31 by their names in the ABI, which is DWARF's order.
GENERAL = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "fp", "s1"),
    *(f"a{n}" for n in range(8)),
    *(f"s{n}" for n in range(2, 12)),
    *(f"t{n}" for n in range(3, 7)),
)
_SP = GENERAL.index("sp")
USER_LEVEL, MACHINE_LEVEL = 0, 3
_MSTATUS_SPP, _MSTATUS_MPP = 0x100, 0x1800


def trap_registers(
    level: int, *, sepc: int, mepc: int, mstatus: int
) -> tuple[tuple[int, int], ...]:
    """Return `CpuState.system`: what a return from a trap would restore."""
    if level == MACHINE_LEVEL:
        return (TRAP_PC, mepc), (TRAP_STATUS, mstatus & _MSTATUS_MPP)
    return ((TRAP_PC, sepc), (TRAP_STATUS, mstatus & _MSTATUS_SPP)) if level != USER_LEVEL else ()


class Riscv(Cpu):
    """RISC-V with registers of `bits` bits.

    A state's `variant` is its privilege level, and `Paging.scheme` is the mode in `satp`.
    """

    elf_machines = ("EM_RISCV",)
    kernels_leave_user_space = True

    def __init__(self, bits: int) -> None:
        self.name = f"riscv{bits}"
        self._bits, self._code = bits, RiscvCode(bits)

    def state(
        self,
        general: tuple[int, ...],
        *,
        pc: int,
        level: int,
        satp: int,
        halted: bool,
        system: tuple[tuple[int, int], ...] = (),
    ) -> CpuState:
        """Return the state for the values of the registers in `GENERAL`."""
        if self._bits == 64:
            mode, frame = satp >> 60, satp % (1 << 44)
        else:
            mode, frame = satp >> 31, satp % (1 << 22)
        space = Paging(mode, frame << 12) if mode in FORMATS and level != MACHINE_LEVEL else None
        if level == MACHINE_LEVEL and mode in FORMATS:
            system += (OTHER_SCHEME, mode), (OTHER_ROOT, frame << 12)
        privilege = Privilege.USER if level == USER_LEVEL else Privilege.KERNEL
        return CpuState(
            pc, general[_SP], general, self._bits, privilege, halted, space, level, system
        )

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        tables = FORMATS[space.scheme]
        if not paging.is_canonical(tables, address, self._bits):
            return None
        return tables, space.root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return self._code
