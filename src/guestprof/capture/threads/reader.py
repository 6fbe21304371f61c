"""Reading the threads of a kernel whose lists may be torn, looped or wild."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from guestprof.arch.linking import signed
from guestprof.arch.register_names import PC
from guestprof.guest.memory import GuestMemory, Places
from guestprof.machine import PAGE, Paging, ThreadLabel
from guestprof.recipes.steps import Recipe, RecipeError, Surroundings, follow
from guestprof.recipes.threads import (
    LONGEST_NAME,
    MOST_THREADS,
    Text,
    ThreadFacts,
    ThreadList,
    ThreadRecipes,
)

# An array may have this many unused places for each thread that is read.
_MOST_LISTS = 16 * MOST_THREADS
_ALIGNMENT = 4
_MOST_FAULTS = 4


class Listed(NamedTuple):
    """A thread's address, with the list that it is on and that list's index."""

    address: int
    on: ThreadList
    number: int


class ThreadReader:
    """Follows the recipes in one address space. Keep one only for as long as no page may move."""

    def __init__(self, recipes: ThreadRecipes, memory: GuestMemory, space: Paging | None) -> None:
        self.recipes, self.memory, self.space = recipes, memory, space
        self._pages: dict[int, Places] = {}
        self._around = Surroundings(self._read, recipes.bias)
        # What was wrong with the lists, each as a clause.
        self.faults: list[str] = []

    def _read(self, address: int, size: int) -> bytes:
        page, offset = address & -PAGE, address % PAGE
        if page not in self._pages:
            self._pages[page] = self.memory.locate(self.space, page, PAGE)
        places = self._pages[page]
        if places and offset + size <= places[0][1]:
            return self.memory.source(places[0][0] + offset, size)
        return self.memory.read(self.space, address, size)

    def value(self, recipe: Recipe, thread: int = 0, number: int = 0) -> int:
        """Return what a recipe gives, or 0 for an empty one. Raises RecipeError if it fails."""
        return follow(recipe, self._around, (thread, number)) if recipe else 0

    def sees_kernel(self) -> bool:
        """Return whether this address space has the kernel where it was found."""
        address, word = self.recipes.witness
        return self.memory.read(self.space, address, 8) == word.to_bytes(8, "little")

    def current(self, cpu: int, registers: Mapping[int, int]) -> int:
        """Return the address of a vCPU's thread, or 0 if it has none. Raises RecipeError."""
        around = Surroundings(self._read, self.recipes.bias, cpu, registers)
        return follow(self.recipes.current_checked, around)

    def label(self, thread: int) -> ThreadLabel:
        """Return a thread's id and name. Raises RecipeError if its id cannot be read."""
        recipes, name = self.recipes, b""
        with suppress(RecipeError):
            name = self._text(recipes.name, thread)
        number = signed(self.value(recipes.id, thread), 64) if recipes.id else None
        return ThreadLabel(thread, number, name)

    def _text(self, text: Text, thread: int, number: int = 0) -> bytes:
        value = self.value(text.recipe, thread, number)
        if text.length:
            length = min(self.value(text.length, thread, number), LONGEST_NAME)
            return self._read(value, length).partition(b"\0")[0] if value and length else b""
        return dict(text.words).get(value, str(signed(value, 64))).encode() if text.recipe else b""

    def facts(self, listed: Listed, running: Mapping[int, int]) -> ThreadFacts:
        """Return what a thread is doing. `running` has the vCPU of each current thread.

        Raises RecipeError if the thread cannot be read.
        """
        recipes, (thread, on, number) = self.recipes, listed
        is_running = self.is_running(thread, running)
        is_ready = not is_running and bool(self.value(on.ready, thread, number))
        waiting_on = None
        if not (is_running or is_ready):
            with suppress(RecipeError):
                waiting_on = self.value(recipes.waiting_on, thread) or None
        state = self._text(on.state, thread, number).decode(errors="replace")
        label = self.label(thread)
        return ThreadFacts(label, state, is_running, is_ready, waiting_on, running.get(thread))

    def is_running(self, thread: int, running: Mapping[int, int]) -> bool:
        return thread in running or bool(self.value(self.recipes.running, thread))

    def saved(self, thread: int) -> dict[int, int] | None:
        """Return the registers of a thread that is not running, if its PC is in the kernel."""
        recipes = self.recipes
        try:
            registers = {number: self.value(recipe, thread) for number, recipe in recipes.saved}
        except RecipeError:
            return None
        pc = registers.get(PC, -1) - recipes.bias & (1 << 64) - 1
        return registers if any(start <= pc <= end for start, end in recipes.code) else None

    def threads(self, running: Mapping[int, int]) -> Iterator[Listed | None]:
        """Yield each thread once, and None between steps, where the caller may do other work."""
        seen: set[int] = set()
        for on in self.recipes.lists:
            for number in range(self._count(on)):
                found: list[int] = []
                yield from self._walk(on, number, running, found)
                for thread in found:
                    if thread in seen or self._is_skipped(thread):
                        continue
                    if len(seen) == MOST_THREADS:
                        self._note(f"only the first {MOST_THREADS:,} are read")
                        return
                    seen.add(thread)
                    yield Listed(thread, on, number)

    def _count(self, on: ThreadList) -> int:
        try:
            count = self.value(on.copies)
        except RecipeError as error:
            self._note(f"`count` has no value, as {error.cause}")
            return 0
        if count > _MOST_LISTS:
            self._note(f"only the first {_MOST_LISTS:,} places of an array are read")
        return min(count, _MOST_LISTS)

    def _is_skipped(self, thread: int) -> bool:
        try:
            return bool(self.value(self.recipes.skip, thread))
        except RecipeError as error:
            self._note(f"`skip` has no value for the thread at {thread:#x}, as {error.cause}")
            return True

    def _walk(
        self, on: ThreadList, number: int, running: Mapping[int, int], found: list[int]
    ) -> Iterator[None]:
        """Put the threads of one list in `found`, and yield after each."""
        visited: set[int] = set()
        try:
            thread, end = self.value(on.first, 0, number), self.value(on.end, 0, number)
            while thread not in (0, end) and thread not in visited:
                if thread % _ALIGNMENT:
                    raise RecipeError(f"{thread:#x} is no thread's address")
                if len(found) > MOST_THREADS:
                    return
                following = self.value(on.next, thread, number)
                found.append(thread)
                visited.add(thread)
                thread = following
                yield None
        except RecipeError as error:
            self._note(f"a list breaks off, as {error.cause}")
        else:
            if not on.next or (thread == end if on.end else thread and thread == found[0]):
                return
            if thread or on.end:
                self._note("a list loops" if thread else "a list breaks off at a null pointer")
            elif not found or self._is_believable(found[-1], running):
                return
        # A wild pointer may have led to memory that is no thread, and whose `next` is anything.
        for thread in [each for each in found if not self._is_believable(each, running)]:
            self._note(f"a list leads to {thread:#x}, which does not look like a thread")
            found.remove(thread)

    def _is_believable(self, thread: int, running: Mapping[int, int]) -> bool:
        """Return whether an address is that of a running thread, or has a thread's saved PC."""
        if not self.recipes.saved:
            return True
        with suppress(RecipeError):
            if self.is_running(thread, running) or self.value(self.recipes.skip, thread):
                return True
        return self.saved(thread) is not None

    def _note(self, fault: str) -> None:
        if fault not in self.faults and len(self.faults) < _MOST_FAULTS:
            self.faults.append(fault)
