"""Finds where one file runs in the guest, and reads its memory there.

An address space that we were shown may have ended since, or the guest may have rebooted. So a read
counts only if a witness, a known piece of the file, is still in the same space afterwards.
"""

import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from guestprof.binary.image import Image, Piece
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.locate import matching
from guestprof.locate.given import GivenFile
from guestprof.locate.locator import Locator
from guestprof.locate.matching import Verdict
from guestprof.locate.mismatches import REBUILD
from guestprof.machine import CODE_WINDOW, PAGE, CpuState, Paging, Privilege, Read
from guestprof.notices import BUILD_ID_DIFFERS

_logger = logging.getLogger(__name__)

# How long to wait for a vCPU to run a file that none can see yet.
PATIENCE_S = 3.0

_WITNESS_BYTES = 64
# How many bytes of code are compared with the guest's, by how fast its memory can be read.
_MOST_COMPARED, _MOST_COMPARED_SLOWLY = 64 << 20, 128 << 10
# The time between looks at the vCPUs, which is longer if each look stops the guest.
_LOOK_EVERY_S, _STOP_EVERY_S = 0.002, 0.02
_LOOKS_FOR_DATA = 8
_REVIEW_EVERY_S = 0.5


class AbsentError(GuestprofError):
    """The file is not to be seen in the guest, or a part of it is not. It may be later."""


class _Place(NamedTuple):
    """Where a file was found: its load bias, the address space, and the witness there."""

    bias: int
    space: Paging | None
    witness: Piece


class LoadedImage:
    """One file in a running guest. It is looked for when first read, and again if it moves."""

    def __init__(self, machine: GuestView, given: GivenFile) -> None:
        self.image, self._given, self._machine = given.image, given, machine
        self._place: _Place | None = None
        self._start_afresh()
        self._is_kernel = False
        self._next_review = 0.0
        self._logged: set[tuple[int, str]] = set()

    def _start_afresh(self) -> None:
        """Forget what the last search learnt, which may not hold for the next."""
        self._space: Paging | None = None
        self._locator = Locator(
            [GivenFile(self.image)],
            lambda address, size: self._machine.read(self._space, address, size),
            lambda _: None,
        )
        self._mismatch: GuestprofError | None = None

    @property
    def bias(self) -> int:
        """What `find` has last returned."""
        assert self._place
        return self._place.bias

    @property
    def space(self) -> Paging | None:
        """The address space in which `find` has last seen the file."""
        assert self._place
        return self._place.space

    @property
    def witness(self) -> Piece:
        """A piece of the file, at its run address, that shows it to be where `find` has seen it."""
        assert self._place
        return self._place.witness

    def find(self, patience: float = PATIENCE_S) -> int:
        """Return the load bias. If no vCPU can see the file, look for `patience` seconds."""
        self._review()
        if self._place and self._is_there(self._place):
            return self._place.bias
        deadline, machine = time.monotonic() + patience, self._machine
        with machine.searching():
            while not (place := self._look()):
                if time.monotonic() >= deadline:
                    raise self._why_absent()
                time.sleep(_STOP_EVERY_S if machine.states_need_stop else _LOOK_EVERY_S)
        self._place, self._next_review = place, time.monotonic() + _REVIEW_EVERY_S
        self._log_once(place.bias, "found")
        self._start_afresh()
        return place.bias

    def read(
        self, address: int, size: int, what: str, moves: bool = True, patience: float = PATIENCE_S
    ) -> bytes:
        """Return `size` bytes at a link address, or if `moves` is false at a run address.

        Raises AbsentError unless all of them are mapped. `what` names them in its message.
        """
        machine = self._machine
        self._review()
        for looks in range(_LOOKS_FOR_DATA):
            if looks or not self._place:
                self.find(patience)
            assert self._place
            bias, space, witness = self._place
            at = (address + bias if moves else address) % (1 << 64)
            # A program's own page tables may show the kernel's code and hide its data.
            for each in self._spaces_now() if looks else [space]:
                place = _Place(bias, each, witness)
                with machine.reading():
                    data = machine.read(each, at, size)
                    if len(data) == size and self._is_there(place):
                        self._place = place
                        return data
            if looks and not patience:
                break
        raise AbsentError(
            f"{what} is not mapped to RAM in the guest (at {at:#x}).",
            "The guest may not have touched it yet, or may have freed it.",
        )

    def _review(self) -> None:
        """Check now and then that a kernel is in an address space that a vCPU really uses.

        A reboot may leave the old kernel and its page tables in RAM, where they look alive.
        """
        place, now = self._place, time.monotonic()
        if not place or now < self._next_review or self._machine.states_need_stop:
            return
        self._next_review = now + _REVIEW_EVERY_S
        states = [each for each in self._machine.states() if each.privilege is Privilege.KERNEL]
        self._note_mode(states, place.bias)
        if self._is_kernel and states:
            places = (place._replace(space=each.paging) for each in states)
            self._place = next(filter(self._is_there, places), None)
            if not self._place:
                self._log_once(place.bias, "lost, as after a reboot")

    def _note_mode(self, states: list[CpuState], bias: int) -> None:
        """Take the file for a kernel if a vCPU runs it in kernel mode."""
        self._is_kernel |= any(
            each.privilege is Privilege.KERNEL and self.image.holds(each.pc - bias)
            for each in states
        )

    def _spaces_now(self) -> list[Paging | None]:
        with self._machine.searching():
            states = self._machine.states()
        return list(dict.fromkeys(space for state in states for space in _spaces_of(state)))

    def _is_there(self, place: _Place) -> bool:
        start, expected = place.witness
        with self._machine.reading():
            return self._machine.read(place.space, start, len(expected)) == expected

    def _look(self) -> _Place | None:
        """Try the likely biases in each vCPU's address space, and return the first that fits."""
        states = self._machine.states()
        given, earlier = self._given.bias, self._place
        likely = [given] if given is not None else [earlier.bias, 0] if earlier else [0]
        with self._machine.reading():
            for state in sorted(states, key=lambda each: each.privilege):
                if given is None and (bias := self._bias_at_pc(state)) is not None:
                    likely.insert(0, bias)
                for space in _spaces_of(state):
                    for bias in dict.fromkeys(likely):
                        if place := self._checked(bias, space):
                            self._note_mode(states, bias)
                            return place
        return None

    def _bias_at_pc(self, state: CpuState) -> int | None:
        """Return the bias at which the code round a vCPU's PC is the file's, if there is one."""
        self._space, address = state.paging, state.pc - state.halted
        window = self._machine.read(state.paging, address & -CODE_WINDOW, CODE_WINDOW)
        isa = (
            None
            if self.image.code
            else self._machine.cpu.instruction_set(state.bits, state.variant)
        )
        found = self._locator.identify(address, window, True, isa)
        return found.placement.bias if found and found.placement.page is None else None

    def _checked(self, bias: int, space: Paging | None) -> _Place | None:
        """Return the place if this very build of the file lies at `bias` in `space`."""
        image, read = self.image, partial(self._machine.read, space)
        comparison = matching.compare_file(image, bias, read)
        verdict = comparison.verdict
        name = image.path.name
        if verdict is Verdict.SAME_BUILD:
            assert image.loaded_note
            return _Place(
                bias, space, Piece(image.loaded_note.start + bias, image.loaded_note.data)
            )
        if verdict is Verdict.OTHER_BUILD:
            self._mismatch = AbsentError(
                f"{name} does not match the guest: its build ID differs.", REBUILD
            )
        if verdict is not Verdict.ALIKE or not image.code:
            self._log_once(bias, f"refused, since {comparison.reason}")
            return None
        # A small edit leaves the code alike, and moves the variables.
        most = _MOST_COMPARED_SLOWLY if self._machine.memory_is_slow else _MOST_COMPARED
        if self._given.bias is None and (changed := _changed_function(image, bias, read, most)):
            self._mismatch = AbsentError(
                f"{name} does not match the guest's code in {changed}, so its variables may be "
                "elsewhere.",
                f"{REBUILD} If the guest patches its code, link with --build-id, or give "
                f"{name}@{bias:#x}.",
            )
            self._log_once(bias, f"refused, since the code of {changed} differs")
            return None
        witness = _witness(image, bias, read)
        return witness and _Place(bias, space, witness)

    def _log_once(self, bias: int, outcome: str) -> None:
        """Log what became of a bias, unless that is known already: a search tries it many times."""
        if (bias, outcome) not in self._logged:
            self._logged.add((bias, outcome))
            _logger.debug("%s at the bias %#x: %s.", self.image.path.name, bias, outcome)

    def _why_absent(self) -> GuestprofError:
        name, bias = self.image.path.name, self._given.bias
        if self._mismatch:
            return self._mismatch
        if bias is not None:
            return AbsentError(
                f"{name} does not match the guest's code at the bias that you gave.",
                "Leave out @BIAS to have it found.",
            )
        if any(
            each.code == BUILD_ID_DIFFERS for each in self._locator.notices(saw_unknown_code=False)
        ):
            return AbsentError(f"{name} does not match the guest: its build ID differs.", REBUILD)
        return AbsentError(
            f"No vCPU was seen to run {name}, and it is not at its link address.",
            "Wait until the guest has booted, check that this is its file, or add @BIAS.",
        )


def _spaces_of(state: CpuState) -> Iterator[Paging | None]:
    """Yield a vCPU's address space, and in user mode the kernel's own if that may differ.

    A kernel that isolates its page tables, as Linux does on x86, keeps its own root in the page
    before the user's.
    """
    yield state.paging
    if state.paging and state.privilege and state.paging.root & PAGE:
        yield state.paging._replace(root=state.paging.root - PAGE)


def _live_pages(image: Image, bias: int, read: Read, most: int) -> Iterator[tuple[Piece, bytes]]:
    """Yield pages of the file's code, each with the guest's bytes, up to about `most` bytes.

    Start-up code that has been unmapped or wiped is left out.
    """
    step = sum(len(piece.data) for piece in image.code) // most + 1
    for span in image.code:
        for page in range(span.start & -PAGE, span.end, step * PAGE):
            for piece in image.code_in(max(page, span.start), min(page + PAGE, span.end)):
                live = read(piece.start + bias, len(piece.data))
                if len(live) == len(piece.data) and live.strip(live[:1]):
                    yield piece, live


def _changed_function(image: Image, bias: int, read: Read, most: int) -> str | None:
    """Return the name of a function whose code differs in the guest, if there is one.

    Only functions count, since assembly often keeps data among its code.
    """
    for (start, data), live in _live_pages(image, bias, read, most):
        if live != data:
            differing = np.flatnonzero(
                np.frombuffer(live, np.uint8) != np.frombuffer(data, np.uint8)
            )
            for offset in differing.tolist():
                if (symbol := image.symbols.at(start + offset)) and symbol.is_function:
                    return symbol.name
    return None


def _witness(image: Image, bias: int, read: Read) -> Piece | None:
    """Return a distinctive piece of the file's code as the guest has it, at its run address.

    It is taken from the middle of the code, which is the least likely to be freed.
    """
    starts = image.symbols.starts
    for start in starts[len(starts) // 2 :][:256] + starts[: len(starts) // 2][-256:]:
        for piece in image.code_in(start, start + _WITNESS_BYTES)[:1]:
            live = read(piece.start + bias, len(piece.data))
            is_telling = len(set(live)) >= min(8, len(piece.data) // 2)
            if is_telling and matching.likeness(image, piece.start, live) >= matching.ALIKE:
                return Piece(piece.start + bias, live)
    return None
