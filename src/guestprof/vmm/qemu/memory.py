"""The three ways to a QEMU guest's memory: QEMU's process, its monitor and its gdb stub."""

import re

from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory, Region
from guestprof.host.process import ProcessMemory
from guestprof.vmm.qemu.vm import Vm

_RANGE = re.compile(
    r"^\s+([0-9a-f]+)-([0-9a-f]+) \(prio -?\d+, (ram|rom|nv-ram|romd)\)", re.MULTILINE
)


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
    return GuestMemory(vm.cpu, regions, process.read, is_slow=False)


def memory_through_stub(vm: Vm) -> GuestMemory:
    return GuestMemory(vm.cpu, ram_regions(vm), vm.stub().read_physical, is_slow=True)


def memory_through_monitor(vm: Vm) -> GuestMemory:
    def read(address: int, size: int) -> bytes:
        # Whole words cost less to print, and regions begin and end on them.
        skip = address % 8
        text = vm.human(f"xp /{(skip + size + 7) // 8}gx {address - skip:#x}")
        words = re.findall(r" 0x([0-9a-f]{16})", text)
        return b"".join(bytes.fromhex(word)[::-1] for word in words)[skip : skip + size]

    return GuestMemory(vm.cpu, ram_regions(vm), read, is_slow=True)
