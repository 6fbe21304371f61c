"""The registers of Arm CPUs that the monitor leaves out: those that select an address space.

QEMU describes each system register in an ARMCPRegInfo on its heap, with the name right after it and
a pointer to that name as its first member. That tells the register's offset in CPUArchState, so no
offset is taken from a release's number.
Source (7.2, 10.0, 11.1): ARMCPRegInfo in target/arm/cpregs.h, and add_cpreg_to_hashtable (11.1:
alloc_cpreg) in target/arm/helper.c.
"""

import re
import struct
from collections import defaultdict
from typing import NamedTuple

from guestprof.arch.aarch64 import cpu as aarch64
from guestprof.arch.arm import cpu as arm
from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process_memory import ProcessMemory
from guestprof.machine import Read
from guestprof.vmm.qemu.cpu_objects import CANNOT_FIND
from guestprof.vmm.qemu.cpus.arm import QemuArm, QemuCortexM
from guestprof.vmm.qemu.cpus.descriptor import Registers
from guestprof.vmm.qemu.stubless.hidden import HiddenRegisters, packed

# Source (7.2, 10.0, 11.1): arm_cpu_dump_state and aarch64_cpu_dump_state in target/arm/cpu.c.
_ASSIGNMENT = re.compile(r"\b([RX]\d\d|PC|SP|PSTATE|X?PSR)=([0-9a-f]+)")
_SHOWN_32 = dict(zip(arm.GENERAL, (f"R{n:02}" for n in range(16)), strict=True))
_SHOWN_64 = {**{f"x{n}": f"X{n:02}" for n in range(31)}, "sp": "SP", "pc": "PC"}
_USER_MODE = 0x10

_NAME = re.compile(rb"(SCTLR|TTBR0|MIDR)(?:_EL1)?\x00")
_LARGEST_DESCRIPTION, _LARGEST_OFFSET, _CHUNK = 256, 1 << 16, 1 << 20

# CPUArchState begins with regs[16], xregs[32] and pc. Each system register is an array of 64-bit
# words, one for each exception level. These are distances from ttbr0_el.
# Source (7.2, 10.0, 11.1): CPUArchState in target/arm/cpu.h.
_XREGS, _END_OF_BANKS = 64, 512
_FROM_TTBR0 = {"TTBR0": 0, "TTBR1": 32, "TCR": 80}


class _Offsets(NamedTuple):
    """Places in CPUArchState."""

    # For each array of system registers, that of its element for exception level 1.
    arrays: dict[str, int]
    # The CPU's identity, and the values that it has on this machine.
    midr: int
    identities: set[int]


def _descriptions(process: ProcessMemory, memory: GuestMemory) -> dict[str, list[tuple[int, ...]]]:
    """Return each ARMCPRegInfo of interest as 64-bit words, by its register's name."""
    found = defaultdict(list)
    ram = [region.start + region.shift for region in memory.regions]
    for heap in process.heaps():
        if any(start in heap for start in ram):
            continue
        for start in range(heap.start, heap.stop, _CHUNK):
            data = process.read(start, min(_CHUNK + 2 * _LARGEST_DESCRIPTION, heap.stop - start))
            for name in _NAME.finditer(data):
                end = name.start()
                pointer = struct.pack("<Q", start + end)
                at = data.rfind(pointer, max(end - _LARGEST_DESCRIPTION, 0), end)
                if at >= 0:
                    words = struct.unpack_from(f"<{(end - at) // 8}Q", data, at)
                    found[name[1].decode()].append(words)
        if "SCTLR" in found and "MIDR" in found:
            break
    return found


def _find_offsets(process: ProcessMemory, memory: GuestMemory) -> _Offsets:
    """Return the offsets, from the members `resetvalue`, `fieldoffset` and `bank_fieldoffsets`.

    Those lie side by side. SCTLR's banks, which are its elements 3 and 1, show where.
    """
    found = _descriptions(process, memory)
    columns = {
        column
        for words in found["SCTLR"]
        for column in range(1, len(words) - 2)
        if 0 < words[column] == words[column + 2] == words[column + 1] - 16 < _LARGEST_OFFSET
    }
    if len(columns) == 1:
        (column,) = columns
        # An alias has no offset of its own.
        midrs = [words for words in found["MIDR"] if words[column]]
        arrays = {"SCTLR": max(words[column + 2] for words in found["SCTLR"])}
        # A CPU with no MMU has no TTBR0.
        if ttbr0 := max((words[column + 2] for words in found["TTBR0"]), default=0):
            arrays |= {name: ttbr0 + distance for name, distance in _FROM_TTBR0.items()}
        if midrs:
            return _Offsets(arrays, midrs[0][column], {words[column - 1] for words in midrs})
    raise UnavailableError("The CPU's system registers were not found in QEMU.", CANNOT_FIND)


def _assignments(text: str) -> dict[str, int]:
    return {name: int(value, 16) for name, value in _ASSIGNMENT.findall(text)}


class HiddenCortexM(HiddenRegisters):
    """The monitor shows every register that we use but the other stack pointer."""

    def shown(self, text: str) -> Registers | None:
        values = _assignments(text)
        if "XPSR" not in values:
            return None
        return {"xpsr": values["XPSR"], **{ours: values[its] for ours, its in _SHOWN_32.items()}}

    def locate(self, vcpu: int, shown: Registers, data: bytes) -> int | None:
        at = data.find(packed(shown, arm.GENERAL, 4))
        return at if at >= 0 else None

    def rest(self, shown: Registers, read: Read, address: int) -> Registers:
        data = read(address, _LARGEST_OFFSET)
        if (at := QemuCortexM().find_unreported(data, shown)) is None:
            return {}
        # Which of the two is in use does not matter.
        return {"msp": shown["sp"], "psp": int.from_bytes(data[at : at + 4], "little")}


class _WithSystemRegisters(HiddenRegisters):
    """What the 32-bit and the 64-bit CPUs of the A profile have in common."""

    def __init__(self, process: ProcessMemory, memory: GuestMemory) -> None:
        self._offsets = _find_offsets(process, memory)

    def locate(self, vcpu: int, shown: Registers, data: bytes) -> int | None:
        """Return where CPUArchState begins. Its identity marks it even if all else is zeros."""
        if "x0" in shown:
            offset, general = _XREGS, packed(shown, _SHOWN_64, 8)
        else:
            offset, general = 0, packed(shown, arm.GENERAL, 4)
        starts = [
            found.start() - self._offsets.midr
            for identity in self._offsets.identities
            for found in re.finditer(re.escape(struct.pack("<I", identity & 0xFFFF_FFFF)), data)
        ]
        fitting = (at for at in starts if at >= 0 and data.startswith(general, at + offset))
        return min(fitting, default=None)

    def _by_level(self, read: Read, address: int) -> dict[tuple[str, int], int]:
        """Return the value of each array of system registers at exception levels 1 to 3."""
        return {
            (name, level): int.from_bytes(read(address + offset + 8 * (level - 1), 8), "little")
            for name, offset in self._offsets.arrays.items()
            for level in (1, 2, 3)
        }


class HiddenArm(_WithSystemRegisters):
    """The 32-bit A profile, whose non-secure bank is at level 1 and whose secure one at level 3."""

    def shown(self, text: str) -> Registers | None:
        values = _assignments(text)
        if "PSR" not in values:
            return None
        return {"cpsr": values["PSR"], **{ours: values[its] for ours, its in _SHOWN_32.items()}}

    def rest(self, shown: Registers, read: Read, address: int) -> Registers:
        suffixes = {1: "", 3: "_S"}
        system = {
            name.replace("TCR", "TTBCR") + suffixes[level]: value & 0xFFFF_FFFF
            for (name, level), value in self._by_level(read, address).items()
            if level in suffixes
        }
        data = read(address, _END_OF_BANKS).ljust(_END_OF_BANKS, b"\0")
        return {**system, **QemuArm().registers_of_modes(data, shown["cpsr"])}


class HiddenAarch64(_WithSystemRegisters):
    """While a 32-bit program runs, the monitor shows its registers in place of the 64-bit ones."""

    def shown(self, text: str) -> Registers | None:
        values = _assignments(text)
        if "PSTATE" in values:
            general = {ours: values[its] for ours, its in _SHOWN_64.items()}
            return {"cpsr": values["PSTATE"], **general}
        if values.get("PSR", 0) & arm.CPSR_MODE != _USER_MODE:
            return None
        general = {ours: values[its] for ours, its in _SHOWN_32.items()}
        return {"cpsr": aarch64.PSTATE_AARCH32, **general}

    def rest(self, shown: Registers, read: Read, address: int) -> Registers:
        by_level = self._by_level(read, address)
        registers = {f"{name}_EL{level}": value for (name, level), value in by_level.items()}
        if "x0" not in shown:
            for number, name in enumerate(_SHOWN_64):
                registers[name] = int.from_bytes(read(address + _XREGS + 8 * number, 8), "little")
        return registers
