"""The names that users give registers, as gdb spells them, and the number of each."""

from collections.abc import Mapping

from guestprof.arch.aarch64 import cpu as aarch64
from guestprof.arch.arm import cpu as arm
from guestprof.arch.riscv import cpu as riscv
from guestprof.machine import CpuState

# General registers go by their DWARF numbers. These come after those, and after `arch.linking`'s.
PC = 200
_SPECIAL = {
    "fs_base": 201,
    "gs_base": 202,
    "tpidr_el1": 203,
}


def _numbered(*names: str) -> dict[str, int]:
    return {name: number for number, name in enumerate(names)}


def _special(*names: str) -> dict[str, int]:
    return {name: _SPECIAL[name] for name in names}


_X86_64 = {
    **_numbered(*(f"r{each}" for each in ("ax", "dx", "cx", "bx", "si", "di", "bp", "sp"))),
    **{f"r{n}": n for n in range(8, 16)},
    "fp": 6,
    "sp": 7,
    "rip": PC,
    **_special("fs_base", "gs_base"),
}
_I386 = {
    **_numbered(*(f"e{each}" for each in ("ax", "cx", "dx", "bx", "sp", "bp", "si", "di"))),
    "sp": 4,
    "fp": 5,
    "eip": PC,
    **_special("fs_base", "gs_base"),
}
_BY_MACHINE = {
    "EM_AARCH64": {**_numbered(*aarch64.GENERAL), "fp": 29, "lr": 30, **_special("tpidr_el1")},
    "EM_ARM": {**_numbered(*arm.GENERAL), "fp": 11, "r13": 13, "r14": 14, "r15": PC},
    "EM_RISCV": {**_numbered(*riscv.GENERAL), **{f"x{n}": n for n in range(32)}, "s0": 8, "lr": 1},
}


def register_names(machine: str, word: int) -> dict[str, int]:
    """Return the number of each register, for an ELF machine whose pointers have `word` bytes."""
    return {**_BY_MACHINE.get(machine, _X86_64 if word == 8 else _I386), "pc": PC}


def register_values(state: CpuState, special: Mapping[str, int]) -> dict[int, int]:
    """Return a vCPU's registers by number. `special` has any further ones, by name."""
    known = {number: special[name] for name, number in _SPECIAL.items() if name in special}
    return {**dict(enumerate(state.registers)), PC: state.pc, **known}
