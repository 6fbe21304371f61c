"""What CPUs that call through a link register have in common."""

from collections.abc import Iterable

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import Action, Effect, Rule

# Stand-ins for the system registers that a return from a trap takes its PC and privilege from.
TRAP_PC, TRAP_STATUS = 100, 101
# And for user mode's stack pointer, on a CPU that has one apart.
USER_SP = 102
# On 32-bit Arm, the stack pointer and link register of the code that a handler has interrupted, as
# the CPU keeps them meanwhile. The last is set by a return that switches to those.
OTHER_SP, OTHER_LINK, IS_BANKED = 103, 104, 105
# The `Paging` of the interrupted code, where the handler runs with none but may stay on its stack.
OTHER_SCHEME, OTHER_ROOT = 106, 107
# On Cortex-M, the address of the vector table's entry for the exception that is being served.
ACTIVE_VECTOR = 108


def lose(register: int | None) -> tuple[Effect, ...]:
    """Return the effect of giving a register a value that is not followed."""
    return () if register is None else (Effect(Action.SET, register, None),)


def signed(value: int, bits: int) -> int:
    """Return the lowest `bits` bits of `value` as a two's complement number."""
    return (value & (1 << bits) - 1) - ((value >> bits - 1 & 1) << bits)


class LinkingCode(InstructionSet):
    """An instruction set whose calls leave the return address in a register, not on the stack."""

    link: int
    trap_frame_offsets = ()
    # Unless asked for asynchronous tables, compilers describe only the body of a function.
    has_exact_tables = False

    def __init__(self, saved_by_callee: Iterable[int], register_count: int = 32) -> None:
        self.preserved = (self.link, *saved_by_callee)
        self.frame_bases = (self.fp, self.link)
        self.entry_rule = Rule((self.link, 0), (self.sp, 0))
        self.trap_rule = Rule((TRAP_PC, 0), (self.sp, 0), (), True, (TRAP_STATUS, 0))
        kept = {self.sp, *self.preserved} - {self.link}
        self.after_call = tuple(
            Effect(Action.SET, n, None) for n in range(register_count) if n not in kept
        )

    def access(
        self, is_load: bool, register: int | None, base: int, offset: int
    ) -> tuple[Effect, ...]:
        """Return the effects of a load or store. As a rule, only the frame is followed."""
        if base not in (self.sp, self.fp) and not self.follows_every_load:
            return lose(register) if is_load else ()
        return (Effect(Action.LOAD if is_load else Action.STORE, register, base, offset),)
