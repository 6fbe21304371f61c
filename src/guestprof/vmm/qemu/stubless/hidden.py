"""What must be known of a CPU whose monitor shows only some of its registers."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable

from guestprof.machine import Read
from guestprof.vmm.qemu.cpus.descriptor import Registers


class HiddenRegisters(ABC):
    """Completes the output of `info registers` to what the stub would have reported."""

    @abstractmethod
    def shown(self, text: str) -> Registers | None:
        """Return the registers in one vCPU's text, or None if it is another kind of CPU."""

    @abstractmethod
    def locate(self, vcpu: int, shown: Registers, data: bytes) -> int | None:
        """Return the offset in `data` from which `rest` reads, or None if this is not that vCPU's.

        `data` is what followed a possible halted flag while the vCPU had the registers `shown`.
        """

    def is_sure(self, shown: Registers) -> bool:
        """Return whether what `locate` finds by these registers can be kept for later reads."""
        return True

    @abstractmethod
    def rest(self, shown: Registers, read: Read, address: int) -> Registers:
        """Return the other registers, given the address that `locate` found."""


def packed(registers: Registers, names: Iterable[str], size: int) -> bytes:
    """Return the registers as they lie in an array whose elements have this size."""
    values = [registers[name] for name in names]
    return struct.pack(f"<{len(values)}{'Q' if size == 8 else 'I'}", *values)
