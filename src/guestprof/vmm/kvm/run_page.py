"""A vCPU's `struct kvm_run`, which KVM shares with the VMM and which we map too.

A vCPU's ioctls fail in any process but the VMM. But if the word `kvm_valid_regs` asks for it, KVM
copies the registers into this page each time that KVM_RUN returns.
Source (Linux 6.1): kvm_run in include/uapi/linux/kvm.h, and store_regs in arch/x86/kvm/x86.c.
"""

import mmap
import os
import struct
from typing import NamedTuple

from guestprof.host.watchdog import SharedBits
from guestprof.machine import PAGE
from guestprof.vmm.kvm.registers import CR0_OFFSET, REGS_SIZE, RFLAGS_OFFSET, SREGS_SIZE

# Offsets in the page: exit_reason, the union that describes an exit, kvm_valid_regs, s.regs.regs.
_REASON, _DETAIL, _VALID, _REGS = 8, 32, 288, 304
_SREGS = _REGS + REGS_SIZE
_END = _SREGS + SREGS_SIZE
_WANTS_REGS, _WANTS_SREGS = 1, 2
_WANTS_BOTH = _WANTS_REGS | _WANTS_SREGS
# For each of those bits, a byte that is never zero once KVM has stored registers: the lowest of
# rflags and of cr0. Their bits 1 and 4 are always set.
_MARKS = {_WANTS_REGS: _REGS + RFLAGS_OFFSET, _WANTS_SREGS: _SREGS + CR0_OFFSET}
_EXIT = struct.Struct(f"<{_REASON}xI{_DETAIL - _REASON - 4}xQ")

# Values of exit_reason, which are KVM_EXIT_ and these names.
IO, HLT, MMIO, INTR = 2, 5, 6, 10


class Exit(NamedTuple):
    """The last return from KVM_RUN: why it came, and the registers at that moment."""

    reason: int
    # The first word of what describes the exit.
    detail: int
    regs: bytes
    sregs: bytes

    @property
    def port(self) -> int:
        """The port of an exit for IO."""
        return self.detail >> 16 & 0xFFFF

    @property
    def address(self) -> int:
        """The physical address of an exit for MMIO."""
        return self.detail


class RunPage:
    """The page of the vCPU whose descriptor is given. This takes the descriptor over."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._page = mmap.mmap(descriptor, PAGE)
        # The bits of the word that are set because of us.
        self._added = 0

    @property
    def is_asking(self) -> bool:
        """Whether KVM is being asked for the registers."""
        return self._page[_VALID] & _WANTS_BOTH == _WANTS_BOTH

    def bits_to_clear_after_asking(self) -> SharedBits:
        """Return what would undo `ask`, for a watchdog that has to know beforehand."""
        return SharedBits(self.descriptor, _VALID, self._added | _WANTS_BOTH & ~self._page[_VALID])

    def ask(self) -> None:
        """Have KVM store the registers from now on.

        The vCPU's thread must be held just as KVM_RUN returns. Then the VMM is not in the middle
        of using the page, and what we overwrite is what KVM would have.
        """
        for bit, mark in _MARKS.items():
            if not self._page[_VALID] & bit:
                self._page[mark] = 0  # An earlier recording may have left its registers here.
                self._added |= bit
                self._page[_VALID] |= bit

    def stop_asking(self) -> None:
        """Put the word back as the VMM had it."""
        if self._added:
            self._page[_VALID] &= ~self._added
            self._added = 0

    def read(self) -> Exit | None:
        """Return the last exit of a held vCPU, or None if KVM has not stored its registers."""
        page = self._page[:_END]
        is_stored = page[_MARKS[_WANTS_REGS]] and page[_MARKS[_WANTS_SREGS]]
        if not is_stored or page[_VALID] & _WANTS_BOTH != _WANTS_BOTH:
            return None
        reason, detail = _EXIT.unpack_from(page)
        return Exit(reason, detail, page[_REGS:_SREGS], page[_SREGS:])

    def close(self) -> None:
        self._page.close()
        os.close(self.descriptor)
