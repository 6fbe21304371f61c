"""The registers and page tables of qemu-system-aarch64."""

from guestprof.arch.aarch64.code import Aarch64Code
from guestprof.arch.aarch64.tables import long_descriptors
from guestprof.arch.descriptor import Cpu, Fields, Run
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat
from guestprof.machine import CpuState, Paging, Privilege

_GENERAL = (*(f"x{n}" for n in range(31)), "sp")
_LEVELS = (1, 2, 3)
_CONTROL = tuple(f"SCTLR_EL{level}" for level in _LEVELS)
_TABLES = tuple(f"{name}_EL{level}" for name in ("TTBR0", "TTBR1", "TCR") for level in _LEVELS)

_MMU_ON, _AARCH32 = 1, 0x10
_ADDRESS = (1 << 48) - 1
_WORD = (1 << 64) - 1

# Page sizes as bits, by their codes for the lower and the upper half.
_GRANULES = ({0: 12, 1: 16, 2: 14}, {2: 12, 3: 16, 1: 14})

_CODE = Aarch64Code()


def _state(
    values: tuple[int, ...], pc: int, status: int, system: tuple[int, ...], halted: bool
) -> CpuState:
    """`system` has the registers of _CONTROL and _TABLES."""
    level = status >> 2 & 3
    is_narrow = status & _AARCH32
    control, low, high, shape = system[max(level, 1) - 1 :: 3]
    # The upper half's table travels in `scheme`, as the lower one is what tells programs apart.
    space = Paging((high & _ADDRESS & -2) << 64 | shape, low & _ADDRESS & -2)
    privilege = Privilege.KERNEL if level else Privilege.USER
    bits = 32 if is_narrow else 64
    return CpuState(
        pc, values[31], values, bits, privilege, halted, space if control & _MMU_ON else None
    )


class Aarch64(Cpu):
    name = stub_architecture = "aarch64"
    elf_machines = ("EM_AARCH64",)
    current_pc_since = (7, 2)
    process_runs = (
        # Then `pstate`, without its flags, and whether the CPU is in 64-bit mode.
        Run(("Q",) * 33 + ("I", "B"), (*_GENERAL, "pc", None, None)),
        Run(("Q",) * 3, _CONTROL),
        # Each is an array by level, from level 0. The virtual machine's tables lie before TCR.
        Run(("Q", "Q", "Q", "8x", "Q", "Q", "Q", "24x", "Q", "Q", "Q"), _TABLES),
    )
    stub_registers = (*_GENERAL, "pc", "cpsr", "SCTLR_EL1", "TTBR0_EL1", "TTBR1_EL1", "TCR_EL1")
    optional_stub_registers = tuple(name for name in _CONTROL + _TABLES if not name.endswith("1"))
    stub_aliases = (("SCTLR", "SCTLR_EL1"),)

    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState:
        general = tuple(registers[name] for name in _GENERAL)
        system = tuple(registers.get(name, 0) for name in _CONTROL + _TABLES)
        return _state(general, registers["pc"], registers["cpsr"], system, halted)

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        status = values[34] if values[35] else _AARCH32
        return _state(values[1:33], values[33], status, values[36:], values[0] != 0)

    def uses_every_run(self, state: CpuState) -> bool:
        return state.paging is not None

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        is_upper = address >> 55 & 1
        shape = (space.scheme & _WORD) >> 16 * is_upper
        address_bits, page_bits = 64 - (shape & 63), _GRANULES[is_upper].get(shape >> 14 & 3)
        # The top byte may be a tag.
        rest = (address & (1 << 56) - 1) >> address_bits
        if address < 0 or not page_bits or not 25 <= address_bits <= 52:
            return None
        if rest != is_upper * ((1 << 56 - address_bits) - 1):
            return None
        root = space.scheme >> 64 if is_upper else space.root
        return long_descriptors(address_bits, page_bits), root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return _CODE if bits == 64 else None
