"""Naming and unwinding user mode, in whichever address space a sample was taken."""

from collections.abc import Callable
from functools import lru_cache

from guestprof.arch.instruction_set import InstructionSet
from guestprof.capture.messages import Deepen, FollowUserLink, SurveySpaces
from guestprof.locate.catalog import Catalog
from guestprof.locate.programs import LoadedFile, ProcessMap, ProgramFinder
from guestprof.locate.user_code import UserCode
from guestprof.machine import PAGE, CodeAddress, Snapshot
from guestprof.profile.model import USER, Ending
from guestprof.record.locations import Locations
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Entry, Unwinder, Walk

_MOST_UNWINDERS = 64
# How far into its outermost frame a kernel stack may hold the PC that user mode was left at.
_LARGEST_TRAP_FRAME = 512


class UserStacks:
    def __init__(
        self, catalog: Catalog, locations: Locations, order: Callable[[object], None]
    ) -> None:
        self._catalog, self._locations, self._order = catalog, locations, order
        self._orders_given: set[tuple[type, object]] = set()
        self.programs = ProgramFinder(catalog, self.survey)
        self._unwinder = lru_cache(_MOST_UNWINDERS)(self._new_unwinder)

    def survey(self, witness: int | None = None) -> None:
        self._order_once(SurveySpaces(witness))

    def _order_once(self, order: object) -> None:
        if (type(order), order) not in self._orders_given:
            self._orders_given.add((type(order), order))
            self._order(order)

    def with_sampled_code(self, space: ProcessMap, snapshot: Snapshot) -> ProcessMap | None:
        """The space, as the bytes round the PC confirm or correct it. None if no file has them."""
        pc, window = snapshot.state.pc, snapshot.code
        expected = space.loaded_at(pc)
        if expected and (found := self.programs.confirm(expected, pc, window)):
            loaded = tuple(found if each is expected else each for each in space.loaded)
            return space._replace(loaded=loaded)
        if not (found := self.programs.find_by_code(space, pc, window)):
            return None
        self.survey()
        if snapshot.state.paging is None:
            return ProcessMap((found,), None if found.files[0].is_library else found.name)
        return ProcessMap((found,)) if expected else space._replace(loaded=(*space.loaded, found))

    def stack_of(
        self, space: ProcessMap, isa: InstructionSet | None, snapshot: Snapshot
    ) -> tuple[list[int], Ending]:
        locations = [self._location(space, CodeAddress(snapshot.state.pc, False), snapshot.code)]
        if snapshot.stack is None or isa is None:
            return locations, Ending.NOT_WALKED
        stack = Stack(snapshot.stack, isa.word_size)
        walk = self._unwinder(isa, space.loaded).walk(snapshot.state, snapshot.exact, stack)
        self._deepen_for(walk, stack)
        locations += (self._location(space, caller) for caller in walk.callers)
        return locations, Ending.WHOLE if walk.is_whole else Ending.TRUNCATED

    def beyond_kernel(
        self, space: ProcessMap, isa: InstructionSet, entry: Entry, stack: Stack
    ) -> list[int]:
        """All of the user stack or none: registers that came through a kernel may be wrong."""
        loaded, sp = space.loaded_at(entry.pc), entry.registers[isa.sp]
        image = self._catalog.image(loaded.files[0]) if loaded else None
        if not image or image.bits != 8 * isa.word_size or sp is None or entry.saved_sp is None:
            return []
        if stack.word(sp) is None:
            self._order_once(FollowUserLink(entry.saved_sp % PAGE))
            return []
        walk = self._unwinder(isa, space.loaded).walk_on(entry, stack)
        self._deepen_for(walk, stack)
        # A null is found anywhere, so it ends a stack only after several calls that fit.
        is_sure = walk.is_declared or (walk.is_whole and len(walk.callers) > 1)
        frames = [CodeAddress(entry.pc, False), *walk.callers] if is_sure else []
        return [self._location(space, at) for at in frames]

    def _deepen_for(self, walk: Walk, stack: Stack) -> None:
        if walk.lacked is not None and (depth := stack.depth_to(walk.lacked)):
            self._order(Deepen(2 * depth))

    def _new_unwinder(self, isa: InstructionSet, loaded: tuple[LoadedFile, ...]) -> Unwinder:
        return Unwinder(isa, UserCode(self._catalog, loaded))

    def _location(self, space: ProcessMap, at: CodeAddress, window: bytes = b"") -> int:
        loaded = space.loaded_at(at.lookup)
        images = [self._catalog.image(file) for file in loaded.files] if loaded else []
        if not loaded or None in images:
            return self._locations.labelled(at, USER, window, True)
        return self._locations.in_program(at, list(filter(None, images)), loaded.bias, window)


def is_on_behalf_of(space: ProcessMap, walk: Walk, stack: Stack, word_size: int) -> bool:
    """A kernel's own threads borrow whichever address space ran last, so that proves nothing."""
    if walk.entry:
        return space.may_run(walk.entry.pc)
    frame = range(walk.sp, walk.sp + _LARGEST_TRAP_FRAME, word_size) if walk.sp else ()
    return any(
        word >= PAGE and space.may_run(word) for word in filter(None, map(stack.word, frame))
    )
