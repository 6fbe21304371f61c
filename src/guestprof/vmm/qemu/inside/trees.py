"""Decision trees, by which the library tells a vCPU's mode and page tables from its registers.

The library knows no guest CPU. It reads a list of values from a vCPU, and each tree refers to them
by their indexes. `modes.py` has the trees of each CPU, and `library/plan.h` their form in C.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from guestprof.arch.paging import TableFormat

ALL_BITS = (1 << 64) - 1
# In place of an index: a value that is always zero, and the address that is being translated.
ZERO, THE_ADDRESS = ALL_BITS, ALL_BITS - 1


class Space(NamedTuple):
    """Page tables whose root is at `(values[root] & root_mask) << root_shift`."""

    # None where addresses are physical.
    tables: TableFormat | None
    root: int = ZERO
    root_mask: int = 0
    root_shift: int = 0


PHYSICAL = Space(None)


class Mode(NamedTuple):
    """A mode of the CPU."""

    word_size: int
    is_user: bool
    # The tree that picks the page tables for an address.
    spaces: "Tree"
    # The value that is added to the PC, as x86 does with the code segment's base in 16-bit code.
    pc_base: int = ZERO
    # The value that has the stack pointer of the code that a handler has interrupted.
    other_sp: int = ZERO
    # The tree for the interrupted code's tables, if a handler runs with none or with others.
    other_spaces: "Tree" = None


class Choice(NamedTuple):
    """A node that goes on at `yes` if `values[value] & mask` is `equals`, and otherwise at `no`."""

    value: int
    mask: int
    equals: int
    yes: "Tree"
    no: "Tree"


# The leaves of one tree are all modes or all spaces. None says that there is no such thing.
Tree: TypeAlias = Choice | Mode | Space | None


def if_set(value: int, bits: int, yes: Tree, no: Tree) -> Tree:
    """Return the tree that goes on at `yes` if any of the bits is set in a value."""
    return Choice(value, bits, 0, no, yes)


def switch(value: int, mask: int, cases: Iterable[tuple[int, Tree]], default: Tree = None) -> Tree:
    """Return the tree that compares some bits of a value with each case in turn."""
    tree = default
    for equals, then in reversed(list(cases)):
        tree = Choice(value, mask, equals, then, tree)
    return tree
