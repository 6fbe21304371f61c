"""The registers and page tables of qemu-system-riscv64 and qemu-system-riscv32."""

from guestprof.arch import paging
from guestprof.arch.descriptor import Cpu, Fields, Run
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat
from guestprof.arch.riscv.code import RiscvCode
from guestprof.arch.riscv.tables import FORMATS
from guestprof.machine import CpuState, Paging, Privilege

_GENERAL = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "fp", "s1"),
    *(f"a{n}" for n in range(8)),
    *(f"s{n}" for n in range(2, 12)),
    *(f"t{n}" for n in range(3, 7)),
)
# As they lie in QEMU's structure. The rest are there to make the first recognisable.
_TRAP_REGISTERS = ("satp", "stval", "medeleg", "stvec", "sepc", "scause", "mtvec", "mepc")
_PRIVILEGE = ("priv", "menvcfg", "mhartid", "mstatus")
_USER, _MACHINE = 0, 3


class Riscv(Cpu):
    elf_machines = ("EM_RISCV",)
    # Before this, a direct jump from block to block did not store the PC.
    current_pc_since = (10, 0)
    stub_registers = (*_GENERAL, "pc", "priv")
    optional_stub_registers = (*_TRAP_REGISTERS, *_PRIVILEGE[1:])

    def __init__(self, bits: int) -> None:
        self.name, self.stub_architecture = f"riscv{bits}", f"riscv:rv{bits}"
        self._bits, self._code = bits, RiscvCode(bits)
        word = "Q" if bits == 64 else "I"
        self.process_runs = (
            Run((word,) * 32, _GENERAL),
            Run((word,), ("pc",)),
            # A privilege level looks like many other small numbers, but for what lies after it.
            Run(
                (word, "Q", "32x" if bits == 64 else "24x", word, f"{8 - bits // 8}x", "Q"),
                _PRIVILEGE,
            ),
            Run((word,) * len(_TRAP_REGISTERS), _TRAP_REGISTERS),
        )

    def _state(
        self, general: tuple[int, ...], pc: int, level: int, satp: int, halted: bool
    ) -> CpuState:
        mode, frame = (
            (satp >> 60, satp % (1 << 44)) if self._bits == 64 else (satp >> 31, satp % (1 << 22))
        )
        space = Paging(mode, frame << 12) if mode in FORMATS and level != _MACHINE else None
        privilege = Privilege.USER if level == _USER else Privilege.KERNEL
        return CpuState(pc, general[2], general, self._bits, privilege, halted, space, level)

    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState:
        general = tuple(registers[name] for name in _GENERAL)
        return self._state(
            general, registers["pc"], registers["priv"] & 3, registers.get("satp", 0), halted
        )

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        return self._state(values[1:33], values[33], values[34], values[38], values[0] != 0)

    def derive_fields(self, registers: Fields) -> Fields:
        # The top bit only sums up others, and is not stored.
        return {**registers, "mstatus": registers.get("mstatus", 0) & 0x7FFF_FFFF}

    def uses_every_run(self, state: CpuState) -> bool:
        return state.variant != _MACHINE

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        radix = FORMATS[space.scheme]
        if not paging.is_canonical(radix, address, self._bits):
            return None
        return radix, space.root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return self._code
