"""Walking a stack from inside a routine that is making its caller's frame.

RISC-V's compilers call such routines under -msave-restore, through a link register of their own.
Their unwind tables are not exact, but the call shows which way was taken through the routine. So
the walk goes on from that call, with the stack pointer as it was there.
"""

from collections.abc import Callable
from functools import lru_cache

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import CodeAddress, CpuState, Flow, Instruction
from guestprof.unwind.block_walk import common_part
from guestprof.unwind.code import Code
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack
from guestprof.unwind.values import Values
from guestprof.unwind.walk import Walk

_MOST_REMEMBERED = 1 << 16


class RoutineWalker:
    """`walk_from` walks from one site, with the registers as they are there."""

    def __init__(
        self,
        isa: InstructionSet,
        code: Code,
        sites: Sites,
        walk_from: Callable[[Site, Registers, Stack], Walk],
    ) -> None:
        self._isa, self._code, self._sites, self._walk_from = isa, code, sites, walk_from
        self._routine_from = lru_cache(_MOST_REMEMBERED)(lambda at: isa.routine_from(code.read, at))

    def walk(self, state: CpuState, exact: bool, registers: Registers, stack: Stack) -> Walk | None:
        """Return the walk, or None if the vCPU is in no such routine."""
        link = self._isa.routine_link
        if link is None or not self._routine_from(state.pc):
            return None
        if not (call := self._call_before(state.registers[link])):
            return None
        site = self._sites.at_pc(call.address)
        walks = [
            self._walk_from(site, registers | {self._isa.sp: state.sp - shift}, stack)
            for shift in self._sp_shifts(self._routine_from(call.target), state.pc, exact)
        ]
        if not walks:
            return None
        # A null that ends one guess proves nothing against another that goes on from there.
        whole = [each for each in walks if each.is_whole and not _is_outrun(each, walks)]
        walk = common_part(whole or walks)
        return walk._replace(callers=[CodeAddress(call.end, is_return=True), *walk.callers])

    def _call_before(self, address: int) -> Instruction | None:
        """Return the direct call of a routine that ends at an address. It may be a pair."""
        for size in self._isa.longest_call, self._isa.longest_call // 2:
            if self._code.is_code(start := address - size):
                *_, last = [None, *self._isa.decode(self._code.read(start, size), start)]
                if last and last.end == address and last.flow is Flow.NEXT and last.target:
                    return last
        return None

    def _sp_shifts(self, path: list[Instruction], pc: int, exact: bool) -> list[int]:
        """Return how far the routine may have moved sp, at the PC or further on in its block."""
        values, shifts = Values(), list[int | None]()
        for each in path:
            if shifts or each.address == pc:
                shifts.append(values.offset_from(self._isa.sp, self._isa.sp))
                if exact or each.flow is not Flow.NEXT:
                    break
            values = values.after(each.effects)
        return [shift for shift in dict.fromkeys(shifts) if shift is not None]


def _is_outrun(walk: Walk, others: list[Walk]) -> bool:
    """Return whether another walk has the same callers, and more beyond them."""
    count = len(walk.callers)
    return any(
        len(each.callers) > count and each.callers[:count] == walk.callers for each in others
    )
