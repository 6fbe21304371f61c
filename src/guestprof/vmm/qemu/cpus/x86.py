"""The registers of qemu-system-x86_64 and qemu-system-i386."""

import re

from guestprof.arch.x86.cpu import (
    CR0_PROTECTED,
    EFER_LONG_MODE,
    EFLAGS_VM86,
    GENERAL,
    USER_RING,
    X86,
    address_space,
)
from guestprof.machine import CpuState
from guestprof.vmm.qemu.cpus.descriptor import (
    Field,
    FieldGroup,
    MonitoredCpu,
    Registers,
    Structure,
    fields,
    skip,
)

# Bits of `hflags`. Source (7.2, 10.0, 11.1): the HF_*_SHIFT in target/i386/cpu.h.
HF_CPL, HF_CS32, HF_LMA, HF_CS64 = 3, 1 << 4, 1 << 14, 1 << 15
# In a segment's flags, this marks 32-bit code. Source (7.2, 10.0, 11.1): DESC_B_SHIFT, there too.
_DESC_B = 1 << 22

# `info registers` prints NAME=HEX, and for each segment its selector, base, limit and flags.
# Outside 64-bit code it shows the low halves, under the names with E.
# Source (7.2, 10.0, 11.1): x86_cpu_dump_state in target/i386/cpu-dump.c.
_ASSIGNMENT = re.compile(r"\b([A-Z][A-Z0-9]+) ?= ?([0-9a-f]+)\b")
_SEGMENT_LINE = re.compile(r"^([ECSFG]S) =\w+ (\w+) (\w+) (\w+)", re.MULTILINE)


def _field_groups(general: tuple[str, ...], word_size: int) -> tuple[FieldGroup, ...]:
    """Return the groups for a target whose `target_ulong` has this size.

    Source (7.2, 10.0, 11.1): CPUArchState and SegmentCache in target/i386/cpu.h.
    """
    word = "Q" if word_size == 8 else "I"
    # segs[0] to segs[2]: selector, base, limit and flags. They are there to find `hflags` by.
    segments = (
        field
        for name in ("ES", "CS", "SS")
        for field in (
            Field("I", name),
            skip(word_size - 4),
            Field(word, f"{name}.base"),
            Field("I", f"{name}.limit"),
            skip(4),
        )
    )
    return (
        # regs
        fields(word, (f"R{name}" for name in general)),
        # eip
        (Field(word, "RIP"),),
        # hflags, hflags2, segs
        (Field("I"), skip(4), *segments),
        # cr
        (Field(word, "CR0"), skip(word_size), *fields(word, ("CR2", "CR3", "CR4"))),
    )


class QemuX86(MonitoredCpu):
    """`bits` is the target's width. The 64-bit one also runs 32-bit guests."""

    arch: X86
    # A VGA card maps its memory here, or part of it, as its mode changes.
    # Source (7.2, 10.0, 11.1): vga_update_memory_access in hw/display/vga.c.
    device_windows = (range(0xA0000, 0xC0000),)
    # Source (7.2): TARGET_TB_PCREL in target/i386/cpu-param.h.
    current_pc_since = (7, 2)

    def __init__(self, bits: int) -> None:
        self.arch = X86(bits)
        self.target = self.arch.name
        if bits == 64:
            self.stub_architecture, prefix, general = "i386:x86-64", "r", GENERAL
            self._possible_hflags = -1
        else:
            self.stub_architecture, prefix, general = "i386", "e", GENERAL[:8]
            self._possible_hflags = ~(HF_CS64 | HF_LMA)
        self.structures = (Structure((7, 2), _field_groups(general, bits // 8)),)
        # Source (7.2, 10.0, 11.1): i386-64bit.xml and i386-32bit.xml in gdb-xml/ (11.1:
        # gdbstub/gdb-xml/).
        self.stub_registers = (
            *(prefix + name.lower() for name in (*general, "IP")),
            *("eflags", "cs", "cr0", "cr3", "cr4", "efer"),
        )

    def monitor_registers(self, text: str) -> Registers:
        registers = {name: int(value, 16) for name, value in _ASSIGNMENT.findall(text)}
        for name in (*GENERAL[:8], "IP"):
            if f"E{name}" in registers:
                registers[f"R{name}"] = registers[f"E{name}"]
        for name, *values in _SEGMENT_LINE.findall(text):
            for part, value in zip(("base", "limit", "flags"), values, strict=True):
                registers[f"{name}.{part}"] = int(value, 16)
        return registers

    def state_from_monitor(self, registers: Registers) -> CpuState:
        bits = 64
        if "EIP" in registers:
            bits = 32 if registers["CS.flags"] & _DESC_B else 16
        space = address_space(
            registers["CR0"],
            registers["CR3"],
            registers["CR4"],
            is_long_mode=bool(registers["EFER"] & EFER_LONG_MODE),
        )
        return self.arch.state(
            tuple(registers.get(f"R{name}", 0) for name in GENERAL),
            ip=registers["RIP"],
            cs_base=registers["CS.base"],
            bits=bits,
            ring=registers["CPL"],
            space=space,
            halted=bool(registers["HLT"]),
        )

    def state_from_stub(self, registers: Registers, *, halted: bool) -> CpuState:
        *general, ip, eflags, cs, cr0, cr3, cr4, efer = map(
            registers.__getitem__, self.stub_registers
        )
        # The stub shows only the code segment's selector, so the mode is taken to be the usual one
        # for these control bits.
        is_long_mode = bool(efer & EFER_LONG_MODE)
        if not cr0 & CR0_PROTECTED:
            bits, ring = 16, 0
        elif eflags & EFLAGS_VM86:
            bits, ring = 16, USER_RING
        else:
            bits, ring = 64 if is_long_mode else 32, cs & 3
        return self.arch.state(
            tuple(general),
            ip=ip,
            cs_base=cs << 4,
            bits=bits,
            ring=ring,
            space=address_space(cr0, cr3, cr4, is_long_mode=is_long_mode),
            halted=halted,
        )

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        halted, general, (ip,), mode, (cr0, _cr2, cr3, cr4) = self._split(values)
        hflags, _es, _es_base, _es_limit, _cs, cs_base, *_ = mode
        hflags &= self._possible_hflags
        return self.arch.state(
            general,
            ip=ip,
            cs_base=cs_base,
            bits=64 if hflags & HF_CS64 else 32 if hflags & HF_CS32 else 16,
            ring=hflags & HF_CPL,
            space=address_space(cr0, cr3, cr4, is_long_mode=bool(hflags & HF_LMA)),
            halted=bool(halted),
        )
