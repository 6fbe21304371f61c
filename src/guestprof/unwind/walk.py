"""The result of walking a stack."""

from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import CodeAddress
from guestprof.unwind.calls import Fit
from guestprof.unwind.reasons import WalkEnd
from guestprof.unwind.stack import Registers

__all__ = ["Entry", "Walk", "WalkEnd"]

_DECLARED = (
    *(WalkEnd.OUTERMOST, WalkEnd.ENTRY_POINT, WalkEnd.START_UP_CODE),
    *(WalkEnd.FROM_USER_MODE, WalkEnd.ROOT_FUNCTION),
)
_UNCALLED = (WalkEnd.TOP_OF_STACK, WalkEnd.ENTERED_BY_TRAP, WalkEnd.NEVER_RETURNS)
_WHOLE = (
    *_DECLARED,
    *_UNCALLED,
    WalkEnd.SEEDED_STACK,
    WalkEnd.EMPTY_TRAP_FRAME,
    WalkEnd.NEVER_CALLED,
)


class Entry(NamedTuple):
    """Where user mode was when it entered the kernel."""

    pc: int
    registers: Registers
    # The address at which its stack pointer was saved, if that is known.
    saved_sp: int | None
    # The instruction set that it was running.
    isa: InstructionSet


class Walk(NamedTuple):
    """The callers that were found for one sample, and why no more were."""

    # Innermost first, without the sampled PC itself.
    callers: list[CodeAddress]
    end: WalkEnd
    # The evidence for the step to the first caller.
    first_fit: Fit = Fit.NONE
    # At the last frame: the return address that was refused, and the address it could not read.
    refused: int | None = None
    lacked: int | None = None
    # The stack pointer of the outermost frame that was reached.
    sp: int | None = None
    # Set if the walk ended with FROM_USER_MODE.
    entry: Entry | None = None
    # NO_SYMBOL or NO_UNWIND_TABLE, if that is what led to `end`.
    cause: WalkEnd | None = None
    # Whether `lacked` is in a variable of the kernel's, to which no word of a stack leads.
    lacks_variable: bool = False

    @property
    def reason(self) -> str:
        """The code that a recording stores for why the walk ended."""
        return (self.cause or self.end).code

    @property
    def ends_at_uncalled(self) -> bool:
        """Whether it is whole only if `refused` is not in code that has no file."""
        return self.end in _UNCALLED

    @property
    def is_whole(self) -> bool:
        """Whether the walk reached the outermost frame."""
        return self.end in _WHOLE

    @property
    def stack_base(self) -> int:
        """The stack pointer of the outermost frame, or 0 if this may not be a thread's stack.

        A stack that a trap has entered may be one that a CPU keeps for all its traps.
        """
        is_threads = self.is_whole and self.end is not WalkEnd.ENTERED_BY_TRAP
        return self.sp or 0 if is_threads else 0

    @property
    def is_declared(self) -> bool:
        """Whether a table or the code says that the stack ends there. A null only suggests it."""
        return self.end in _DECLARED
