"""The registers and page tables of qemu-system-x86_64 and qemu-system-i386."""

import re
from operator import itemgetter

from guestprof.arch import paging
from guestprof.arch.descriptor import Fields, MonitoredCpu, Run
from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.paging import TableFormat
from guestprof.arch.x86.tables import FORMATS
from guestprof.machine import CpuState, Paging, Privilege

_CR0_PROTECTED, _CR0_PAGING = 1, 1 << 31
_CR4_PAE, _CR4_FIVE_LEVELS = 1 << 5, 1 << 12
_EFER_LONG_MODE = 1 << 10
_EFLAGS_VM86 = 1 << 17
# QEMU's `hflags`, whose low two bits are the privilege level.
_HFLAGS_CS32, _HFLAGS_LONG_MODE, _HFLAGS_CS64 = 1 << 4, 1 << 14, 1 << 15

# In the CPU's own order, which is QEMU's, and for 32-bit code also DWARF's.
_GENERAL = ("AX", "CX", "DX", "BX", "SP", "BP", "SI", "DI", *(str(n) for n in range(8, 16)))
_DWARF_ORDER_64 = itemgetter(0, 2, 1, 3, 6, 7, 5, 4, *range(8, 16))

_FRAME_64 = 0x000F_FFFF_FFFF_F000


def _paging(cr0: int, cr3: int, cr4: int, long_mode: int) -> Paging | None:
    if not cr0 & _CR0_PAGING:
        return None
    if long_mode:
        return Paging(5 if cr4 & _CR4_FIVE_LEVELS else 4, cr3 & _FRAME_64)
    return Paging(3, cr3 & 0xFFFF_FFE0) if cr4 & _CR4_PAE else Paging(2, cr3 & 0xFFFF_F000)


def _state(
    general: tuple[int, ...],
    ip: int,
    cs_base: int,
    bits: int,
    level: int,
    halted: bool,
    space: Paging | None,
) -> CpuState:
    privilege = Privilege.USER if level == 3 else Privilege.KERNEL
    if bits == 64:
        return CpuState(ip, general[4], _DWARF_ORDER_64(general), 64, privilege, halted, space)
    registers = tuple(value & 0xFFFF_FFFF for value in general[:8])
    pc = (ip + (cs_base if bits == 16 else 0)) & 0xFFFF_FFFF
    return CpuState(pc, registers[4], registers, bits, privilege, halted, space)


_ASSIGNMENT = re.compile(r"\b([A-Z][A-Z0-9]+) ?= ?([0-9a-f]+)\b")
_SEGMENT_LINE = re.compile(r"^([ECS]S) =\w+ (\w+) (\w+) (\w+)", re.MULTILINE)


class X86(MonitoredCpu):
    device_windows = (range(0xA0000, 0xC0000),)
    current_pc_since = (7, 2)

    def __init__(self, bits: int) -> None:
        """`bits` is the binary's width. The 64-bit one also runs 32-bit guests."""
        wide = bits == 64
        self.name, self.stub_architecture = ("x86_64", "i386:x86-64") if wide else ("i386", "i386")
        # Multiboot loaders want a 32-bit file, so many 64-bit kernels are copied into one.
        self.elf_machines = ("EM_X86_64", "EM_386") if wide else ("EM_386",)
        self._possible_hflags = -1 if wide else ~(_HFLAGS_CS64 | _HFLAGS_LONG_MODE)
        general, word = _GENERAL[: 16 if wide else 8], "Q" if wide else "I"
        segment = ("I", "4x", "Q", "I", "4x") if wide else ("I", "I", "I", "4x")
        parts = (s + part for s in ("ES", "CS", "SS") for part in ("", ".base", ".limit"))
        self.process_runs = (
            Run((word,) * len(general), tuple(f"R{name}" for name in general)),
            Run((word,), ("RIP",)),
            # hflags, hflags2, then the first three segment caches.
            Run(("I", "4x", *segment * 3), (None, *parts)),
            Run((word, f"{bits // 8}x", word, word, word), ("CR0", "CR2", "CR3", "CR4")),
        )
        self.stub_registers = (
            *(("r" if wide else "e") + name.lower() for name in (*general, "IP")),
            *("eflags", "cs", "cr0", "cr3", "cr4", "efer"),
        )

    def monitor_fields(self, text: str) -> Fields:
        fields = {name: int(value, 16) for name, value in _ASSIGNMENT.findall(text)}
        for name in (*_GENERAL[:8], "IP"):
            if f"E{name}" in fields:
                fields[f"R{name}"] = fields[f"E{name}"]
        for name, *values in _SEGMENT_LINE.findall(text):
            for part, value in zip(("base", "limit", "flags"), values, strict=True):
                fields[f"{name}.{part}"] = int(value, 16)
        fields["bits"] = 64 if "EIP" not in fields else 32 if fields["CS.flags"] >> 22 & 1 else 16
        return fields

    def state_from_monitor(self, fields: Fields) -> CpuState:
        return _state(
            tuple(fields.get(f"R{name}", 0) for name in _GENERAL),
            fields["RIP"],
            fields["CS.base"],
            fields["bits"],
            fields["CPL"],
            bool(fields["HLT"]),
            _paging(fields["CR0"], fields["CR3"], fields["CR4"], fields["EFER"] & _EFER_LONG_MODE),
        )

    def state_from_stub(self, registers: Fields, halted: bool) -> CpuState:
        *general, ip, eflags, cs, cr0, cr3, cr4, efer = map(
            registers.__getitem__, self.stub_registers
        )
        # The stub shows no segment caches, so the mode is the usual one for these control bits.
        long_mode = efer & _EFER_LONG_MODE
        if not cr0 & _CR0_PROTECTED or eflags & _EFLAGS_VM86:
            bits, level = 16, 3 if cr0 & _CR0_PROTECTED else 0
        else:
            bits, level = 64 if long_mode else 32, cs & 3
        space = _paging(cr0, cr3, cr4, long_mode)
        return _state(tuple(general), ip, cs << 4, bits, level, halted, space)

    def state_from_process(self, values: tuple[int, ...]) -> CpuState:
        ip, hflags, _, _, _, _, cs_base, _, _, _, _, cr0, _, cr3, cr4 = values[-15:]
        hflags &= self._possible_hflags
        return _state(
            values[1:-15],
            ip,
            cs_base,
            64 if hflags & _HFLAGS_CS64 else 32 if hflags & _HFLAGS_CS32 else 16,
            hflags & 3,
            values[0] != 0,
            _paging(cr0, cr3, cr4, hflags & _HFLAGS_LONG_MODE),
        )

    def page_tables(self, space: Paging, address: int) -> tuple[TableFormat, int] | None:
        radix = FORMATS[space.scheme]
        if not paging.is_canonical(radix, address, 64 if space.scheme >= 4 else 32):
            return None
        return radix, space.root

    def instruction_set(self, bits: int, variant: int = 0) -> InstructionSet | None:
        # Imported late: the sampler has no use for a disassembler.
        from guestprof.arch.x86.code import code_of_width

        return code_of_width(bits) if bits > 16 else None
