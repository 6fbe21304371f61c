"""From raw snapshots to the samples of a recording: locate, unwind, name."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from guestprof.arch.instruction_set import InstructionSet
from guestprof.binary.image import Image
from guestprof.guest.protocol import GuestView
from guestprof.locate.catalog import Catalog
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.locate.mismatches import NO_FILE
from guestprof.locate.nearby import NearbyFiles
from guestprof.locate.placement import LocatedAddress, Placement
from guestprof.locate.programs import LoadedFile
from guestprof.locate.user_code import UserCode
from guestprof.machine import CODE_WINDOW, CodeAddress, CpuState, Snapshot, ThreadLabel
from guestprof.notices import REQUESTS_FOR_A_FILE, Notice
from guestprof.profile.model import (
    EXCEPTION_RETURN,
    NOT_READ,
    UNKNOWN,
    UNKNOWN_PROGRAM,
    USER,
    WOKEN,
    Context,
    Ending,
    Frame,
    Location,
)
from guestprof.profile.sink import Sink
from guestprof.recipes.threads import Sleeper
from guestprof.record.feedback import PolicyFeedback
from guestprof.record.instruction_counts import InstructionCounts
from guestprof.record.kernel_memory import KernelMemory
from guestprof.record.launchers import Launchers
from guestprof.record.leaves import Leaf, Leaves
from guestprof.record.locations import Locations, storable
from guestprof.record.locks import Locks
from guestprof.record.named_roots import NamedRoots
from guestprof.record.thread_names import thread_name
from guestprof.record.user_stacks import UserStacks, is_on_behalf_of
from guestprof.unwind.rewind import Rewinder
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Unwinder
from guestprof.unwind.walk import Walk, WalkEnd
from guestprof.unwind.walk_log import WalkLog

# With less of the samples in unknown programs, given files that were never seen get no warning.
_NOTABLE_SHARE = 0.01
_UNREADABLE = Notice(
    "code-unreadable",
    "Most samples are in memory that cannot be read from outside, such as RAM behind a protection "
    "controller, so no file could be matched with them.",
    "Give the file with its bias, as in `--elf FILE@0`.",
)
_MOST_RETRIES = 8
_MOST_REWINDERS = 64
_MOST_REMEMBERED = 1 << 16


class _Sample(NamedTuple):
    """A snapshot, once it has been unwound and named."""

    # The sink's numbers for its locations, innermost first.
    locations: list[int]
    ending: Ending
    program: str | None
    reason: str = ""
    stack_base: int = 0
    lock: int = 0


def _walked(locations: list[int], walk: Walk, program: str | None, stack_base: int) -> _Sample:
    ending = Ending.WHOLE if walk.is_whole else Ending.TRUNCATED
    return _Sample(locations, ending, program, walk.reason, stack_base)


class Collector:
    """Locates, unwinds and names each snapshot, and adds it to a sink as a sample.

    It reads code from `guest` as it needs it, and tells `feedback` what the snapshots lacked.
    `on_placed` hears of each place at which a file is found. `booted` and `nearby` are as for
    `Locator`. A stack that reaches one of `root_functions` is whole.
    """

    def __init__(
        self,
        guest: GuestView,
        files: Sequence[GivenFile],
        catalog: Catalog,
        feedback: PolicyFeedback,
        sink: Sink,
        on_placed: Callable[[Placement], None],
        *,
        booted: Collection[Image] = (),
        nearby: NearbyFiles | None = None,
        root_functions: Collection[str] = (),
    ) -> None:
        self._cpu, self._feedback, self._sink = guest.cpu, feedback, sink
        self._memory = KernelMemory(guest)
        read = self._memory.read
        locator = Locator(files, read, on_placed, catalog, booted=booted, nearby=nearby)
        self._code = GuestCode(locator, read)
        self.locations = Locations(sink)
        self._walk_log, self._roots = WalkLog(), NamedRoots(root_functions)
        self._launchers = Launchers(sink)
        self._user = UserStacks(
            catalog, self.locations, feedback, self._walk_log, self._roots, self._launchers
        )
        self._leaves = Leaves(self._cpu, self._code, self._user)
        self.counts = InstructionCounts(self._leaves, self._location_of, sink)
        # Surveys have a cost, so with one file they wait until it turns out to be a program.
        if catalog.has_sysroot or sum(bool(i.code) and i.is_linked for i, _ in files) > 1:
            feedback.survey()
        # The unwinders and the callers' locations hold for this version of what is known of code.
        self._version = self._code.version
        self._unwinders: dict[InstructionSet, Unwinder] = {}
        self._catalog, self._rewinder = catalog, lru_cache(_MOST_REWINDERS)(self._new_rewinder)
        self._callers: dict[CodeAddress, int] = {}
        self._contexts: dict[tuple[str | None, ThreadLabel | None], int] = {(None, None): 0}
        self._locks = Locks(guest, self._code, sink) if sink.wants_locks else None
        # The last sample of each waiting thread, by its address, and the two stand-ins for one.
        self._last_waits: dict[int | str, _Sample] = {}
        self._went_by_space_alone = False
        # How many samples got each label. That of those in a placed file is empty.
        self._labelled = Counter[str]()
        # How many of the unknown ones came without their code, and so say nothing about a file.
        self._unreadable = 0

    def add(self, snapshots: Sequence[Snapshot]) -> None:
        if len(self._callers) > _MOST_REMEMBERED:
            self._callers = {}
        self._memory.note(snapshots)
        for snapshot in snapshots:
            state = snapshot.state
            self._memory.space = state.paging
            if snapshot.block:
                process = self._user.programs.process_map(snapshot.survey)
                self.counts.announce(snapshot, snapshot.block, process)
                continue
            sample = self._sample_of(snapshot)
            if snapshot.host is not None:
                self._sink.note_host(snapshot.host)
            if sample.lock:
                self._sink.note_lock(sample.lock)
            self._sink.note_stack_base(sample.stack_base)
            self._sink.add_sample(
                time_ns=snapshot.time_ns,
                cpu=snapshot.cpu,
                privilege=state.privilege,
                idle=state.halted or self._cpu.is_parked(state, snapshot.code),
                space=state.paging.root if state.paging else -1,
                stack=self._sink.add_stack(sample.locations, sample.ending, sample.reason),
                context=self._context(sample.program, snapshot.thread),
                weight=self._feedback.policy.instruction_period or 1,
            )

    def add_sleepers(self, sleepers: Sequence[Sleeper]) -> None:
        """Add the samples of threads that were not running."""
        for sleeper in sleepers:
            sample = self._sample_of_sleeper(sleeper)
            self._sink.add_wait(
                sleeper.time_ns,
                self._sink.add_stack(sample.locations, sample.ending, sample.reason),
                self._context(sample.program, sleeper.label),
                sleeper.is_ready,
                sleeper.weight_ns,
            )

    def _sample_of_sleeper(self, sleeper: Sleeper) -> _Sample:
        key: int | str = sleeper.label.address
        if snapshot := sleeper.snapshot:
            state = snapshot.state
            self._memory.note([snapshot])
            self._memory.space = state.paging
            if (function := self._code.function_at(state.pc)) and function.start == state.pc:
                # It is a new thread's first instruction, whatever call comes before that.
                snapshot = snapshot._replace(state=state._replace(halted=False), code=b"")
            self._last_waits[key] = self._sample_of(snapshot, may_spin=False)
        elif not sleeper.is_unchanged:
            key = WOKEN if sleeper.has_raced else NOT_READ
            if key not in self._last_waits:
                label = self._sink.add_location(Location(0, True, None, None, (Frame(key),)))
                self._last_waits[key] = _Sample([label], Ending.NOT_WALKED, None)
        return self._last_waits[key]

    def _context(self, program: str | None, thread: ThreadLabel | None) -> int:
        if (number := self._contexts.get((program, thread))) is None:
            if len(self._contexts) > _MOST_REMEMBERED:
                self._contexts = {(None, None): 0}
            context = Context(
                program and storable(program), thread_name(thread) if thread else None
            )
            number = self._contexts[program, thread] = self._sink.add_context(context)
        return number

    def _is_user_code(self, kernel_pc: int, address: int) -> bool:
        """Return whether user mode may run `address`, and may not run the kernel's own code."""
        may_run = partial(self._cpu.user_may_run, self._memory.read_physical)
        spaces = list(filter(None, self._memory.likely_spaces()))
        return any(may_run(each, address) for each in spaces) and not any(
            may_run(each, kernel_pc) for each in spaces
        )

    def _sample_of(self, snapshot: Snapshot, *, may_spin: bool = True) -> _Sample:
        """Identify a snapshot's code, walk its stack, and name both."""
        process = self._user.programs.process_map(snapshot.survey)
        leaf = self._leaves.identify(snapshot.state, snapshot.code, process)
        sample = self._sample_at(leaf, snapshot)
        if snapshot.offset:
            sampled = leaf.moved_to(CodeAddress(leaf.at.address + snapshot.offset, False))
            sample.locations[0] = self._location_of(sampled, snapshot.state)
        if may_spin and self._locks and (lock := self._locks.number_for(leaf, snapshot)):
            return sample._replace(lock=lock)
        return sample

    def _sample_at(self, leaf: Leaf, snapshot: Snapshot) -> _Sample:
        if leaf.label == EXCEPTION_RETURN:
            # Every handler returns through the same PC, so this depends on the other registers.
            leaf = self._leaves.at_handler_exit(leaf, snapshot.state, self._memory.read)
        if snapshot.stack is None or leaf.isa is None or not leaf.may_have_callers:
            return self._named_alone(leaf, snapshot.state)
        stack = Stack(snapshot.stack, leaf.isa.word_size)
        if not (later := snapshot.later):
            return self._named(leaf, self._walk_in(leaf, snapshot, stack), stack, snapshot.state)
        walk = self._rewound(leaf, snapshot, later, stack)
        if walk is None:
            # The sample moves on by a few blocks, to where its callers are known.
            survey = snapshot.survey if later.state.paging == snapshot.state.paging else None
            return self._sample_of(later._replace(stack=snapshot.stack, survey=survey))
        return self._named(leaf, walk, stack, snapshot.state)

    def _walk_in(self, leaf: Leaf, snapshot: Snapshot, stack: Stack) -> Walk:
        """Walk a snapshot's stack through the kernel's code or a program's, as `leaf` is in."""
        isa = self._leaves.instruction_set(snapshot.state.bits, snapshot.state.variant)
        assert isa
        if leaf.is_in_program:
            return self._user.walk(leaf.process, isa, snapshot, stack)
        return self._walk(isa, snapshot, stack)

    def _rewound(
        self, leaf: Leaf, snapshot: Snapshot, later: Snapshot, stack: Stack
    ) -> Walk | None:
        """Return the walk for a snapshot whose stack was copied later, if its callers show."""
        later_walk, is_next = self._walk_in(leaf, later, stack), snapshot.later_is_next
        rewinder = self._rewinder(
            leaf.isa, leaf.process.loaded if leaf.is_in_program else self._code.version
        )
        at = CodeAddress(later.state.pc, is_return=later.state.halted)
        if walk := rewinder.rewind(snapshot.state.pc, at, later_walk, is_next=is_next):
            return walk
        # Only in its last block before the copy did the vCPU have the snapshot's other registers.
        if not is_next:
            return None
        walk = self._walk_in(leaf, snapshot, stack)
        is_believable = walk.is_declared or (walk.is_whole and walk.callers)
        return walk if is_believable or not later_walk.is_whole else None

    def _new_rewinder(self, isa: InstructionSet, code: tuple[LoadedFile, ...] | int) -> Rewinder:
        """Return a rewinder for a program's files, or for a version of the kernel's code."""
        return Rewinder(isa, self._code if isinstance(code, int) else UserCode(self._catalog, code))

    def _named_alone(self, leaf: Leaf, state: CpuState) -> _Sample:
        """Return the sample for a leaf whose stack was not walked."""
        program = leaf.process.program
        if not leaf.may_have_callers:
            program = program if leaf.is_user else None
        elif not leaf.is_in_program:
            self._went_by_space_alone |= program is not None
            program = None if leaf.is_user else program
        return _Sample([self._leaf_location(leaf, state)], Ending.NOT_WALKED, program)

    def _named(self, leaf: Leaf, walk: Walk, stack: Stack, state: CpuState) -> _Sample:
        """Return the sample for a leaf and its callers."""
        locations, process = [self._leaf_location(leaf, state)], leaf.process
        assert leaf.isa
        if leaf.is_in_program:
            walk = self._user.with_roots(process, leaf.at, walk)
            locations += self._user.callers(process, leaf.isa, walk)
            return _walked(locations, walk, process.program, walk.stack_base)
        walk = self._roots.apply(walk, leaf.at, self._code)
        known = {} if leaf.is_user else self._callers
        locations += [known.get(at) or self._caller(at, leaf.is_user) for at in walk.callers]
        if base := walk.stack_base:
            self._launchers.note(walk.callers, locations[1:], leaf.isa, lambda: self._code)
        if walk.entry:
            beyond, base = self._user.beyond_kernel(process, walk.entry, stack)
            locations += beyond
        program = None
        if process.program and not leaf.is_user and is_on_behalf_of(process, walk, stack):
            program = process.program
        elif self._feedback.policy.surveys and (walk.entry or walk.end is WalkEnd.ENTERED_BY_TRAP):
            program = UNKNOWN_PROGRAM
        # The kernel's stack of a program's thread is not a second thread.
        return _walked(locations, walk, program, 0 if program and not walk.entry else base)

    def _leaf_location(self, leaf: Leaf, state: CpuState) -> int:
        """Return a sample's innermost location, and count it for the warnings."""
        if not leaf.is_in_program:
            self._labelled[leaf.label] += 1
            self._unreadable += leaf.label == UNKNOWN and not leaf.window
        return self._location_of(leaf, state)

    def _location_of(self, leaf: Leaf, state: CpuState) -> int:
        if leaf.is_in_program:
            return self._user.location(leaf.process, leaf.at, leaf.window)
        if leaf.found and state.bits == 16:
            self._sink.note_16_bit(leaf.at.lookup)
        return self._location(leaf.at, leaf.found, leaf.label, leaf.window, leaf.is_user)

    def _walk(self, isa: InstructionSet, snapshot: Snapshot, stack: Stack) -> Walk:
        """Walk a stack, and again each time that a refused caller turns out to be in a file."""
        for _ in range(_MOST_RETRIES):
            if self._version != self._code.version:
                self._version, self._unwinders, self._callers = self._code.version, {}, {}
            if isa not in self._unwinders:
                self._unwinders[isa] = Unwinder(isa, self._code, self._walk_log)
            walk = self._unwinders[isa].walk(snapshot.state, snapshot.exact, stack)
            is_user_code = partial(self._is_user_code, snapshot.state.pc)
            if walk.refused is None or not self._code.look_again(isa, walk.refused, is_user_code):
                break
        if walk.lacked is not None and walk.lacks_variable:
            self._feedback.lacked_variable(walk.lacked)
        elif walk.lacked is not None:
            # Once more, noting each word that is read, to find the one that led out of the copy.
            stack.log = {}
            self._unwinders[isa].walk(snapshot.state, snapshot.exact, stack)
            if link := stack.link_to(walk.lacked):
                self._feedback.lacked_stack(link)
            if depth := stack.depth_to(walk.lacked):
                self._feedback.lacked_depth(depth)
        return walk

    def _caller(self, at: CodeAddress, is_user: bool) -> int:
        if is_user or (location := self._callers.get(at)) is None:
            window = self._code.read(at.lookup & -CODE_WINDOW, CODE_WINDOW)
            location = self._location(at, self._code.find(at.lookup), UNKNOWN, window, is_user)
            if not is_user:
                self._callers[at] = location
        return location

    def _location(
        self,
        at: CodeAddress,
        found: LocatedAddress | None,
        label: str,
        window: bytes,
        is_user: bool,
    ) -> int:
        if found:
            return self.locations.placed(at, found.placement, window, is_user)
        return self.locations.labelled(at, label, window, is_user)

    def notices(self) -> list[Notice]:
        """Return the warnings about the samples so far."""
        locator, programs = self._code.locator, self.locations.programs
        is_notable = self._labelled[USER] > _NOTABLE_SHARE * self._labelled.total()
        found = locator.notices(
            self._labelled[UNKNOWN] > self._unreadable, programs, saw_unknown_program=is_notable
        )
        is_explained = any(each.code in REQUESTS_FOR_A_FILE for each in found)
        if 2 * self._unreadable > self._labelled.total():
            found, is_explained = [*found, _UNREADABLE], True
        is_mostly_unknown = self._labelled[UNKNOWN] > self._labelled[""]
        if is_mostly_unknown and not (is_explained or locator.has_given_kernel(programs)):
            found.append(NO_FILE)
        if self._went_by_space_alone:
            found.append(
                Notice(
                    "programs-without-stacks",
                    "Without stacks, the work of the kernel's own threads counts for whichever "
                    "program ran last.",
                )
            )
        found += [
            Notice(
                "file-overwritten",
                f"{image.path.name} was overwritten during the recording, so lines may be missing.",
            )
            for image in self.locations.images
            if image.was_overwritten()
        ]
        return found
