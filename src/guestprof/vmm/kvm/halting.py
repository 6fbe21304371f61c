"""Telling whether a vCPU is halted, which KVM keeps to itself.

Unless the VMM serves `hlt` itself, a halted vCPU waits inside KVM_RUN. It comes out as any other
does, with its PC just past that instruction. Whether its thread sleeps is no sign: KVM polls.
Source (Linux 6.1): kvm_emulate_halt and vcpu_block in arch/x86/kvm/x86.c.
"""

from functools import lru_cache

import capstone

from guestprof.guest.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, Privilege
from guestprof.vmm.kvm.registers import cpu_state, is_as_first_set_up
from guestprof.vmm.kvm.run_page import HLT, INTR, Exit

_HLT = b"\xf4"
# A vCPU that has not been started is at the reset vector, unless the VMM has moved it.
_RESET_VECTOR = 0xFFFF_FFF0
_MODES = {16: capstone.CS_MODE_16, 32: capstone.CS_MODE_32, 64: capstone.CS_MODE_64}
# Decoding starts at each of the first so many of the bytes that are read before the PC.
_BYTES_BEFORE, _STARTS = 48, 24


def state_at_exit(last: Exit, memory: GuestMemory) -> CpuState:
    """Return the state of a vCPU, with whether it is halted."""
    state = cpu_state(last.regs, last.sregs)
    return state._replace(halted=True) if is_halted(last, state, memory) else state


def is_halted(last: Exit, state: CpuState, memory: GuestMemory) -> bool:
    """Return whether a vCPU was waiting for an interrupt, or for its start, at this exit."""
    if last.reason != INTR or state.privilege is not Privilege.KERNEL:
        return last.reason == HLT
    if (state.bits == 16 and state.pc == _RESET_VECTOR) or is_as_first_set_up(
        last.regs, last.sregs
    ):
        return True
    window = memory.code_window(state._replace(halted=True))
    if not window or window[(state.pc - 1) % len(window)] != _HLT[0]:
        return False
    size = min(_BYTES_BEFORE, state.pc)
    code = memory.read(state.paging, state.pc - size, size)
    if len(code) < size:  # The page before is not mapped.
        size = state.pc % PAGE
        code = memory.read(state.paging, state.pc - size, size)
    return ends_in_hlt(code, state.bits)


@lru_cache(maxsize=1024)
def ends_in_hlt(code: bytes, bits: int) -> bool:
    """Return whether the last byte of some code is `hlt`, and not the end of a longer instruction.

    That byte also ends every use of the local variable at -12(%rbp). x86 cannot be decoded
    backwards, but decoding forwards soon falls into step, so the starts that reach the end vote.
    """
    decoder, votes = capstone.Cs(capstone.CS_ARCH_X86, _MODES[bits]), 0
    for start in range(min(_STARTS, len(code))):
        if decoded := list(decoder.disasm_lite(code[start:], start)):
            address, size, name, _ = decoded[-1]
            if address + size == len(code):
                votes += 1 if name == "hlt" else -1
    # Without a vote, what comes before is no code at all, and so the byte stands by itself.
    return code.endswith(_HLT) and votes >= 0
