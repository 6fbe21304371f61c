"""Going from a handler to the code of another mode, which has a stack pointer of its own.

A 32-bit Arm handler may leave that code's status, stack pointer and link register in the CPU, where
a sampler finds them if it can. They are those of the latest trap only.
"""

from typing import NamedTuple

from guestprof.arch.linking import IS_BANKED, OTHER_LINK, OTHER_SP, TRAP_STATUS
from guestprof.machine import Rule
from guestprof.unwind.stack import Registers


class Interrupted(NamedTuple):
    """What is known of the interrupted code's registers."""

    status: int | None
    sp: int | None
    link: int | None


def is_banked(rule: Rule) -> bool:
    """Return whether a rule leaves a handler in a way that takes the status from the CPU."""
    return any(register == IS_BANKED for register, _ in rule.saved)


def interrupted_registers(cpu: Registers, handlers_sp: int) -> Interrupted:
    """Return the interrupted code's registers, given those that were sampled."""
    status = cpu.get(TRAP_STATUS)
    if status is None or OTHER_SP in cpu:
        return Interrupted(status, cpu.get(OTHER_SP), cpu.get(OTHER_LINK))
    # It is in the handler's own mode, so the trap has overwritten its link register.
    return Interrupted(status, handlers_sp, None)
