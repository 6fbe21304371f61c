"""Moments of a guest that were saved to a file, and the guest that plays them back.

A moment is every vCPU's registers and the content of RAM. With those, everything after the engine
runs as it would on the live guest, and gives the same result each time. The file is for tests and
for reducing a fault. It is no released format, and may change.

It is a zip file with two members. `pages` holds each distinct page of memory once. `moments.json`
describes the guest, and for each moment lists the pages that changed since the one before.
"""

import json
import zipfile
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from guestprof.arch import cpu_named
from guestprof.errors import GuestGoneError, GuestprofError
from guestprof.guest.memory import GuestMemory, Region
from guestprof.guest.protocol import Guest, GuestInfo
from guestprof.machine import PAGE, CpuState, Paging, Privilege

_ZEROS = bytes(PAGE)


class _Moment(NamedTuple):
    time_ns: int
    states: list[CpuState]
    # The physical address of each page that changed, and the number of its new content.
    changes: list[tuple[int, int]]


class MomentSaver:
    """Collects moments of a live guest, and writes them to a file.

    `ranges` are the physical addresses to keep, in whole pages. Without them, all RAM is kept.
    """

    def __init__(self, guest: Guest, ranges: Iterable[range] | None = None) -> None:
        self._guest = guest
        if ranges is None:
            ranges = [range(region.start, region.end) for region in guest.memory.regions]
        self._ranges = sorted(ranges, key=lambda each: each.start)
        self._contents = [bytes(len(each)) for each in self._ranges]
        self._page_numbers = {_ZEROS: 0}
        self._moments: list[_Moment] = []

    def add(self, time_ns: int) -> list[CpuState]:
        """Stop the guest, keep this moment of it, and return its vCPUs' registers."""
        guest = self._guest
        with guest.stopped():
            states = guest.states()
            contents = [guest.read(None, each.start, len(each)) for each in self._ranges]
        changes = []
        for addresses, old, new in zip(self._ranges, self._contents, contents, strict=True):
            for offset in range(0, len(new) - PAGE + 1, PAGE):
                if (page := new[offset : offset + PAGE]) != old[offset : offset + PAGE]:
                    number = self._page_numbers.setdefault(page, len(self._page_numbers))
                    changes.append((addresses.start + offset, number))
        self._contents = contents
        self._moments.append(_Moment(time_ns, states, changes))
        return states

    def write(self, path: Path) -> None:
        info = self._guest.info
        description = {
            "cpu": info.cpu,
            "accelerator": info.accelerator,
            "ranges": [(each.start, each.stop) for each in self._ranges],
            "moments": self._moments,
        }
        with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
            archive.writestr("moments.json", json.dumps(description))
            archive.writestr("pages", b"".join(self._page_numbers))


class SavedGuest(Guest):
    """A guest that stands at one saved moment until `advance` moves it to the next."""

    def __init__(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                description = json.loads(archive.read("moments.json"))
                self._pages = archive.read("pages")
            self._moments = [
                _Moment(time_ns, [_state(*each) for each in states], changes)
                for time_ns, states, changes in description["moments"]
            ]
            vcpus = len(self._moments[0].states)
        except (OSError, zipfile.BadZipFile, LookupError, ValueError, TypeError) as error:
            raise GuestprofError(
                f"Cannot read the saved moments in {path}: {error}.", "Save them again."
            ) from error
        self.cpu = cpu_named(description["cpu"])
        self.info = GuestInfo(self.cpu.name, vcpus, description["accelerator"])
        self._regions = [Region(start, end) for start, end in description["ranges"]]
        # The number of the content of each page that has ever been other than zeros.
        self._ram: dict[int, int] = {}
        self._position = -1
        self._enter_next_moment()

    @property
    def time_ns(self) -> int:
        """When the present moment was saved."""
        return self._moments[self._position].time_ns

    def advance(self) -> None:
        """Move on to the next moment. Raises GuestGoneError after the last."""
        if self._position + 1 == len(self._moments):
            raise GuestGoneError("The saved moments have ended.")
        self._enter_next_moment()

    def _enter_next_moment(self) -> None:
        self._position += 1
        self._ram.update(self._moments[self._position].changes)
        # A new one, since it would reuse the code that it read at the moment before.
        self._memory = GuestMemory(self.cpu, self._regions, self._read_physical, is_slow=False)

    def _read_physical(self, address: int, size: int) -> bytes:
        starts = (
            self._ram.get(at, 0) * PAGE for at in range(address & -PAGE, address + size, PAGE)
        )
        pages = b"".join(self._pages[start : start + PAGE] for start in starts)
        return pages[address % PAGE :][:size]

    @property
    def memory(self) -> GuestMemory:
        return self._memory

    def states(self) -> list[CpuState]:
        return self._moments[self._position].states

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        return self._memory.read(space, address, size)

    def stopped(self) -> AbstractContextManager[str]:
        return nullcontext("running")

    def is_running(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is kept open."""


def _state(*fields: Any) -> CpuState:
    """Return a state from its fields as JSON has them, with lists for tuples."""
    state = CpuState(*fields)
    state = state._replace(system=tuple((register, value) for register, value in state.system))
    return state._replace(
        registers=tuple(state.registers),
        privilege=Privilege(state.privilege),
        paging=Paging(*state.paging) if state.paging else None,
    )
