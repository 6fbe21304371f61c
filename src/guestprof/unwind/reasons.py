"""Why the walk of a stack ends, as recordings store it and as users are told."""

from enum import Enum
from functools import cached_property


class WalkEnd(Enum):
    """Why a walk ended. Each value is a clause about the last frame that was reached."""

    # The stack is whole, and a table or the code declares that.
    OUTERMOST = "its unwind table or its instructions say that it has no caller"
    ENTRY_POINT = "it is the file's entry point"
    START_UP_CODE = "it is start-up code, which pushed a return address and jumped"
    FROM_USER_MODE = "it was entered from user mode"
    ROOT_FUNCTION = "it was named with --root-function"

    # The stack is taken to be whole, because it ends as a new thread's does.
    SEEDED_STACK = "its return address is a null or the start of a function, as in a new thread"
    EMPTY_TRAP_FRAME = "its trap frame is empty, as in a kernel thread"
    NEVER_CALLED = "it is assembly that never returns and is only jumped to"
    TOP_OF_STACK = "nothing calls it, and it was entered at the top of its stack"
    ENTERED_BY_TRAP = "nothing calls it, and a trap entered it at the top of its stack"
    NEVER_RETURNS = "nothing calls it, it never returns, and it has no return address"

    # The stack is truncated.
    STACK_NOT_COPIED = "the next frame is in memory that was not copied"
    REGISTER_UNKNOWN = "the way to the next frame is in a register whose value is not known"
    NOT_CODE = "its return address is not in any known code"
    NO_MATCHING_CALL = "its return address follows no call that could lead to it"
    BAD_TRAP_FRAME = "what should be its trap frame holds no valid PC and privilege"
    FROM_PROCESS_STACK = "it interrupted a task, and the process stack pointer is not known"
    SAVED_ELSEWHERE = "it is a trap's stub, and the registers that it has saved were not found"
    AMBIGUOUS_BLOCK = "the vCPU may be at several places in its block, whose stacks differ"
    LOOP = "the next frame is one that was reached before"
    TOO_DEEP = "the stack has more frames than are kept"
    # Not a walk's: `profile.exact_counts` gives it to a function that was only counted.
    NOT_SAMPLED = "its instructions were counted, but no stack was sampled in it"
    # These two say why there was no good rule, and are stored in place of what that led to.
    NO_SYMBOL = "it has no symbol and no unwind table"
    NO_UNWIND_TABLE = "its file has no unwind table for it, and its instructions show no caller"

    @cached_property
    def code(self) -> str:
        """The word that recordings and JSON have for it. Renaming a member would change that."""
        return self.name.lower().replace("_", "-")


_IF_ROOT = "If stacks do begin there, name it with --root-function."
_REMEDIES = {
    WalkEnd.NOT_SAMPLED: "Record with a lower --period.",
    WalkEnd.STACK_NOT_COPIED: f"Record for longer, as guestprof learns what to copy. {_IF_ROOT}",
    WalkEnd.REGISTER_UNKNOWN: _IF_ROOT,
    WalkEnd.NOT_CODE: f"Give its caller's file with --elf or --sysroot. {_IF_ROOT}",
    WalkEnd.NO_MATCHING_CALL: _IF_ROOT,
    WalkEnd.BAD_TRAP_FRAME: _IF_ROOT,
    WalkEnd.FROM_PROCESS_STACK: "Use engine inside or direct, or a later release of QEMU.",
    WalkEnd.NO_SYMBOL: "Give the file that has this code, unstripped, with --elf or --sysroot.",
    WalkEnd.NO_UNWIND_TABLE: f"Build it with -g or -fno-omit-frame-pointer. {_IF_ROOT}",
}
_BY_CODE = {each.code: each for each in WalkEnd}


def explanation(code: str) -> tuple[str, str]:
    """Return the clause for a stored reason, and the remedy if it has one."""
    if not (end := _BY_CODE.get(code)):
        return "the profile does not say why", ""
    return end.value, _REMEDIES.get(end, "")
