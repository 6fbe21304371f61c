"""Reading a kernel's code some time after a sample, when its page tables may have been freed.

Freed tables are often filled with a pattern that still looks like valid entries, and a read through
them gives bytes from anywhere. So each read is followed by a check that the same tables still lead
to code which a sample brought along.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from guestprof.binary.container import Piece
from guestprof.decisions import DecisionLog
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.machine import CODE_WINDOW, Paging, Privilege, Snapshot

_MOST_SPACES, _MOST_STAND_INS = 1024, 8
# Code may be replaced while its tables live on, so a space is known by more than one piece.
_LANDMARKS_PER_SPACE = 3


class KernelMemory:
    """Reads through the address space of the snapshot in hand, or else through a recent one."""

    def __init__(self, guest: GuestView) -> None:
        self._guest = guest
        # The address space of the snapshot in hand.
        self.space: Paging | None = None
        # The last space that each vCPU's kernel ran in.
        self._recent: dict[int, Paging] = {}
        # The latest sampled code of each space, by its address. The latest space comes last.
        self._landmarks: dict[Paging, dict[int, bytes]] = {}
        self._log = DecisionLog(__name__, most=4)

    def note(self, snapshots: Sequence[Snapshot]) -> None:
        """Take note of the spaces of a batch, before any of it is unwound."""
        for snapshot in snapshots:
            state = snapshot.state
            if state.paging is None:
                continue
            if state.privilege is Privilege.KERNEL:
                self._recent[snapshot.cpu] = state.paging
            landmarks = self._landmarks[state.paging] = self._landmarks.pop(state.paging, {})
            if not is_filler(snapshot.code):
                address = (state.pc - state.halted) & -CODE_WINDOW
                landmarks.pop(address, None)
                landmarks[address] = snapshot.code
                if len(landmarks) > _LANDMARKS_PER_SPACE:
                    del landmarks[next(iter(landmarks))]
            if len(self._landmarks) > _MOST_SPACES:
                del self._landmarks[next(iter(self._landmarks))]

    def likely_spaces(self) -> list[Paging | None]:
        """Return the spaces that may map the code of the snapshot in hand, its own first."""
        return list(dict.fromkeys([self.space, *(self._recent.values() if self.space else ())]))

    def read(self, address: int, size: int) -> bytes:
        """Read from the first likely space that maps `address` and is intact.

        The result is empty if there is none, or once the guest cannot be reached.
        """
        if 0 <= address < 1 << 64:
            with suppress(GuestprofError), self._guest.reading():
                return next(filter(None, self._readings(address, size)), b"")
        return b""

    def read_physical(self, address: int, size: int) -> bytes:
        with suppress(GuestprofError), self._guest.reading():
            return self._guest.read(None, address, size)
        return b""

    def _readings(self, address: int, size: int) -> Iterator[bytes]:
        """Yield what each intact space has at an address. Earlier ones stand in for those lost."""
        likely, intact = self.likely_spaces(), 0
        earlier = (each for each in reversed(self._landmarks) if each not in likely)
        for space in [*likely, *islice(earlier, _MOST_STAND_INS)]:
            if intact and space not in likely:
                return
            data = self._guest.read(space, address, size)
            if space is None or self._is_intact(space, is_own=space == self.space):
                intact += 1
                yield data
            else:
                self._log.debug(
                    "The page tables at %#x have been freed, so nothing is read through them.",
                    space.root,
                )

    def _is_intact(self, space: Paging, *, is_own: bool) -> bool:
        """Return whether a space still leads to code that was sampled in it, patched at most."""
        if not (landmarks := self._landmarks.get(space)):
            return is_own
        return any(self._leads_to(space, Piece(*each)) for each in reversed(landmarks.items()))

    def _leads_to(self, space: Paging, code: Piece) -> bool:
        live = self._guest.read(space, code.start, len(code.data))
        if live == code.data:
            return True
        same = sum(a == b for a, b in zip(live, code.data, strict=False))
        return 2 * same > len(code.data) and not is_filler(live)


def is_filler(data: bytes) -> bool:
    """Return whether some bytes are all the same, as in memory that has been freed or not used."""
    return data == data[:1] * len(data)
