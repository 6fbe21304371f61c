"""Telling which file the code that a vCPU was running is from."""

from functools import cache
from typing import NamedTuple

from guestprof.arch.descriptor import Cpu
from guestprof.arch.instruction_set import InstructionSet
from guestprof.locate.code import GuestCode
from guestprof.locate.placement import LocatedAddress
from guestprof.locate.programs import ProcessMap
from guestprof.machine import CODE_WINDOW, CodeAddress, CpuState, Privilege, Read
from guestprof.profile.model import EXCEPTION_RETURN, FIRMWARE, UNKNOWN, USER
from guestprof.record.kernel_memory import is_filler
from guestprof.record.user_stacks import UserStacks
from guestprof.unwind.handler_exit import handler_exit

# No supported CPU has programs from here on.
_UPPER_HALF = 1 << 63


class Leaf(NamedTuple):
    """The innermost frame of a sample, with what is known of its code."""

    at: CodeAddress
    # The aligned piece of code that holds it, or empty if that could not be read.
    window: bytes
    is_user: bool
    # None in a mode whose stacks are not walked.
    isa: InstructionSet | None
    # What is known of the address space, as this code confirms or corrects it.
    process: ProcessMap
    # Where it is, if it is in a file that the locator has placed.
    found: LocatedAddress | None = None
    # Whether it is in one of the files of `process`.
    is_in_program: bool = False
    # The name to show if it is in neither.
    label: str = ""

    @property
    def may_have_callers(self) -> bool:
        """Whether a stack is walked from here."""
        return self.label not in (USER, FIRMWARE)

    def moved_to(self, at: CodeAddress) -> "Leaf":
        """Return the leaf for a later instruction of the same block."""
        is_in_window = at.address // CODE_WINDOW == self.at.address // CODE_WINDOW
        return self._replace(at=at, window=self.window if is_in_window else b"")


class Leaves:
    """Identifies sampled code. That may place a file, but adds nothing to a recording."""

    def __init__(self, cpu: Cpu, code: GuestCode, user: UserStacks) -> None:
        self._cpu, self._code, self._user = cpu, code, user
        self.instruction_set = cache(cpu.instruction_set)

    def at_handler_exit(self, leaf: Leaf, state: CpuState, read: Read) -> Leaf:
        """Return the leaf of an exception return as the handler's own, if that can be told."""
        address = handler_exit(leaf.isa, self._code, read, state) if leaf.isa else None
        if address is None or not (found := self._code.find(address)):
            return leaf
        at = CodeAddress(address, is_return=False)
        return leaf._replace(at=at, window=b"", found=found, label="")

    def identify(self, state: CpuState, window: bytes, process: ProcessMap) -> Leaf:
        """Return the leaf for a vCPU's PC and mode. Its other registers play no part."""
        # A halted vCPU's PC is past the instruction that it waits in, like a return address.
        at = CodeAddress(state.pc, is_return=state.halted)
        is_user = state.privilege is Privilege.USER
        isa = self.instruction_set(state.bits, state.variant)
        if isa and isa.is_exception_return(state.pc):
            return Leaf(at, window, is_user, isa, process, label=EXCEPTION_RETURN)
        may_be_firmware = self._cpu.could_be_firmware(state)
        # Some kernels have their user code in their own file, and under a hypervisor a whole kernel
        # may run in user mode.
        found = self._code.identify_sample(
            at.lookup,
            # The code is read just after the hold, by when its page tables may have been freed.
            b"" if not is_user and state.paging and is_filler(window) else window,
            search=not is_user or state.pc >= _UPPER_HALF,
            isa=isa,
            may_be_firmware=may_be_firmware,
        )
        if found:
            return Leaf(at, window, is_user, isa, process, found)
        if is_user:
            if confirmed := self._user.with_sampled_code(process, state, window):
                at = CodeAddress(state.pc, is_return=False)
                return Leaf(at, window, is_user, isa, confirmed, is_in_program=True)
            # Code that belies the survey may be another program's.
            process = ProcessMap() if process.loaded_at(state.pc) else process
            return Leaf(at, window, is_user, isa, process, label=USER)
        is_firmware = may_be_firmware and not self._code.locator.is_linked_at(state.pc)
        return Leaf(at, window, is_user, isa, process, label=FIRMWARE if is_firmware else UNKNOWN)
