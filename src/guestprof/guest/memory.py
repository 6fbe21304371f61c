"""The guest's memory, read without ever touching a device."""

import re
import time
from bisect import bisect_right
from typing import NamedTuple

from guestprof.errors import UnavailableError
from guestprof.host.process import ProcessMemory
from guestprof.machine import CODE_WINDOW, PAGE, CpuState, Paging, Privilege, Read
from guestprof.vmm.qemu.vm import Vm

_RANGE = re.compile(
    r"^\s+([0-9a-f]+)-([0-9a-f]+) \(prio -?\d+, (ram|rom|nv-ram|romd)\)", re.MULTILINE
)

# For how long code is reused: too short for a program to end and another to take its place, or,
# from a slow source, long enough to save most reads.
_CODE_LIFE_S, _SLOW_CODE_LIFE_S = 0.003, 0.5


# (address, size) pairs.
Places = list[tuple[int, int]]


class Region(NamedTuple):
    start: int
    end: int
    # Added to a physical address to give the address that the source is asked for.
    shift: int = 0


def ram_regions(vm: Vm, with_flash: bool = False) -> list[Region]:
    """Flash can turn into a device at any time, so it is safe only in QEMU's own memory."""
    views = vm.human("info mtree -f").split("FlatView #")
    view = next((view for view in views if 'AS "memory"' in view), "")
    regions = [
        Region(int(start, 16), int(last, 16) + 1)
        for start, last, kind in _RANGE.findall(view)
        if with_flash or kind != "romd"
    ]
    for window in vm.cpu.device_windows:
        below = [Region(start, min(end, window.start)) for start, end, _ in regions]
        above = [Region(max(start, window.stop), end) for start, end, _ in regions]
        regions = sorted(region for region in below + above if region.start < region.end)
    return regions


class GuestMemory:
    """Walks the guest's page tables itself, and reads only what QEMU lists as RAM or ROM."""

    def __init__(self, vm: Vm, regions: list[Region], source: Read, is_slow: bool) -> None:
        self.regions = regions or [Region(0, 0)]
        self.is_slow = is_slow
        self._translate = vm.cpu.translate
        self.keeps_user_code = True
        self._starts = [region.start for region in self.regions]
        self.source = source
        self._code: dict[tuple[Paging | None, int], bytes] = {}
        self._code_pages: dict[tuple[Paging | None, int], Places] = {}
        self._code_expiry = 0.0

    def read_physical(self, address: int, size: int) -> bytes:
        """For a range within one page, which therefore lies in one region."""
        start, end, shift = self.regions[bisect_right(self._starts, address) - 1]
        return self.source(address + shift, size) if start <= address <= end - size else b""

    def locate(self, space: Paging | None, address: int, size: int) -> Places:
        """Where `source` has a range, up to its first byte that is not mapped to RAM."""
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
        """`skip` is less than a page."""
        data = b""
        for address, size in places:
            piece = self.source(address + skip, size - skip) if size > skip else b""
            data += piece
            if len(piece) < size - skip:
                break
            skip = max(skip - size, 0)
        return data

    def read(self, space: Paging | None, address: int, size: int) -> bytes:
        return self.fetch(self.locate(space, address, size))

    def code_window(self, state: CpuState) -> bytes:
        address = (state.pc - state.halted) & -CODE_WINDOW
        if not self.keeps_user_code and state.privilege is Privilege.USER:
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


def open_process(vm: Vm) -> ProcessMemory:
    if not vm.local or not set(vm.threads) <= {each.id for each in vm.local.process.threads()}:
        raise UnavailableError(
            "QEMU's process is not in sight from here.",
            "Run guestprof on its machine, in its container and as its user.",
        )
    return ProcessMemory(vm.local.pid)


def memory_in_process(vm: Vm, process: ProcessMemory) -> GuestMemory:
    regions = []
    for region in ram_regions(vm, with_flash=True):
        if found := re.search(r" is (0x[0-9a-f]+)", vm.human(f"gpa2hva {region.start:#x}")):
            regions.append(region._replace(shift=int(found[1], 16) - region.start))
    if not regions:
        raise UnavailableError("QEMU does not say where the guest's RAM is.")
    return GuestMemory(vm, regions, process.read, is_slow=False)


def memory_through_stub(vm: Vm) -> GuestMemory:
    return GuestMemory(vm, ram_regions(vm), vm.stub().read_physical, is_slow=True)


def memory_through_monitor(vm: Vm) -> GuestMemory:
    def read(address: int, size: int) -> bytes:
        # Whole words cost less to print, and regions begin and end on them.
        skip = address % 8
        text = vm.human(f"xp /{(skip + size + 7) // 8}gx {address - skip:#x}")
        words = re.findall(r" 0x([0-9a-f]{16})", text)
        return b"".join(bytes.fromhex(word)[::-1] for word in words)[skip : skip + size]

    return GuestMemory(vm, ram_regions(vm), read, is_slow=True)
