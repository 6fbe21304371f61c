"""The registers of another process's thread, while it is held with ptrace."""

import ctypes
import platform
from operator import itemgetter
from typing import NamedTuple

from guestprof.errors import GuestGoneError
from guestprof.host.ptrace import _ptrace

# PTRACE_GETREGSET, and NT_PRSTATUS, which is the set of the general registers.
_GET_SET, _GENERAL = 0x4204, 1
_MOST_WORDS = 34

# For each host, where the PC, the stack pointer and the registers in DWARF's order are in that set.
# Source (Linux 6.1): user_regs_struct in arch/x86/include/asm/user_64.h, and user_pt_regs in
# arch/arm64/include/uapi/asm/ptrace.h.
_PLACES = {
    "x86_64": (16, 19, itemgetter(10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0)),
    "aarch64": (32, 31, itemgetter(*range(32))),
}


class ThreadRegisters(NamedTuple):
    """The registers of a thread on the host."""

    pc: int
    sp: int
    # By their DWARF numbers.
    general: tuple[int, ...]


def held_registers(thread: int) -> ThreadRegisters:
    """Return the registers of a thread that a `TracedThread` holds, on x86-64 or aarch64."""
    words = (ctypes.c_uint64 * _MOST_WORDS)()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    if _ptrace()(_GET_SET, thread, _GENERAL, ctypes.addressof(vector)) < 0:
        raise GuestGoneError
    pc, sp, in_dwarf_order = _PLACES[platform.machine()]
    return ThreadRegisters(words[pc], words[sp], in_dwarf_order(words))
