"""Finding the instruction that a Cortex-M is running while its PC is in no code.

A handler returns by loading a mark into the PC. The emulator then pops the interrupted code's
registers, which is slow, and all that time belongs to the handler's return instruction.
"""

from guestprof.arch.instruction_set import InstructionSet
from guestprof.arch.linking import ACTIVE_VECTOR
from guestprof.machine import CpuState, Flow, Read
from guestprof.unwind.code import Code
from guestprof.unwind.prologue import LARGEST_FUNCTION


def handler_exit(isa: InstructionSet, code: Code, read: Read, state: CpuState) -> int | None:
    """Return the address by which the active handler leaves, if the vector table shows which.

    That is its first return instruction, or if it has none, its last jump to another function.
    """
    vector = dict(state.system).get(ACTIVE_VECTOR)
    if vector is None or not (entry := read(vector, isa.word_size)):
        return None
    start = int.from_bytes(entry, "little") & ~isa.mode_bit
    if not (function := code.function_at(start)):
        return None
    tail_call = None
    for each in isa.decode(code.read(start, min(function.end - start, LARGEST_FUNCTION)), start):
        if each.flow is Flow.RETURN:
            return each.address
        if each.flow is Flow.JUMP and not function.start <= (each.target or 0) < function.end:
            tail_call = each.address
    return tail_call
