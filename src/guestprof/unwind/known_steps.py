"""Repeating the steps of earlier walks, without judging them again.

A step is remembered under all that its choice depended on: the site, which stands for the code and
the address space, and the word that was read as the return address. Every value is read afresh from
the sample in hand, so the step serves any thread at any depth, and gives what a fresh one would.
Whole walks would repeat far less often, since their words include each function's saved variables.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.machine import CodeAddress, Rule
from guestprof.unwind.calls import Fit
from guestprof.unwind.recovery import Frame
from guestprof.unwind.sites import Site, Sites
from guestprof.unwind.stack import Registers, Stack

# Beyond so many steps and rules, all are forgotten. Each takes under 1 KB.
MOST_STEPS = 1 << 16
_LARGEST_FRAME = 1 << 20
# In place of the index of a word: the caller's register is the callee's, or is not known.
_KEPT, _LOST = -1, -2

_Words = tuple[int, ...]


class _Shape(NamedTuple):
    """A rule that reads only words at fixed offsets from the stack pointer or the frame pointer."""

    is_from_fp: bool
    # Reads all of those words. They begin at `offset` from that register, and span `size` bytes.
    unpack: Callable[[bytes, int], _Words]
    offset: int
    size: int
    sp_offset: int
    # Indexes among the words: of the return address, the frame pointer, and each saved register.
    pc_index: int
    fp_index: int
    saved: dict[int, int]


_PC_INDEX = _Shape._fields.index("pc_index")


def _shape_of(isa: InstructionSet, rule: Rule) -> _Shape | None:
    """Return the shape of a rule, if it has one."""
    if rule.pc is None or len(rule.sp) != 2 or rule.sp[0] not in (isa.sp, isa.fp):
        return None
    base, sp_offset = rule.sp
    saved = dict(rule.saved) | ({} if isa.link is None else {isa.link: None})
    loads = [rule.pc, *filter(None, saved.values())]
    if any(each[:1] + each[2:] != (base, 0) for each in loads):
        return None
    offsets = sorted({each[1] for each in loads})
    layout, end = "<", offsets[0]
    for offset in offsets:
        if not 0 <= offset - end < _LARGEST_FRAME:
            return None
        layout += f"{offset - end}x{'Q' if isa.word_size == 8 else 'I'}"
        end = offset + isa.word_size
    indexes = {n: offsets.index(value[1]) if value else _LOST for n, value in saved.items()}
    return _Shape(
        is_from_fp=base == isa.fp,
        unpack=struct.Struct(layout).unpack_from,
        offset=offsets[0],
        size=end - offsets[0],
        sp_offset=sp_offset,
        pc_index=offsets.index(rule.pc[1]),
        fp_index=indexes.get(isa.fp, _KEPT),
        saved=indexes,
    )


class _Node:
    """A site, with the steps that are known to lead from it."""

    __slots__ = ("at", "callers", "shape", "site")

    def __init__(self, site: Site) -> None:
        self.site, self.at = site, site.at
        # The fields of a `_Shape`, once there are callers. A plain tuple is quicker to unpack.
        self.shape: tuple[Any, ...] = ()
        # By the word that is the return address.
        self.callers: dict[int, _Node] = {}


class KnownSteps:
    """The ordinary returns that one unwinder has found to be right.

    `carried` are the registers that pass from each frame to the next unless a rule changes them.
    """

    def __init__(self, isa: InstructionSet, sites: Sites, carried: tuple[int, ...]) -> None:
        self._isa, self._sites, self._carried = isa, sites, carried
        self._mask = (1 << 8 * isa.word_size) - 1
        self._shapes: dict[Rule, tuple[Any, ...]] = {}
        # By the identity of the site, which no other can take while its node holds it.
        self._nodes: dict[int, _Node] = {}
        # How many steps and rules are remembered.
        self.count = 0

    def add(self, site: Site, rule: Rule, caller: Site, word: int | None) -> None:
        """Remember that `rule` led from `site` to `caller`, by the return address `word`.

        That is done only if no other rule of the site could ever be preferred for this word.
        """
        if rule is not site.rules[0] or word is None or word not in site.fits:
            return
        is_decisive = len(site.rules) == 1 or site.fits[word][0] >= Fit.TAIL_CALL
        # A guess within a block may be made at a passing copy of a site.
        if not is_decisive or site is not self._sites.at(site.at):
            return
        if self.count >= MOST_STEPS:
            self._shapes, self._nodes, self.count = {}, {}, 0
        if rule not in self._shapes:
            self._shapes[rule] = tuple(_shape_of(self._isa, rule) or ())
            self.count += 1
        if shape := self._shapes[rule]:
            node = self._node(site)
            self.count += word not in node.callers
            node.shape, node.callers[word] = shape, self._node(caller)

    def _node(self, site: Site) -> _Node:
        if id(site) not in self._nodes:
            self._nodes[id(site)] = _Node(site)
        return self._nodes[id(site)]

    def follow(
        self,
        site: Site,
        registers: Registers,
        stack: Stack,
        callers: list[CodeAddress],
        *,
        most: int,
        seen: set[tuple[int, int]],
        frames: list[Frame] | None,
    ) -> tuple[Site, Registers, Fit] | None:
        """Take known steps from `site` for as long as there are any, up to `most` callers.

        Each is added to `callers`, to `seen` as (PC, stack pointer), and to any `frames`. Return
        the site and the registers that were reached and the fit of the first step, if there is one.
        """
        if not (node := self._nodes.get(id(site))) or not node.shape:
            return None
        sp, fp, mask = registers.get(self._isa.sp), registers.get(self._isa.fp), self._mask
        start, data = stack.piece_at(sp)
        first_pc_index, length, taken = node.shape[_PC_INDEX], len(data), []
        for _ in range(most - len(callers)):
            if not node.shape:
                break
            is_from_fp, unpack, offset, size, sp_offset, pc_index, fp_index, saved = node.shape
            base = fp if is_from_fp else sp
            if base is None or not 0 <= (at := base + offset - start) <= length - size:
                break
            words = unpack(data, at)
            caller, outer_sp = node.callers.get(words[pc_index]), base + sp_offset & mask
            if caller is None or (place := (caller.at[0], outer_sp)) in seen:
                break
            seen.add(place)
            if frames is not None:
                frames.append(Frame(node.site, self._sites, outer_sp))
            if fp_index != _KEPT:
                fp = None if fp_index == _LOST else words[fp_index]
            callers.append(caller.at)
            taken.append((saved, words))
            node, sp = caller, outer_sp
        if not taken:
            return None
        outer = self._registers_after(taken, registers)
        outer[self._isa.sp] = sp
        return node.site, outer, site.fits[taken[0][1][first_pc_index]][0]

    def _registers_after(
        self, taken: list[tuple[dict[int, int], _Words]], first: Registers
    ) -> Registers:
        """Return the registers after some steps, each as the last step to change it left it."""
        outer: Registers = {}
        for register in (*self._carried, *taken[-1][0]):
            for saved, words in reversed(taken):
                if register in saved:
                    outer[register] = None if saved[register] == _LOST else words[saved[register]]
                    break
            else:
                outer[register] = first.get(register)
        return outer
