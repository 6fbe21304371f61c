"""Telling a function's entry from other code that runs at the same address."""

from collections.abc import Mapping

from guestprof.guest.memory import GuestMemory
from guestprof.guest.protocol import Guest
from guestprof.machine import CpuState


def is_at_entry(state: CpuState, entries: Mapping[int, bytes], memory: Guest | GuestMemory) -> bool:
    """Return whether a vCPU is at one of the addresses, and the code there is as given.

    Half of the bytes have to agree, since kernels patch their functions' entries.
    """
    if (expected := entries.get(state.pc)) is None:
        return False
    actual = memory.read(state.paging, state.pc, len(expected))
    return 2 * sum(a == b for a, b in zip(actual, expected, strict=False)) >= len(actual)
