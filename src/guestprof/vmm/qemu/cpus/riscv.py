"""The registers of qemu-system-riscv64 and qemu-system-riscv32."""

from collections.abc import Iterable

from guestprof.arch.riscv.cpu import GENERAL, MACHINE_LEVEL, Riscv, trap_registers
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpus.descriptor import (
    Field,
    FieldGroup,
    QemuCpu,
    Registers,
    Structure,
    skip,
)

# These lie side by side. Those that are not needed are there to find the others by.
_FROM_SATP = ("satp", "stval", "medeleg", "stvec", "sepc", "scause", "mtvec", "mepc")


def _structures(word_size: int) -> tuple[Structure, ...]:
    """Return the forms for a target whose registers have this size.

    Source (7.2, 8.x, 10.0, 11.1): CPUArchState in target/riscv/cpu.h.
    """
    word = "Q" if word_size == 8 else "I"

    def words(names: Iterable[str], slot_size: int) -> FieldGroup:
        padding = skip(slot_size - word_size)
        return tuple(field for name in names for field in (Field(word, name), padding))

    def structure(since: tuple[int, int], slot_size: int, *from_priv: Field) -> Structure:
        # A privilege level looks like many other small numbers, but for what lies after it.
        level = (*from_priv, *words(["mhartid"], 8), Field("Q", "mstatus"))
        general, pc = words(GENERAL, slot_size), words(["pc"], slot_size)
        return Structure(since, (general, pc, level, words(_FROM_SATP, slot_size)))

    priv, menvcfg = Field(word, "priv"), Field("8x", "menvcfg")
    # virt_enabled, geilen, resetvec. In the 32-bit target, padding may come before the last.
    rests = [skip(24)] if word_size == 8 else [skip(16), skip(20)]
    return (
        *(structure((7, 2), word_size, priv, rest) for rest in rests),
        # senvcfg, virt_enabled, geilen, resetvec
        structure((9, 2), word_size, priv, menvcfg, skip(32 if word_size == 8 else 24)),
        # `priv` and `geilen` are bytes, the first of them after `sw_check_code`, and the
        # registers have 64 bits in either target.
        structure((11, 1), 8, skip(1), Field("B", "priv"), skip(6), menvcfg, skip(24)),
    )


class QemuRiscv(QemuCpu):
    """`bits` is the target's width. Only the stub shows whether it is halted."""

    arch: Riscv
    # `priv` is no register of the CPU's, but the stub's way to show the privilege level.
    # Source (7.2, 10.0, 11.1): riscv_gdb_get_virtual in target/riscv/gdbstub.c.
    stub_registers = (*GENERAL, "pc", "priv")
    optional_stub_registers = (*_FROM_SATP, "menvcfg", "mhartid", "mstatus")

    def __init__(self, bits: int) -> None:
        self.arch = Riscv(bits)
        self.target, self.stub_architecture = f"riscv{bits}", f"riscv:rv{bits}"
        self.structures = _structures(bits // 8)

    def as_stored(self, registers: Registers) -> Registers:
        # The top bit of mstatus only sums up others, and is added when the register is read.
        # Source (7.2, 10.0, 11.1): add_status_sd in target/riscv/csr.c (11.1: tcg/csr.c).
        return {**registers, "mstatus": registers.get("mstatus", 0) & 0x7FFF_FFFF}

    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        level = registers["priv"] & 3
        trap = {name: registers.get(name, 0) for name in ("sepc", "mepc", "mstatus")}
        return self.arch.state(
            tuple(registers[name] for name in GENERAL),
            pc=registers["pc"],
            level=level,
            satp=registers.get("satp", 0),
            system=trap_registers(level, **trap),
            halted=halted,
        )

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        halted, general, (pc,), (level, _hart, mstatus), supervisor = self._split(values)
        satp, _stval, _medeleg, _stvec, sepc, _scause, _mtvec, mepc = supervisor
        system = trap_registers(level, sepc=sepc, mepc=mepc, mstatus=mstatus)
        return self.arch.state(
            general, pc=pc, level=level, satp=satp, system=system, halted=bool(halted)
        )

    def uses_every_group(self, state: CpuState) -> bool:
        return state.variant != MACHINE_LEVEL
