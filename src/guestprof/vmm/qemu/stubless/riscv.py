"""What the monitor leaves out of a RISC-V CPU's registers: in 7.2 and 10.0, its privilege level."""

import re
import struct

from guestprof.arch.riscv.cpu import GENERAL, MACHINE_LEVEL
from guestprof.errors import GuestGoneError, GuestprofError, UnavailableError
from guestprof.machine import Read
from guestprof.vmm.qemu.cpu_objects import CANNOT_FIND
from guestprof.vmm.qemu.cpus.descriptor import Registers
from guestprof.vmm.qemu.qmp import Qmp
from guestprof.vmm.qemu.stubless.hidden import HiddenRegisters, packed

# A general register has two names, as in "x1/ra".
# Source (7.2, 10.0, 11.1): riscv_cpu_dump_state in target/riscv/cpu.c.
_REGISTER = re.compile(r" (?:x(\d+)/)?(\w+) +([0-9a-f]{8,16})\b")
_LEVEL = re.compile(r"^ priv +([USM])\b", re.MULTILINE)
_LEVELS = {"U": 0, "S": 1, "M": MACHINE_LEVEL}
# With fewer different values than this, the general registers look like other parts of a vCPU.
_FEWEST_VALUES = 4


class HiddenRiscv(HiddenRegisters):
    """Finds `priv` from `resetvec`, `mhartid` and `mstatus`, which come shortly after it.

    Source (7.2, 10.0): CPUArchState in target/riscv/cpu.h. See also cpus/riscv.py.
    """

    def __init__(self, qmp: Qmp, version: tuple[int, ...], word_size: int) -> None:
        self._qmp, self._word_size = qmp, word_size
        # How far `priv` is before `resetvec`. Where padding may lie between, the other is a zero.
        self._distances: tuple[int, ...]
        if version >= (9, 2):
            self._distances = (40,) if word_size == 8 else (28,)
        elif word_size == 8:
            self._distances = (24,)
        else:
            self._distances = (12, 16) if version >= (8, 0) else (12,)
        is_shown = _LEVEL.search(qmp.hmp("info registers"))
        self._reset_vectors = [] if is_shown else self._ask_for_reset_vectors()

    def _ask_for_reset_vectors(self) -> list[int]:
        paths = [each["qom-path"] for each in self._qmp.execute("query-cpus-fast")]
        try:
            return [
                self._qmp.execute("qom-get", {"path": p, "property": "resetvec"}) for p in paths
            ]
        except GuestGoneError:
            raise
        except GuestprofError as error:
            raise UnavailableError(error.cause, CANNOT_FIND) from error

    def shown(self, text: str) -> Registers | None:
        registers = {
            GENERAL[int(number)] if number else name: int(value, 16)
            for number, name, value in _REGISTER.findall(text)
        }
        if level := _LEVEL.search(text):
            registers["priv"] = _LEVELS[level[1]]
        elif not any(registers.get(name) for name in GENERAL):
            registers["priv"] = MACHINE_LEVEL  # It is at reset.
        return registers if all(name in registers for name in (*GENERAL, "pc")) else None

    def locate(self, vcpu: int, shown: Registers, data: bytes) -> int | None:
        # In 11.1, the registers have 64 bits in either target.
        sizes = (self._word_size, 8)
        starts = [at for size in sizes if (at := data.find(packed(shown, GENERAL, size))) >= 0]
        if not starts or "priv" in shown:
            return min(starts, default=None)
        # The top bit of mstatus is added only when it is read, so two bytes are compared.
        status = shown["mstatus"] & 0xFFFF
        marks = struct.pack("<QQH", self._reset_vectors[vcpu], shown["mhartid"], status)
        # The search begins after the PC, as that or a general register may hold the same address.
        after_general = min(starts) + len(GENERAL) * self._word_size
        pc_at = data.find(packed(shown, ["pc"], self._word_size), after_general)
        at = data.find(marks, max(pc_at + self._word_size, after_general))
        return at if at >= 0 else None

    def is_sure(self, shown: Registers) -> bool:
        return not self._reset_vectors or len({shown[name] for name in GENERAL}) >= _FEWEST_VALUES

    def rest(self, shown: Registers, read: Read, address: int) -> Registers:
        if not self._reset_vectors or ("priv" in shown and not self.is_sure(shown)):
            return {}
        words = (read(address - distance, 4) for distance in self._distances)
        level = max(int.from_bytes(word, "little") for word in words)
        if level not in _LEVELS.values():
            raise UnavailableError("The CPU's privilege level was not found in QEMU.", CANNOT_FIND)
        return {"priv": level}
