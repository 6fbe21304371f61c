"""From raw snapshots to the samples of a recording: locate, unwind, name."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from guestprof.arch.descriptor import Cpu
from guestprof.arch.instruction_set import InstructionSet
from guestprof.capture.messages import Deepen, FollowLink
from guestprof.locate.catalog import Catalog
from guestprof.locate.code import GuestCode
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.locate.mismatches import NO_FILE
from guestprof.locate.placement import LocatedAddress, Placement
from guestprof.locate.programs import ProcessMap
from guestprof.machine import CODE_WINDOW, CodeAddress, CpuState, Paging, Privilege, Snapshot
from guestprof.notices import Notice
from guestprof.profile.model import FIRMWARE, UNKNOWN, USER, Context, Ending
from guestprof.profile.writer import RecordingWriter
from guestprof.record.locations import Locations
from guestprof.record.user_stacks import UserStacks, is_on_behalf_of
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Unwinder, Walk

_MOST_RETRIES = 8
_MOST_REMEMBERED = 1 << 16


class Guest(Protocol):
    def read(self, space: Paging | None, address: int, size: int) -> bytes: ...

    def order(self, message: object) -> None: ...


class _Sample(NamedTuple):
    locations: list[int]
    ending: Ending
    program: str | None


class Collector:
    def __init__(
        self,
        cpu: Cpu,
        files: Sequence[GivenFile],
        catalog: Catalog,
        guest: Guest,
        writer: RecordingWriter,
        on_placed: Callable[[Placement], None],
    ) -> None:
        self._cpu, self._guest, self._writer = cpu, guest, writer
        self._code = GuestCode(Locator(files, self._read, on_placed, catalog), self._read)
        self.locations = Locations(writer)
        self._user = UserStacks(catalog, self.locations, guest.order)
        # Surveys have a cost, so with one file they wait until it turns out to be a program.
        if catalog.has_sysroot or sum(bool(i.code) and i.is_linked for i, _ in files) > 1:
            self._user.survey()
        self._space: Paging | None = None
        # The last space that each vCPU's kernel ran in. A sample's own may be gone by now.
        self._recent_spaces: dict[int, Paging | None] = {}
        self._version = self._code.version
        self._unwinders: dict[InstructionSet, Unwinder] = {}
        self._callers: dict[CodeAddress, int] = {}
        self._contexts: dict[str | None, int] = {None: 0}
        self._saw_unknown_code = self._went_by_space_alone = False

    def add(self, snapshots: Sequence[Snapshot]) -> None:
        if len(self._callers) > _MOST_REMEMBERED:
            self._callers = {}
        for snapshot in snapshots:
            if snapshot.state.privilege is Privilege.KERNEL and snapshot.state.paging:
                self._recent_spaces[snapshot.cpu] = snapshot.state.paging
        for snapshot in snapshots:
            time_ns, cpu, state, *_ = snapshot
            self._space = state.paging
            locations, ending, program = self._sample_of(snapshot)
            if program not in self._contexts:
                name = program and program.encode(errors="replace").decode()
                self._contexts[program] = self._writer.add_context(Context(name))
            stack = self._writer.add_stack(locations, ending)
            root = state.paging.root if state.paging else -1
            self._writer.add_sample(
                time_ns, cpu, state.privilege, state.halted, root, stack, self._contexts[program]
            )

    def _read(self, address: int, size: int) -> bytes:
        if not 0 <= address < 1 << 64:
            return b""
        found = (self._guest.read(each, address, size) for each in self._spaces())
        return next(filter(None, found), b"")

    def _spaces(self) -> Iterable[Paging | None]:
        return dict.fromkeys([self._space, *(self._recent_spaces.values() if self._space else ())])

    def _is_programs(self, kernel_pc: int, address: int) -> bool:
        """Whether user mode may run that, in a kernel that keeps its own code to itself."""
        may_run = partial(self._cpu.user_may_run, partial(self._guest.read, None))
        spaces = list(filter(None, self._spaces()))
        return any(may_run(each, address) for each in spaces) and not any(
            may_run(each, kernel_pc) for each in spaces
        )

    def _sample_of(self, snapshot: Snapshot) -> _Sample:
        state = snapshot.state
        # A halted vCPU's PC is past the instruction that it waits in, like a return address.
        at = CodeAddress(state.pc, state.halted)
        is_user = state.privilege is Privilege.USER
        isa = self._cpu.instruction_set(state.bits, state.variant)
        space = self._user.programs.process_map(snapshot.survey)
        # Some kernels have their user code in their own file.
        found = self._code.identify_sample(at.lookup, snapshot.code, search=not is_user, isa=isa)
        if is_user and not found:
            if confirmed := self._user.with_sampled_code(space, snapshot):
                return _Sample(*self._user.stack_of(confirmed, isa, snapshot), confirmed.program)
            # Code that belies the survey may be another program's.
            space = ProcessMap() if space.loaded_at(state.pc) else space
        label = "" if found else self._label(state)
        self._saw_unknown_code |= label == UNKNOWN
        locations = [self._location(at, found, label, snapshot.code, is_user)]
        if label in (USER, FIRMWARE):
            return _Sample(locations, Ending.NOT_WALKED, space.program if is_user else None)
        if snapshot.stack is None or isa is None:
            self._went_by_space_alone |= space.program is not None
            return _Sample(locations, Ending.NOT_WALKED, None if is_user else space.program)
        stack = Stack(snapshot.stack, isa.word_size)
        walk = self._walk(isa, snapshot, stack)
        locations += (self._caller(caller, is_user) for caller in walk.callers)
        if walk.entry:
            locations += self._user.beyond_kernel(space, isa, walk.entry, stack)
        is_programs = (
            space.program and not is_user and is_on_behalf_of(space, walk, stack, isa.word_size)
        )
        ending = Ending.WHOLE if walk.is_whole else Ending.TRUNCATED
        return _Sample(locations, ending, space.program if is_programs else None)

    def _label(self, state: CpuState) -> str:
        if state.privilege is Privilege.USER:
            return USER
        is_firmware = self._cpu.could_be_firmware(state)
        return (
            FIRMWARE if is_firmware and not self._code.locator.is_linked_at(state.pc) else UNKNOWN
        )

    def _walk(self, isa: InstructionSet, snapshot: Snapshot, stack: Stack) -> Walk:
        for _ in range(_MOST_RETRIES):
            if self._version != self._code.version:
                self._version, self._unwinders, self._callers = self._code.version, {}, {}
            if isa not in self._unwinders:
                self._unwinders[isa] = Unwinder(isa, self._code)
            walk = self._unwinders[isa].walk(snapshot.state, snapshot.exact, stack)
            is_programs = partial(self._is_programs, snapshot.state.pc)
            if walk.refused is None or not self._code.look_again(isa, walk.refused, is_programs):
                break
        if walk.lacked is not None:
            stack.log = {}
            self._unwinders[isa].walk(snapshot.state, snapshot.exact, stack)
            if link := stack.link_to(walk.lacked):
                self._guest.order(FollowLink(link))
            if depth := stack.depth_to(walk.lacked):
                self._guest.order(Deepen(2 * depth))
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
        locator, programs = self._code.locator, self.locations.programs
        found = locator.notices(self._saw_unknown_code, programs)
        if self._saw_unknown_code and all(image in programs for image in locator.images):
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
