"""The result of walking a stack, and the reasons why a walk ends."""

from enum import Enum
from typing import NamedTuple

from guestprof.machine import CodeAddress
from guestprof.unwind.calls import Fit
from guestprof.unwind.stack import Registers


class WalkEnd(Enum):
    """Why a walk ended. Each value is a clause about the last frame that was reached."""

    # The stack is whole, and a table or the code declares that.
    OUTERMOST = "its unwind table or its instructions say that it has no caller"
    ENTRY_POINT = "it is the file's entry point"
    START_UP_CODE = "it is start-up code, which pushed a return address and jumped"
    FROM_USER_MODE = "it was entered from user mode"

    # The stack is taken to be whole, because it ends as a new thread's does.
    SEEDED_STACK = "its return address is a null or the start of a function, as in a new thread"
    EMPTY_TRAP_FRAME = "its trap frame is empty, as in a kernel thread"
    NEVER_CALLED = "it is assembly that never returns and is only jumped to"

    # The stack is truncated.
    STACK_NOT_COPIED = "the next frame is in memory that was not copied"
    REGISTER_UNKNOWN = "the way to the next frame is in a register whose value is not known"
    NOT_CODE = "its return address is not in any known code"
    NO_MATCHING_CALL = "its return address follows no call that could lead to it"
    BAD_TRAP_FRAME = "what should be its trap frame holds no valid PC and privilege"
    AMBIGUOUS_BLOCK = "the vCPU may be at several places in its block, whose stacks differ"
    LOOP = "the next frame is one that was reached before"
    TOO_DEEP = "the stack has more frames than are kept"


_DECLARED = (WalkEnd.OUTERMOST, WalkEnd.ENTRY_POINT, WalkEnd.START_UP_CODE, WalkEnd.FROM_USER_MODE)
_WHOLE = (*_DECLARED, WalkEnd.SEEDED_STACK, WalkEnd.EMPTY_TRAP_FRAME, WalkEnd.NEVER_CALLED)


class Entry(NamedTuple):
    """Where user mode was when it entered the kernel."""

    pc: int
    registers: Registers
    # The address at which its stack pointer was saved, if that is known.
    saved_sp: int | None


class Walk(NamedTuple):
    """The callers that were found for one sample, and why no more were."""

    # Innermost first, without the sampled PC itself.
    callers: list[CodeAddress]
    end: WalkEnd
    # The evidence for the step to the first caller.
    first_fit: Fit = Fit.NONE
    # Of a truncated walk: the return address that it refused, and the address it could not read.
    refused: int | None = None
    lacked: int | None = None
    # The stack pointer of the outermost frame that was reached.
    sp: int | None = None
    # Set if the walk ended with FROM_USER_MODE.
    entry: Entry | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the walk reached the outermost frame."""
        return self.end in _WHOLE

    @property
    def is_declared(self) -> bool:
        """Whether a table or the code says that the stack ends there. A null only suggests it."""
        return self.end in _DECLARED
