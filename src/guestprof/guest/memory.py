"""The guest's memory, read without ever touching a device."""

import time
from bisect import bisect_right
from typing import NamedTuple

from guestprof.arch.descriptor import Cpu
from guestprof.machine import CODE_WINDOW, PAGE, CpuState, Paging, Privilege, Read

# For how long code that has been read is reused. The first is too short for a program to end and
# another to take its place. The second, for a slow source, is long enough to save most reads.
_CODE_LIFE_S, _SLOW_CODE_LIFE_S = 0.003, 0.5

# Where a range of the guest's memory lies in a source, as (address, size) pairs.
Places = list[tuple[int, int]]


class Region(NamedTuple):
    """A range of physical addresses that is RAM or ROM."""

    start: int
    end: int
    # Added to a physical address to give the address that the source is asked for.
    shift: int = 0


class GuestMemory:
    """Reads virtual addresses by walking the guest's page tables itself.

    Only the given regions are ever read, whatever the tables hold, because reading a device's
    register can change the device. `source` does the reading, and `is_slow` says that each call of
    it is a round trip over a socket.
    """

    def __init__(self, cpu: Cpu, regions: list[Region], source: Read, is_slow: bool) -> None:
        self.regions = regions or [Region(0, 0)]
        self.is_slow = is_slow
        self.source = source
        self._translate = cpu.translate
        self._starts = [region.start for region in self.regions]
        self._code: dict[tuple[Paging | None, int], bytes] = {}
        self._code_pages: dict[tuple[Paging | None, int], Places] = {}
        self._code_expiry = 0.0

    def read_physical(self, address: int, size: int) -> bytes:
        """Return a range that lies within one page, or nothing if that page is in no region."""
        start, end, shift = self.regions[bisect_right(self._starts, address) - 1]
        return self.source(address + shift, size) if start <= address <= end - size else b""

    def locate(self, space: Paging | None, address: int, size: int) -> Places:
        """Return where `source` has a range, up to its first byte that is not mapped to RAM."""
        places: Places = []
        pieces = (
            self._translate(self.read_physical, space, address, size)
            if space
            else [(address, size)]
        )
        for at, left in pieces:
            while left:
                start, end, shift = self.regions[bisect_right(self._starts, at) - 1]
                if not start <= at < end:
                    return places
                length = min(left, end - at)
                places.append((at + shift, length))
                at, left = at + length, left - length
        return places

    def fetch(self, places: Places, skip: int = 0) -> bytes:
        """Return the bytes at `places`, but for the first `skip`, which is less than a page."""
        data = b""
        for address, size in places:
            piece = self.source(address + skip, size - skip) if size > skip else b""
            data += piece
            if len(piece) < size - skip:
                break
            skip = max(skip - size, 0)
        return data

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        """Return a range, up to its first byte that is not mapped to RAM."""
        return self.fetch(self.locate(space, address, size))

    def code_window(self, state: CpuState, is_user_code_fresh: bool = False) -> bytes:
        """Return the aligned piece of code that holds the PC, or nothing if it is not mapped.

        Code that was read a moment ago is reused. `is_user_code_fresh` forbids that in user mode,
        for a caller that tells programs apart by these bytes.
        """
        # A halted vCPU's PC is past the instruction that it waits in.
        address = (state.pc - state.halted) & -CODE_WINDOW
        if is_user_code_fresh and state.privilege is Privilege.USER:
            return self.read(state.paging, address, CODE_WINDOW)
        if (now := time.monotonic()) > self._code_expiry:
            self._code.clear()
            self._code_pages.clear()
            self._code_expiry = now + (_SLOW_CODE_LIFE_S if self.is_slow else _CODE_LIFE_S)
        key = state.paging, address
        if key not in self._code:
            page = state.paging, address & -PAGE
            if page not in self._code_pages:
                self._code_pages[page] = self.locate(*page, PAGE)
            places = self._code_pages[page]
            is_there = places and address % PAGE + CODE_WINDOW <= places[0][1]
            self._code[key] = (
                self.source(places[0][0] + address % PAGE, CODE_WINDOW) if is_there else b""
            )
        return self._code[key]
