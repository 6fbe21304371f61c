"""Naming and unwinding user mode, in whichever address space a sample was taken."""

from functools import lru_cache, partial

from guestprof.arch.instruction_set import InstructionSet
from guestprof.locate.catalog import Catalog
from guestprof.locate.programs import LoadedFile, ProcessMap, ProgramFinder
from guestprof.locate.user_code import UserCode
from guestprof.machine import PAGE, CodeAddress, CpuState, Snapshot
from guestprof.profile.model import USER
from guestprof.record.feedback import PolicyFeedback
from guestprof.record.launchers import Launchers
from guestprof.record.locations import Locations
from guestprof.record.named_roots import NamedRoots
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Unwinder
from guestprof.unwind.walk import Entry, Walk, WalkEnd
from guestprof.unwind.walk_log import WalkLog

_MOST_UNWINDERS = 64
_MOST_REMEMBERED = 1 << 14
# How far into its outermost frame a kernel stack may hold the PC that user mode was left at.
_LARGEST_TRAP_FRAME = 512


class UserStacks:
    """Names and unwinds the user-mode part of samples, from the programs' files."""

    def __init__(
        self,
        catalog: Catalog,
        locations: Locations,
        feedback: PolicyFeedback,
        walk_log: WalkLog,
        roots: NamedRoots,
        launchers: Launchers,
    ) -> None:
        self._walk_log, self._roots, self._launchers = walk_log, roots, launchers
        self._catalog, self._locations, self._feedback = catalog, locations, feedback
        self.programs = ProgramFinder(catalog, feedback.survey)
        self._unwinder = lru_cache(_MOST_UNWINDERS)(self._new_unwinder)
        self._confirm = lru_cache(_MOST_REMEMBERED)(self.programs.confirm)
        self._location = lru_cache(_MOST_REMEMBERED)(self._new_location)

    def with_sampled_code(
        self, process: ProcessMap, state: CpuState, window: bytes
    ) -> ProcessMap | None:
        """Return the map as the code at the PC confirms or corrects it, if any file has that."""
        pc = state.pc
        expected = process.loaded_at(pc)
        if expected and (found := self._confirm(expected, pc, window)):
            if found == expected:
                return process
            loaded = tuple(found if each is expected else each for each in process.loaded)
            return process._replace(loaded=loaded)
        if not (found := self.programs.find_by_code(process, pc, window)):
            return None
        self._feedback.survey()
        if state.paging is None:
            return ProcessMap((found,), None if found.files[0].is_library else found.name)
        return (
            ProcessMap((found,)) if expected else process._replace(loaded=(*process.loaded, found))
        )

    def walk(
        self, process: ProcessMap, isa: InstructionSet, snapshot: Snapshot, stack: Stack
    ) -> Walk:
        """Walk the stack of a sample whose code is in one of the files of `process`."""
        walk = self._unwinder(isa, process.loaded).walk(snapshot.state, snapshot.exact, stack)
        self._deepen_for(walk, stack)
        may_have_caller = walk.refused and (not process.code or process.may_run(walk.refused))
        if walk.ends_at_uncalled and may_have_caller:
            # A library for which we have no file may have called it.
            walk = walk._replace(end=WalkEnd.NOT_CODE)
        return walk

    def with_roots(self, process: ProcessMap, leaf: CodeAddress, walk: Walk) -> Walk:
        """Return a walk as a whole one, if it reaches a function that was named as a root."""
        if not self._roots:
            return walk
        return self._roots.apply(walk, leaf, UserCode(self._catalog, process.loaded))

    def callers(self, process: ProcessMap, isa: InstructionSet, walk: Walk) -> list[int]:
        """Return the location of each caller that a walk in a process has found."""
        locations = [self._location(process.loaded, at, b"") for at in walk.callers]
        if walk.stack_base:
            code = partial(UserCode, self._catalog, process.loaded)
            self._launchers.note(walk.callers, locations, isa, code)
        return locations

    def beyond_kernel(
        self, process: ProcessMap, entry: Entry, stack: Stack
    ) -> tuple[list[int], int]:
        """Return the locations and the base of the user stack from which the kernel was entered.

        That is all of it or none, since registers that came through a kernel may be wrong.
        """
        isa = entry.isa
        loaded, sp = process.loaded_at(entry.pc), entry.registers[isa.sp]
        image = self._catalog.image(loaded.files[0]) if loaded else None
        if not image or image.bits != 8 * isa.word_size or sp is None:
            return [], 0
        if stack.word(sp) is None:
            if entry.saved_sp is not None:
                self._feedback.lacked_user_stack(entry.saved_sp)
            return [], 0
        walk = self._unwinder(isa, process.loaded).walk_on(entry, stack)
        self._deepen_for(walk, stack)
        # A null is found anywhere, so it ends a stack only after several calls that fit.
        if not (walk.is_declared or (walk.is_whole and len(walk.callers) > 1)):
            return [], 0
        left_at = self.location(process, CodeAddress(entry.pc, is_return=False))
        return [left_at, *self.callers(process, isa, walk)], walk.stack_base

    def _deepen_for(self, walk: Walk, stack: Stack) -> None:
        if walk.lacked is not None and (depth := stack.depth_to(walk.lacked)):
            self._feedback.lacked_depth(depth)

    def _new_unwinder(self, isa: InstructionSet, loaded: tuple[LoadedFile, ...]) -> Unwinder:
        return Unwinder(isa, UserCode(self._catalog, loaded), self._walk_log)

    def location(self, process: ProcessMap, at: CodeAddress, window: bytes = b"") -> int:
        """Return the location of an address in a process. `window` is as for `Locations`."""
        return self._location(process.loaded, at, window)

    def _new_location(self, files: tuple[LoadedFile, ...], at: CodeAddress, window: bytes) -> int:
        loaded = ProcessMap(files).loaded_at(at.lookup)
        images = [self._catalog.image(file) for file in loaded.files] if loaded else []
        if not loaded or None in images:
            return self._locations.labelled(at, USER, window, is_user=True)
        return self._locations.in_program(at, list(filter(None, images)), loaded.bias, window)


def is_on_behalf_of(process: ProcessMap, walk: Walk, stack: Stack) -> bool:
    """Return whether a kernel stack shows that it was entered from this process.

    The address space alone proves nothing, since a kernel's own threads borrow whichever ran last.
    """
    if process.owns_stack:
        return True
    if walk.entry:
        return process.may_run(walk.entry.pc)
    frame = range(walk.sp, walk.sp + _LARGEST_TRAP_FRAME, stack.word_size) if walk.sp else ()
    return any(
        word >= PAGE and process.may_run(word) for word in filter(None, map(stack.word, frame))
    )
