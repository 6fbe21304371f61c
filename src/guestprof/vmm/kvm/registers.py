"""Decoding the structures in which KVM gives an x86 vCPU's registers.

Source (Linux 6.1): kvm_regs, kvm_segment, kvm_dtable and kvm_sregs in
arch/x86/include/uapi/asm/kvm.h. They are part of the kernel's ABI, and so do not change.
"""

import struct
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from guestprof.arch.x86.cpu import (
    CR0_PROTECTED,
    EFER_LONG_MODE,
    EFLAGS_VM86,
    USER_RING,
    X86,
    address_space,
)
from guestprof.machine import CpuState, Paging

# The sizes of `struct kvm_regs` and `struct kvm_sregs`.
REGS_SIZE, SREGS_SIZE = 144, 312
# Where rflags lies in the first and cr0 in the second. A real CPU never has zero in either.
RFLAGS_OFFSET, CR0_OFFSET = 136, 224

CPU = X86(64)

# rax, rbx, rcx, rdx, rsi, rdi, rsp, rbp, r8 to r15, rip and rflags.
_REGS = struct.Struct("<18Q")
_IN_ORDER_OF_INSTRUCTIONS = itemgetter(0, 2, 3, 1, 6, 7, 4, 5, *range(8, 16))
_SREGS = struct.Struct(
    "<Q4xH3xBxB4x"  # cs: base, selector, db and l
    "96x"  # ds, es, fs and gs
    "16xB7x"  # ss: dpl
    "Q4xH10x"  # tr: base and selector
    "24x"  # ldt
    "QH6x"  # gdt: base and limit
    "16x"  # idt
    "Q8xQQ8xQQ"  # cr0, cr3, cr4, efer and apic_base
)
_FLAGS_AT_RESET, _IS_BOOT_CPU = 2, 1 << 8


class SystemRegisters(NamedTuple):
    """The fields of `struct kvm_sregs` that we use."""

    cs_base: int
    cs_selector: int
    cs_is_32_bit: int
    cs_is_64_bit: int
    ss_dpl: int
    tr_base: int
    tr_selector: int
    gdt_base: int
    gdt_limit: int
    cr0: int
    cr3: int
    cr4: int
    efer: int
    apic_base: int


def system_registers(sregs: bytes) -> SystemRegisters:
    """Return the fields in the bytes of `struct kvm_sregs`."""
    return SystemRegisters._make(_SREGS.unpack_from(sregs))


def is_as_first_set_up(regs: bytes, sregs: bytes) -> bool:
    """Return whether these are the registers of a secondary vCPU that has never been started.

    Some VMMs give every vCPU the kernel's entry point, with at most rbx, rsi, rsp and rbp set.
    Source (Firecracker 1.17): setup_regs in src/vmm/src/arch/x86_64/regs.rs.
    """
    rax, _rbx, rcx, rdx, _rsi, rdi, _rsp, _rbp, *numbered, _ip, flags = _REGS.unpack_from(regs)
    if flags != _FLAGS_AT_RESET or any((rax, rcx, rdx, rdi, *numbered)):
        return False
    return not system_registers(sregs).apic_base & _IS_BOOT_CPU


def cpu_state(regs: bytes, sregs: bytes, *, halted: bool = False) -> CpuState:
    """Return the state for the bytes of `struct kvm_regs` and `struct kvm_sregs`.

    Neither says whether the vCPU is halted, so the caller does.
    """
    values = _REGS.unpack_from(regs)
    cs_base, bits, ring, space = _mode(sregs, values[17] & EFLAGS_VM86)
    return CPU.state(
        _IN_ORDER_OF_INSTRUCTIONS(values),
        ip=values[16],
        cs_base=cs_base,
        bits=bits,
        ring=ring,
        space=space,
        halted=halted,
    )


# This runs while a vCPU is held, and its system registers seldom differ from a recent sample's.
@lru_cache(256)
def _mode(sregs: bytes, is_vm86: int) -> tuple[int, int, int, Paging | None]:
    """Return the code segment's base, the width in bits, the ring and the address space."""
    system = system_registers(sregs)
    is_long_mode = bool(system.efer & EFER_LONG_MODE)
    # The privilege level is that of the stack segment, since a conforming code segment has another.
    # Source (Linux 6.1): vmx_get_cpl in arch/x86/kvm/vmx/vmx.c, svm_get_segment in svm/svm.c.
    ring = system.ss_dpl if system.cr0 & CR0_PROTECTED else 0
    if is_vm86:
        bits, ring = 16, USER_RING
    elif is_long_mode and system.cs_is_64_bit:
        bits = 64
    else:
        bits = 32 if system.cs_is_32_bit else 16
    space = address_space(system.cr0, system.cr3, system.cr4, is_long_mode=is_long_mode)
    return system.cs_base, bits, ring, space
