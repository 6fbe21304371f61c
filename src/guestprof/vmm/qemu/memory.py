"""The three ways to a QEMU guest's memory: QEMU's process, its monitor and its gdb stub."""

import re

import psutil

from guestprof.errors import GuestGoneError, UnavailableError
from guestprof.guest.memory import GuestMemory, Region
from guestprof.host.process_memory import ProcessMemory
from guestprof.vmm.qemu.vm import Vm

# A line of `info mtree -f`, with a range's first and last address and its kind. `romd` is flash.
# Source (7.2, 10.0, 11.1): mtree_print_flatview and memory_region_type in system/memory.c.
_RANGE = re.compile(
    r"^\s+([0-9a-f]+)-([0-9a-f]+) \(prio -?\d+, (ram|rom|nv-ram|romd)\)", re.MULTILINE
)


def ram_regions(vm: Vm, *, with_flash: bool = False) -> list[Region]:
    """Return the physical ranges that can be read without touching a device, in order.

    Flash turns into a device while it is written, so it is safe to read only in QEMU's own memory.
    Source (7.2, 10.0, 11.1): pflash_write in hw/block/pflash_cfi01.c.
    """
    views = vm.hmp("info mtree -f").split("FlatView #")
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
    """Open QEMU's own memory. Raises UnavailableError if it is out of sight or forbidden to us."""
    remedy = "Run guestprof on its machine, in its container and as its user."
    if vm.local:
        pid = vm.local.pid
        try:
            threads = {each.id for each in vm.local.process.threads()}
        except psutil.NoSuchProcess:
            raise GuestGoneError(f"QEMU (process {pid}) has exited.", "Start it again.") from None
        except psutil.AccessDenied:
            raise UnavailableError(f"You may not inspect QEMU (process {pid}).", remedy) from None
        # A QEMU in a container reports thread ids that mean nothing outside it.
        if threads.issuperset(vm.threads):
            return ProcessMemory(pid, "QEMU")
    raise UnavailableError("QEMU's process is not in sight from here.", remedy)


def memory_in_process(vm: Vm, process: ProcessMemory) -> GuestMemory:
    """Return the guest's memory, read from where QEMU's process has it mapped.

    Source (7.2, 10.0, 11.1): hmp_gpa2hva in monitor/misc.c, monitor/hmp-cmds-target.c and
    monitor/hmp-cmds.c respectively.
    """
    regions = []
    for region in ram_regions(vm, with_flash=True):
        if found := re.search(r" is (0x[0-9a-f]+)", vm.hmp(f"gpa2hva {region.start:#x}")):
            regions.append(region._replace(shift=int(found[1], 16) - region.start))
    if not regions:
        raise UnavailableError("QEMU does not say where the guest's RAM is.")
    return GuestMemory(vm.cpu.arch, regions, process.read, is_slow=False)


def memory_through_stub(vm: Vm) -> GuestMemory:
    """Return the guest's memory, read through the stub. Each read needs a stop."""
    return GuestMemory(vm.cpu.arch, ram_regions(vm), vm.stub().read_physical, is_slow=True)


def memory_through_monitor(vm: Vm) -> GuestMemory:
    """Return the guest's memory, read with the monitor's `xp` while the guest runs on.

    Source (7.2, 10.0, 11.1): memory_dump, in the same files as hmp_gpa2hva.
    """

    def read(address: int, size: int) -> bytes:
        # Whole words cost less to print, and regions begin and end on them.
        skip = address % 8
        text = vm.hmp(f"xp /{(skip + size + 7) // 8}gx {address - skip:#x}")
        words = re.findall(r" 0x([0-9a-f]{16})", text)
        return b"".join(bytes.fromhex(word)[::-1] for word in words)[skip : skip + size]

    return GuestMemory(vm.cpu.arch, ram_regions(vm), read, is_slow=True)
