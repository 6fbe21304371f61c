"""The registers of qemu-system-aarch64."""

from guestprof.arch.aarch64.cpu import GENERAL, PSTATE_AARCH32, SYSTEM, Aarch64
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpus.descriptor import Field, QemuCpu, Registers, Structure, fields, skip


def _by_level(name: str) -> tuple[Field, ...]:
    """Return the fields for elements 1 to 3 of an array that has a register for each level."""
    return fields("Q", (f"{name}_EL{level}" for level in (1, 2, 3)))


def _structure(since: tuple[int, int], pstate_size: int) -> Structure:
    """Return the form in which `pstate` has so many bytes.

    Source (7.2, 10.0, 11.1): CPUArchState in target/arm/cpu.h.
    """
    # `pstate` is stored without its flags, so it does not equal the reported register.
    pstate = Field("I"), skip(pstate_size - 4)
    groups = (
        # xregs, pc, pstate, aarch64
        (*fields("Q", (*GENERAL, "pc")), *pstate, Field("B")),
        # cp15.sctlr_el
        _by_level("SCTLR"),
        # cp15.ttbr0_el, ttbr1_el, vttbr_el2, vsttbr_el2, tcr_el
        (*_by_level("TTBR0"), skip(8), *_by_level("TTBR1"), skip(24), *_by_level("TCR")),
    )
    return Structure(since, groups)


class QemuAarch64(QemuCpu):
    """Only the stub shows its system registers, and whether it is halted."""

    arch: Aarch64 = Aarch64()
    target = stub_architecture = "aarch64"

    # A CPU may lack levels 2 and 3.
    stub_registers = (*GENERAL, "pc", "cpsr", *(name for name in SYSTEM if name.endswith("1")))
    optional_stub_registers = (*(name for name in SYSTEM if not name.endswith("1")), "TPIDR_EL1")
    # Source (7.2, 10.0): the definition of SCTLR in target/arm/helper.c. In 11.1 it has our name.
    stub_aliases = (("SCTLR", "SCTLR_EL1"),)

    # Source (7.2): TARGET_TB_PCREL in target/arm/cpu-param.h.
    current_pc_since = (7, 2)
    structures = (_structure((7, 2), pstate_size=4), _structure((10, 2), pstate_size=8))

    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        return self.arch.state(
            tuple(registers[name] for name in GENERAL),
            pc=registers["pc"],
            pstate=registers["cpsr"],
            system=tuple(registers.get(name, 0) for name in SYSTEM),
            halted=halted,
        )

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        halted, core, controls, tables = self._split(values)
        pc, pstate, is_64_bit = core[len(GENERAL) :]
        return self.arch.state(
            core[: len(GENERAL)],
            pc=pc,
            pstate=pstate if is_64_bit else PSTATE_AARCH32,
            system=controls + tables,
            halted=bool(halted),
        )

    def uses_every_group(self, state: CpuState) -> bool:
        return state.paging is not None
