"""The registers and page tables of qemu-system-arm."""

from collections.abc import Collection

from guestprof.arch.aarch64.tables import long_descriptors
from guestprof.arch.arm.tables import short_descriptors
from guestprof.arch.descriptor import Cpu, Fields, Run
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat
from guestprof.machine import CpuState, Paging, Privilege

_GENERAL = (*(f"r{n}" for n in range(13)), "sp", "lr", "pc")
_MMU_ON, _USER_MODE, _THUMB, _LONG_DESCRIPTORS = 1, 0x10, 0x20, 1 << 31
# QEMU keeps the registers of the non-secure state at level 1 and of the secure state at level 3.
_SYSTEM = tuple(
    f"{name}{bank}" for name in ("SCTLR", "TTBR0", "TTBR1", "TTBCR") for bank in ("", "_S")
)


class _Arm32(Cpu):
    stub_architecture = "arm"
    elf_machines = ("EM_ARM",)
    current_pc_since = (7, 2)

    @property
    def program(self) -> str:
        return "qemu-system-arm"

    def _code(self, is_thumb: int, is_microcontroller: bool) -> InstructionSet:
        # Imported late: the sampler has no use for a disassembler.
        from guestprof.arch.arm.code import code_of_kind

        return code_of_kind(bool(is_thumb), is_microcontroller)


class CortexM(_Arm32):
    """It has no MMU, and the stub does not show its privilege, so all its code is the kernel's."""

    name = "cortex-m"
    process_runs = (Run(("I",) * 16, _GENERAL),)
    stub_registers = _GENERAL

    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState:
        return self.state_from_process((halted, *(registers[name] for name in _GENERAL)))

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        return CpuState(
            values[16], values[14], values[1:], 32, Privilege.KERNEL, values[0] != 0, None
        )

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        return None

    def could_be_firmware(self, state: CpuState) -> bool:
        return False

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return self._code(True, True)


class Arm(_Arm32):
    name = "arm"
    has_variants = True
    process_runs = (
        # The 64-bit registers lie between these and the Thumb flag.
        Run(("I",) * 16 + ("269x", "B"), (*_GENERAL, None)),
        Run(("I",), ("mode",)),
        Run(("I", "12x", "I"), _SYSTEM[:2]),
        Run(("I", "12x", "I", "12x", "I", "12x", "I", "28x", "I", "12x", "I"), _SYSTEM[2:]),
    )
    stub_registers = (*_GENERAL, "cpsr", "SCTLR")
    optional_stub_registers = _SYSTEM[1:]
    stub_aliases = tuple(
        (f"{name}_EL1{bank}", name + bank) for name in ("TTBR0", "TTBR1") for bank in ("", "_S")
    )

    def variant_with(self, registers: Collection[str]) -> Cpu:
        return CortexM() if "xpsr" in registers else self

    def derive_fields(self, registers: Fields) -> Fields:
        return {**registers, "mode": registers["cpsr"] & 0x1F}

    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState:
        status = registers["cpsr"]
        general = (registers[name] for name in _GENERAL)
        system = (registers.get(name, 0) & 0xFFFF_FFFF for name in _SYSTEM)
        return self.state_from_process((halted, *general, bool(status & _THUMB), status, *system))

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        is_thumb, status = values[17:19]
        # The stub does not say which state is current. A guest pages in just one, as a rule.
        banks = (values[19::2], values[20::2])
        spaces = (
            Paging(high << 32 | shape, low)
            for control, low, high, shape in banks
            if control & _MMU_ON
        )
        privilege = Privilege.USER if status & 0x1F == _USER_MODE else Privilege.KERNEL
        general, space = values[1:17], next(spaces, None)
        return CpuState(
            general[15], general[13], general, 32, privilege, values[0] != 0, space, int(is_thumb)
        )

    def uses_every_run(self, state: CpuState) -> bool:
        return state.paging is not None

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        high, shape = divmod(space.scheme, 1 << 32)
        low_cut = shape & 7
        if address >> 32:
            return None
        if shape & _LONG_DESCRIPTORS:
            high_cut = shape >> 16 & 7
            is_upper = (
                address >= (1 << 32) - (1 << 32 - high_cut) if high_cut else address >> 32 - low_cut
            )
            radix = long_descriptors(32 - (high_cut if is_upper else low_cut), 12)
            root = (high if is_upper else space.root) & -16
        elif address >> 32 - low_cut:
            radix, root = short_descriptors(32), high & -0x4000
        else:
            radix, root = short_descriptors(32 - low_cut), space.root & -(0x4000 >> low_cut)
        return radix, root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        return self._code(variant, False)
