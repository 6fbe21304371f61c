"""Finding which program a kernel stack serves, where the kernel has page tables of its own.

Such a kernel leaves the program's tables at each trap. The code that does so still runs on them, so
they map a page that tells it where the kernel stack is. That page is the evidence: an address space
owns the stack whose top is written in one of its last pages. The candidates are the words of each
structure that the stack's outermost frames point to, one of which describes the process.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from time import monotonic_ns

from guestprof.arch.descriptor import Cpu
from guestprof.arch.paging import last_pages
from guestprof.guest.memory import GuestMemory
from guestprof.machine import PAGE, CpuState, Paging

# So many bytes are searched of a stack's top, and of each structure that it points to.
_OUTER_FRAMES, _STRUCTURE = 160, 512
_LARGEST_STACK = 16 * PAGE
_LAST_PAGES = 4
_MOST_STACKS = 1024
# Some stacks serve no program, so each search of one waits twice as long as the last.
_SHORTEST_WAIT_NS, _LONGEST_WAIT_NS = 5_000_000, 1_000_000_000


@dataclass
class _Stack:
    """What is remembered of a kernel stack. Both places are checked again for each sample."""

    # The kernel's address of the word that last pointed to its owner's page tables.
    root_at: int | None = None
    # Those tables, and the physical address at which they mapped the word with the stack's top.
    proof: tuple[Paging, int] | None = None
    next_search: int = 0
    wait: int = _SHORTEST_WAIT_NS


class StackOwners:
    """Tells the address space of the program that a vCPU in the kernel is working for."""

    def __init__(self, cpu: Cpu) -> None:
        self._cpu = cpu
        self._stacks: dict[int, _Stack] = {}

    def owner(self, memory: GuestMemory, state: CpuState, *, may_search: bool) -> Paging | None:
        """Return the space that owns the vCPU's stack, if there is one and it can be found."""
        first_page = (state.sp - 1) & -PAGE
        mapped = sum(size for _, size in memory.locate(state.paging, first_page, _LARGEST_STACK))
        # A stack ends at a guard page, or else is taken to have one page.
        top = first_page + (mapped if 0 < mapped < _LARGEST_STACK else PAGE)
        if len(self._stacks) >= _MOST_STACKS:
            self._stacks.clear()
        stack = self._stacks.setdefault(top, _Stack())
        if stack.root_at is not None:
            for root in _words(memory.read(state.paging, stack.root_at, state.bits // 8), state):
                if space := self._proven(memory, state, root, top):
                    return space
        if not may_search or (now := monotonic_ns()) < stack.next_search:
            return None
        for at, root in _candidates(memory, state, top):
            if space := self._proven(memory, state, root, top):
                stack.root_at, stack.wait = at, _SHORTEST_WAIT_NS
                return space
        stack.next_search, stack.wait = now + stack.wait, min(2 * stack.wait, _LONGEST_WAIT_NS)
        return None

    def _proven(self, memory: GuestMemory, state: CpuState, root: int, top: int) -> Paging | None:
        """Return the space whose tables the kernel has at `root`, if they name the stack's top."""
        if not (state.paging and root):
            return None
        places = self._cpu.translate(memory.read_physical, state.paging, root, 1)
        if not places or (space := state.paging._replace(root=places[0][0])) == state.paging:
            return None
        stack, wanted = self._stacks[top], top.to_bytes(state.bits // 8, "little")
        proven, at = stack.proof or (None, 0)
        if proven == space and memory.read_physical(at, len(wanted)) == wanted:
            return space
        if not (found := self._cpu.page_tables(space, 0)):
            return None
        for page in last_pages(found[0], memory.read_physical, found[1], _LAST_PAGES):
            words = _words(memory.read_physical(page, PAGE), state)
            if top in words:
                stack.proof = space, page + words.index(top) * len(wanted)
                return space
        return None


def _candidates(memory: GuestMemory, state: CpuState, top: int) -> Iterator[tuple[int, int]]:
    """Yield the address and the value of each word that may point to page tables."""
    size, start = state.bits // 8, max(state.sp, top - _OUTER_FRAMES)
    for pointer in dict.fromkeys(_words(memory.read(state.paging, start, top - start), state)):
        if pointer >= PAGE and pointer % size == 0 and not state.sp <= pointer <= top:
            words = _words(memory.read(state.paging, pointer, _STRUCTURE), state)
            for index, word in enumerate(words):
                if word and word % PAGE == 0:
                    yield pointer + index * size, word


def _words(data: bytes, state: CpuState) -> tuple[int, ...]:
    size, code = (8, "Q") if state.bits == 64 else (4, "I")
    return struct.unpack_from(f"<{len(data) // size}{code}", data)
