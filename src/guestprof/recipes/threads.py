"""A description of a kernel's threads once it has been compiled, and what reading it gives.

In these recipes, input 0 is the address of a thread and input 1 the index of a list. An empty
recipe stands for a key that the description leaves out.
"""

from typing import NamedTuple

from guestprof.machine import Snapshot, ThreadLabel
from guestprof.recipes.steps import Op, Recipe

# Beyond these, the list of threads and a thread's name are cut short.
MOST_THREADS, LONGEST_NAME = 4096, 48


class Text(NamedTuple):
    """How to get a short text, such as a name or a state."""

    recipe: Recipe = ()
    # If there is one, `recipe` gives the address of the characters, and this how many at most.
    length: Recipe = ()
    # Otherwise `recipe` gives a number, and these are the words for some numbers.
    words: tuple[tuple[int, str], ...] = ()


class ThreadList(NamedTuple):
    """`copies` lists of threads. An array is as many lists of one thread, which have no `next`."""

    copies: Recipe
    first: Recipe
    next: Recipe
    # What `next` gives after the last thread. Without it, that is a null or the first thread.
    end: Recipe
    state: Text
    ready: Recipe


class ThreadRecipes(NamedTuple):
    """All that a sampler needs in order to read one kernel's threads."""

    current: Recipe
    id: Recipe
    name: Text
    lists: tuple[ThreadList, ...]
    skip: Recipe
    running: Recipe
    waiting_on: Recipe
    # The registers of a thread that is not running, by their numbers in `arch.register_names`.
    saved: tuple[tuple[int, Recipe], ...]
    # The physical address of the root of a thread's own page tables, or 0 if it has none.
    space: Recipe
    # The size of the kernel's pointers in bits, and the link addresses of its code.
    bits: int
    code: tuple[tuple[int, int], ...]
    # These two are known once the kernel has been found. The witness is a run address and the
    # word there. An address space that lacks it is not the kernel's, and is not read.
    bias: int = 0
    witness: tuple[int, int] = (0, 0)

    @property
    def current_checked(self) -> Recipe:
        """The recipe `current`, which fails in an address space that lacks the witness."""
        address, word = self.witness
        check = (Op.CONSTANT, address), (Op.LOAD, 8), (Op.CONSTANT, word), (Op.EQUAL, 0)
        return (*check, (Op.CHECK_NOT_NULL, 0), *self.current)

    @property
    def registers_needed(self) -> set[int]:
        """The numbers of the vCPU's registers that `current` reads."""
        return {number for op, number in self.current if op is Op.REGISTER}


class ThreadFacts(NamedTuple):
    """One thread at one moment."""

    label: ThreadLabel
    # In the kernel's own words. It is empty if the description does not say.
    state: str
    is_running: bool
    is_ready: bool
    waiting_on: int | None
    # The vCPU that it runs on, if any is known to.
    vcpu: int | None = None


class Sleeper(NamedTuple):
    """A thread that is not running, as one sample of its waiting."""

    time_ns: int
    # The time that this sample stands for.
    weight_ns: int
    label: ThreadLabel
    is_ready: bool
    # Its saved registers and its stack, as if a vCPU were halted there. It is None if they could
    # not be read, and also where one of the next two is set.
    snapshot: Snapshot | None
    # Whether they are just as in the last sample of this thread.
    is_unchanged: bool = False
    # Whether the thread ran while they were being read, so that they were thrown away.
    has_raced: bool = False
