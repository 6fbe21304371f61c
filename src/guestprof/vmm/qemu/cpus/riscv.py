"""The registers of qemu-system-riscv64 and qemu-system-riscv32."""

from guestprof.arch.riscv.cpu import GENERAL, MACHINE_LEVEL, Riscv
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpus.descriptor import Field, FieldGroup, QemuCpu, Registers, fields, skip

# These lie side by side. Only the first is needed, and the rest are there to find it by.
_FROM_SATP = ("satp", "stval", "medeleg", "stvec", "sepc", "scause", "mtvec", "mepc")


def _field_groups(word_size: int) -> tuple[FieldGroup, ...]:
    """Return the groups for a target whose `target_ulong` has this size.

    Source (10.0): CPUArchState in target/riscv/cpu.h. In 7.2, other members follow `priv`. In
    11.1, `priv` and `geilen` are bytes, and the registers have 64 bits in either target.
    """
    word = "Q" if word_size == 8 else "I"
    return (
        # gpr
        fields(word, GENERAL),
        (Field(word, "pc"),),
        # A privilege level looks like many other small numbers, but for what lies after it.
        (
            Field(word, "priv"),
            Field("Q", "menvcfg"),
            # senvcfg, virt_enabled, geilen, resetvec
            skip(32 if word_size == 8 else 24),
            Field(word, "mhartid"),
            skip(8 - word_size),
            Field("Q", "mstatus"),
        ),
        fields(word, _FROM_SATP),
    )


class QemuRiscv(QemuCpu):
    """`bits` is the target's width. Only the stub shows whether it is halted."""

    arch: Riscv
    # `priv` is no register of the CPU's, but the stub's way to show the privilege level.
    # Source (7.2, 10.0, 11.1): riscv_gdb_get_virtual in target/riscv/gdbstub.c.
    stub_registers = (*GENERAL, "pc", "priv")
    optional_stub_registers = (*_FROM_SATP, "menvcfg", "mhartid", "mstatus")
    # In 7.2, a direct jump from block to block does not store the PC. In 10.0 it does.
    # Source (7.2, 10.0): gen_goto_tb in target/riscv/translate.c.
    current_pc_since = (10, 0)

    def __init__(self, bits: int) -> None:
        self.arch = Riscv(bits)
        self.target, self.stub_architecture = f"riscv{bits}", f"riscv:rv{bits}"
        self.field_groups = _field_groups(bits // 8)

    def as_stored(self, registers: Registers) -> Registers:
        # The top bit of mstatus only sums up others, and is added when the register is read.
        # Source (7.2, 10.0, 11.1): add_status_sd in target/riscv/csr.c (11.1: tcg/csr.c).
        return {**registers, "mstatus": registers.get("mstatus", 0) & 0x7FFF_FFFF}

    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        return self.arch.state(
            tuple(registers[name] for name in GENERAL),
            pc=registers["pc"],
            level=registers["priv"] & 3,
            satp=registers.get("satp", 0),
            halted=halted,
        )

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        halted, general, (pc,), (level, *_), (satp, *_) = self._split(values)
        return self.arch.state(general, pc=pc, level=level, satp=satp, halted=bool(halted))

    def uses_every_group(self, state: CpuState) -> bool:
        return state.variant != MACHINE_LEVEL
