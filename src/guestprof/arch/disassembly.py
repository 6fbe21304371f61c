"""Instructions as text, for people to read."""

from collections.abc import Iterator
from typing import NamedTuple

import capstone

from guestprof.arch import CPUS
from guestprof.arch.descriptor import Cpu

_COMPRESSED = capstone.CS_MODE_RISCVC
# By ELF machine and width: capstone's architecture and mode.
_MODES = {
    ("EM_X86_64", 64): (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    ("EM_X86_64", 32): (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    ("EM_386", 32): (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    ("EM_386", 16): (capstone.CS_ARCH_X86, capstone.CS_MODE_16),
    ("EM_X86_64", 16): (capstone.CS_ARCH_X86, capstone.CS_MODE_16),
    ("EM_AARCH64", 64): (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
    ("EM_ARM", 32): (capstone.CS_ARCH_ARM, capstone.CS_MODE_ARM),
    ("EM_RISCV", 64): (capstone.CS_ARCH_RISCV, _COMPRESSED | capstone.CS_MODE_RISCV64),
    ("EM_RISCV", 32): (capstone.CS_ARCH_RISCV, _COMPRESSED | capstone.CS_MODE_RISCV32),
}


class InstructionText(NamedTuple):
    """One instruction of a listing."""

    address: int
    size: int
    text: str
    # The destination of a direct call, jump or branch.
    target: int | None


def cpu_of_file(machine: str, bits: int) -> Cpu | None:
    """Return the CPU that runs the code of an ELF file with this machine and width, if any."""
    fitting = [cpu for cpu in CPUS if machine in cpu.elf_machines]
    exact = (c for c in fitting if (isa := c.instruction_set(bits)) and 8 * isa.word_size == bits)
    return next(exact, None)


def disassemble(
    machine: str, bits: int, has_mode_bit: bool, code: bytes, address: int
) -> Iterator[InstructionText]:
    """Yield the instructions in `code`, or nothing for an unknown machine.

    `has_mode_bit` says that it is Thumb code. What capstone does not know is given as bytes.
    """
    cpu = cpu_of_file(machine, bits)
    isa = cpu and cpu.instruction_set(bits, int(has_mode_bit))
    if (machine, bits) not in _MODES:
        return
    architecture, mode = _MODES[machine, bits]
    if has_mode_bit:
        mode = capstone.CS_MODE_THUMB | capstone.CS_MODE_V8
    # Read in a row, since RISC-V takes two instructions to reach a far target.
    targets = {each.address: each.target for each in isa.decode(code, address)} if isa else {}
    disassembler, at = capstone.Cs(architecture, mode), 0
    while at < len(code):
        for start, size, name, operands in disassembler.disasm_lite(code[at:], address + at):
            target = targets.get(start)
            if target is not None and architecture == capstone.CS_ARCH_RISCV and name != "jalr":
                # capstone gives the distance, which cannot be looked up in a listing.
                operands = "".join(operands.rpartition(" ")[:2]) + hex(target)
            yield InstructionText(start, size, f"{name} {operands}".strip(), target)
            at += size
        if at < len(code):
            # Our own decoders know the length of more instructions than capstone does.
            decoded = next(isa.decode(code[at : at + 16], address + at), None) if isa else None
            size = decoded.size if decoded else 1
            yield InstructionText(
                address + at, size, f".byte {code[at : at + size].hex(' ')}", None
            )
            at += size
