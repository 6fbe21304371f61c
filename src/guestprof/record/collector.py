"""From raw snapshots to the samples of a recording: locate, unwind, name."""

from collections.abc import Callable, Sequence
from typing import Protocol

from guestprof.arch.descriptor import Cpu, InstructionSet
from guestprof.capture.messages import Deepen, FollowLink
from guestprof.locate.code import GuestCode
from guestprof.locate.locator import NO_FILE, Found, Given, Placement
from guestprof.machine import CODE_WINDOW, CodeAddress, CpuState, Paging, Privilege, Snapshot
from guestprof.profile.model import (
    FIRMWARE,
    UNKNOWN,
    USER,
    CodeSample,
    Ending,
    Frame,
    Location,
    Mapping,
)
from guestprof.profile.writer import RecordingWriter
from guestprof.symbolize.names import Namer, symbol_frames
from guestprof.unwind.stack import Stack
from guestprof.unwind.unwinder import Unwinder, Walk

# Code is kept so that a file can be matched later. A few pieces will do beside a build ID.
_CODE_KEPT_PER_FILE = 8
_CODE_KEPT_OTHERWISE = 4096
_MOST_RETRIES = 8
_MOST_REMEMBERED = 1 << 16


class Guest(Protocol):
    def read(self, space: Paging | None, address: int, size: int) -> bytes: ...

    def order(self, message: object) -> None: ...


class Collector:
    def __init__(
        self,
        cpu: Cpu,
        files: Sequence[Given],
        guest: Guest,
        writer: RecordingWriter,
        on_placed: Callable[[Placement], None],
    ) -> None:
        self._cpu, self._guest, self._writer = cpu, guest, writer
        self._code = GuestCode(files, self._read, on_placed)
        self._space: Paging | None = None
        # The last space that each vCPU's kernel ran in. A sample's own may be gone by now.
        self._recent_spaces: dict[int, Paging | None] = {}
        self._version = self._code.version
        self._unwinders: dict[InstructionSet, Unwinder] = {}
        self._callers: dict[CodeAddress, int] = {}
        self._locations: dict[tuple[CodeAddress, Placement | str, int | None], int] = {}
        self._mappings: dict[Placement, int] = {}
        self._windows: dict[tuple[int, bytes], int] = {}
        self._windows_kept: dict[Placement | None, int] = {}
        self._saw_unknown_code = False

    def add(self, snapshots: Sequence[Snapshot]) -> None:
        if len(self._locations) > _MOST_REMEMBERED and not self._writer.keeps_addresses:
            self._locations, self._callers = {}, {}  # Under ASLR, new addresses never stop coming.
        for snapshot in snapshots:
            if snapshot.state.privilege is Privilege.KERNEL and snapshot.state.paging:
                self._recent_spaces[snapshot.cpu] = snapshot.state.paging
        for snapshot in snapshots:
            time_ns, cpu, state, *_ = snapshot
            self._space = state.paging
            stack = self._writer.add_stack(*self._stack_of(snapshot))
            root = state.paging.root if state.paging else -1
            self._writer.add_sample(time_ns, cpu, state.privilege, state.halted, root, stack)

    def _read(self, address: int, size: int) -> bytes:
        if not 0 <= address < 1 << 64:
            return b""
        others = self._recent_spaces.values() if self._space else ()
        spaces = dict.fromkeys([self._space, *others])
        return next(filter(None, (self._guest.read(each, address, size) for each in spaces)), b"")

    def _stack_of(self, snapshot: Snapshot) -> tuple[list[int], Ending]:
        state = snapshot.state
        # A halted vCPU's PC is past the instruction that it waits in, like a return address.
        at = CodeAddress(state.pc, state.halted)
        is_kernel = state.privilege is Privilege.KERNEL
        isa = self._cpu.instruction_set(state.bits, state.variant)
        found = self._code.sampled(at.lookup, snapshot.code, search=is_kernel, isa=isa)
        label = "" if found else self._label(state)
        self._saw_unknown_code |= label == UNKNOWN
        locations = [self._location(at, found, label, snapshot.code)]
        if snapshot.stack is None or isa is None or label in (USER, FIRMWARE):
            return locations, Ending.NOT_WALKED
        walk = self._walk(isa, snapshot, Stack(snapshot.stack, isa.word_size))
        for caller in walk.callers:
            if (location := self._callers.get(caller)) is None:
                found = self._code.locator.find(caller.lookup)
                window = self._code.read(caller.lookup & -CODE_WINDOW, CODE_WINDOW)
                location = self._callers[caller] = self._location(caller, found, UNKNOWN, window)
            locations.append(location)
        return locations, Ending.WHOLE if walk.is_whole else Ending.TRUNCATED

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
            if walk.refused is None or not self._code.look_again(isa, walk.refused):
                break
        if walk.lacked is not None:
            stack.log = {}
            self._unwinders[isa].walk(snapshot.state, snapshot.exact, stack)
            if link := stack.link_to(walk.lacked):
                self._guest.order(FollowLink(link))
            if depth := stack.depth_to(walk.lacked):
                self._guest.order(Deepen(2 * depth))
        return walk

    def _location(self, at: CodeAddress, found: Found | None, label: str, window: bytes) -> int:
        if found and (known := self._locations.get((at, found.placement, None))) is not None:
            return known
        placement = found.placement if found else None
        code = self._keep_code(at.lookup & -CODE_WINDOW, window, placement)
        # Code of no file is told apart by its bytes, since many programs may share an address.
        key = (at, placement, None) if placement else (at, label, code)
        if key not in self._locations:
            frames = (
                symbol_frames(found.placement.image, found.symbol) if found else (Frame(label),)
            )
            mapping = self._mapping(placement) if placement else None
            self._locations[key] = self._writer.add_location(Location(*at, mapping, code, frames))
        return self._locations[key]

    def _keep_code(self, address: int, window: bytes, placement: Placement | None) -> int | None:
        kept = self._windows_kept.get(placement, 0)
        has_id = placement is not None and placement.image.build_id is not None
        has_room = kept < (_CODE_KEPT_PER_FILE if has_id else _CODE_KEPT_OTHERWISE)
        if window and has_room and (address, window) not in self._windows:
            self._windows[address, window] = self._writer.add_code(CodeSample(address, window))
            self._windows_kept[placement] = kept + 1
        return self._windows.get((address, window))

    def _mapping(self, placement: Placement) -> int:
        if placement not in self._mappings:
            image = placement.image
            path = str(image.path).encode(errors="replace").decode()
            self._mappings[placement] = self._writer.add_mapping(
                Mapping(path, image.build_id, placement.bias)
            )
        return self._mappings[placement]

    def add_lines(self) -> None:
        """Name every address again from DWARF. It is slow, so it waits until the guest is free."""
        namers = {image: Namer(image) for image in self._code.locator.images if image.has_lines}
        self._writer.rename(
            {
                location: namers[where.image].frames(at.lookup - where.bias)
                for (at, where, _), location in self._locations.items()
                if isinstance(where, Placement) and where.image in namers
            }
        )

    def warnings(self) -> list[str]:
        locator = self._code.locator
        found = locator.warnings(self._saw_unknown_code)
        if self._saw_unknown_code and not locator.images:
            found.append(NO_FILE)
        found += [
            f"{image.path.name} was overwritten during the recording, so lines are missing."
            for image in locator.images
            if image.was_overwritten()
        ]
        return found
