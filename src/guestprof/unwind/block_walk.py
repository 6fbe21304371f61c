"""Walking a stack when the vCPU may be anywhere in a translated block.

`block.py` splits the block into parts. A walk is tried from the likeliest of them, and what the
best walks agree on is kept.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.unwind.block import BlockPart, parts_of_block
from guestprof.unwind.calls import Fit
from guestprof.unwind.code import Code
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack
from guestprof.unwind.walk import Walk, WalkEnd

_MOST_BLOCKS = 1 << 17


class _Evidence(NamedTuple):
    """How well the registers and the stack bear out one part of a block. More is better."""

    # The number of clues, if all of them hold, and otherwise -1.
    clues: int
    is_lasting: bool
    # False for an epilogue whose clues an earlier call from the same function would explain.
    is_telling: bool = True

    @property
    def is_refuted(self) -> bool:
        return self.clues < 0


class _Merit(NamedTuple):
    """How believable a walk from one part of a block is. More is better."""

    # A null where a guess looks for the first return address proves nothing.
    proves_something: bool
    is_whole: bool
    is_declared: bool
    first_fit: Fit

    @classmethod
    def of(cls, walk: Walk) -> "_Merit":
        is_declared = walk.is_declared
        # The return address of an earlier direct call must not outrank that of a tail call.
        first_fit = min(walk.first_fit, Fit.TAIL_CALL)
        return cls(bool(walk.callers) or is_declared, walk.is_whole, is_declared, first_fit)

    @property
    def reach(self) -> tuple[bool, bool]:
        """The part of the merit that outweighs better clues."""
        return self.proves_something, self.is_whole


class BlockWalker:
    """Chooses among the walks from the parts of a block.

    `walk_from` walks from one place that the vCPU may be at. `code_address` turns a saved return
    address into one in the code.
    """

    def __init__(
        self,
        isa: InstructionSet,
        code: Code,
        sites: Sites,
        walk_from: Callable[[Site, Registers, Stack], Walk],
        code_address: Callable[[int], int],
    ) -> None:
        self._isa, self._code, self._sites = isa, code, sites
        self._walk_from, self._code_address = walk_from, code_address
        self._blocks: dict[int, list[BlockPart]] = {}

    def parts(self, start: int) -> list[BlockPart]:
        """Return the parts of the block that begins at `start`."""
        if start not in self._blocks:
            if len(self._blocks) > _MOST_BLOCKS:
                self._blocks.clear()
            self._blocks[start] = parts_of_block(self._isa, self._code, start)
        return self._blocks[start]

    def walk(self, parts: list[BlockPart], sp: int, registers: Registers, stack: Stack) -> Walk:
        """Walk from each part that the vCPU may be in, best evidence first, and keep the best."""
        ranked = sorted(
            ((self._evidence(part, registers, stack), part) for part in parts),
            key=lambda each: each[0],
            reverse=True,
        )
        best: list[Walk] = []
        best_evidence = ranked[0][0]
        for evidence, group in groupby(ranked, key=lambda each: each[0]):
            so_far = _Merit.of(best[0]) if best else None
            is_found = so_far is not None and all(so_far.reach)
            if is_found and not _may_rival(evidence, best_evidence, best[0]):
                break
            if evidence.is_refuted and best and best[0].callers:
                break
            walks = self._walks_from_parts([part for _, part in group], sp, registers, stack)
            if evidence.is_refuted or (best and best[0].end is WalkEnd.REGISTER_UNKNOWN):
                # Any old words can pass for a trap frame. So one is not believed against the clues,
                # nor against a likelier part in which the trap's PC is not on the stack.
                walks = [walk for walk in walks if walk.first_fit is not Fit.TRAP]
            if not walks:
                continue
            top = max(map(_Merit.of, walks))
            winners = [walk for walk in walks if _Merit.of(walk) == top]
            if so_far is None or top.reach > so_far.reach:
                best, best_evidence = winners, evidence
            elif is_found and top >= so_far:
                # Its first step must be the better vouched for, or any stale slot would be a rival.
                is_doubtful, fit = _repeats_a_caller(best[0]), best[0].first_fit
                best += [walk for walk in winners if is_doubtful or walk.first_fit > fit]
        return common_part(best)

    def _walks_from_parts(
        self, parts: list[BlockPart], sp: int, registers: Registers, stack: Stack
    ) -> list[Walk]:
        """Return a walk from each of the parts that differ in their rules."""
        tried, walks = [], list[Walk]()
        for part in parts:
            site = self._site_of_part(part)
            is_new = (site.rules, part.sp_shift) not in tried
            # Inline assembly may have moved the stack pointer where the table shows no change.
            if is_new or (not walks[-1].is_whole and self._sites.contradiction(site)):
                tried.append((site.rules, part.sp_shift))
                start = registers | {self._isa.sp: sp - part.sp_shift}
                if part.at.is_return and self._isa.link is not None:
                    start[self._isa.link] = None
                walks.append(self._walk_from(site, start, stack))
        return walks

    def _site_of_part(self, part: BlockPart) -> Site:
        site = self._sites.at(part.at)
        return replace(site, rules=[part.rule]) if part.rule else site

    def _evidence(self, part: BlockPart, registers: Registers, stack: Stack) -> _Evidence:
        for one, other in part.clues:
            first, second = stack.evaluate(one, registers), stack.evaluate(other, registers)
            # A return address may have been signed or authenticated since it was copied.
            if first != second and (
                first is None or second is None or (first ^ second) & ~self._isa.signature_bits
            ):
                return _Evidence(-1, is_lasting=not part.is_fleeting)
        if part.is_leaving and self._has_returned_here(part, registers, stack):
            return _Evidence(0, is_lasting=False, is_telling=False)
        return _Evidence(len(part.clues), is_lasting=not part.is_fleeting)

    def _has_returned_here(self, part: BlockPart, registers: Registers, stack: Stack) -> bool:
        """Return whether the address that `part` would have popped leads into its own function.

        A callee that has returned leaves just that below sp, so it is no sign of an epilogue.
        """
        before = registers | {self._isa.sp: (registers[self._isa.sp] or 0) - part.sp_shift}
        site = self._site_of_part(part)
        popped = stack.evaluate(site.rules[0].pc, before) if site.rules[0].pc else None
        if popped is None:
            return False
        return self._code.function_at(self._code_address(popped) - 1) == site.function


def _may_rival(evidence: _Evidence, best_evidence: _Evidence, best: Walk) -> bool:
    """Return whether a lower-ranked part could still cast doubt on the whole walk `best`."""
    if evidence.is_refuted or not evidence.is_telling:
        return False
    if evidence.clues == best_evidence.clues and best.first_fit is not Fit.DIRECT:
        return True
    return _repeats_a_caller(best)


def _repeats_a_caller(walk: Walk) -> bool:
    """Return whether a walk begins with the same indirect call twice.

    That is the sign of clues that hold only because an earlier call left its words on the stack.
    """
    return walk.first_fit is Fit.POSSIBLE and walk.callers[:1] == walk.callers[1:2]


def common_part(walks: list[Walk]) -> Walk:
    """Return what walks that are equally believable agree on."""
    first = walks[0]
    if all(walk.callers == first.callers for walk in walks):
        return first
    shared = 0
    while all(
        walk.callers[shared : shared + 1] == first.callers[shared : shared + 1] for walk in walks
    ):
        shared += 1
    return Walk(first.callers[:shared], WalkEnd.AMBIGUOUS_BLOCK)
