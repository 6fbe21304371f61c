"""Finding each vCPU's CPUState in QEMU's heap, and what it says about the vCPU.

CPUState has `thread_id`, whose value the monitor tells. Further on it has `cpu_index`,
`cluster_index`, `tcg_cflags` and `halted` in a row, which give the place of the halted flag.
Source (7.2, 10.0, 11.1): CPUState in include/hw/core/cpu.h.
"""

import logging
import re
import struct
from collections.abc import Iterator

from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process_memory import ProcessMemory
from guestprof.vmm.qemu.vm import Vm

_log = logging.getLogger(__name__)

CANNOT_FIND = "Please report this, with the output of `qemu-system-* --version`."

# How far to search from `thread_id` for `halted`, in bytes.
_THREAD_TO_HALTED = 4096
_CHUNK = 1 << 20

# Source (7.2, 10.0, 11.1): UNASSIGNED_CLUSTER_INDEX in include/hw/core/cpu.h, and its shift by
# CF_CLUSTER_SHIFT in accel/tcg/tcg-accel-ops.c.
_IN_NO_CLUSTER = re.compile(
    rb"""
    (?P<cpu_index>....)
    \xff{4}                         # cluster_index is -1.
    \x00..\xff                      # tcg_cflags has the cluster in its top byte.
    (?P<halted>[\x00\x01]\x00{3})
    """,
    re.DOTALL | re.VERBOSE,
)
# For the first vCPU of the first cluster all four may be zeros, so more has to be matched.
_IN_A_CLUSTER = re.compile(
    rb"""
    (?P<cpu_index>..\x00\x00)
    (?P<cluster>.)\x00{3}
    \x00..(?:(?P=cluster)|\xff)     # Some machines form the cluster after these flags are set.
    (?P<halted>[\x00\x01]\x00{3})
    (?:[\x00\x01]\x00{3})?          # can_do_io, which 7.2 has here.
    \xff{4}                         # exception_index is -1, except while one is being taken.
    """,
    re.DOTALL | re.VERBOSE,
)
# `running`, `has_waiter`, padding and the pointer `halt_cond`, which follow `thread_id`.
_AFTER_THREAD_ID = re.compile(rb"[\x00\x01]{2}\x00\x00(?!\x00{6}).{6}\x00\x00", re.DOTALL)
# How often a running vCPU is looked at, so as to see it once while it is taking no exception.
_LOOKS_IN_A_CLUSTER = 16

# CF_PCREL is the bit of `tcg_cflags` with which every translated block starts at the stored PC.
# Source (10.0, 11.1): include/exec/translation-block.h; (7.2): include/exec/exec-all.h.
_PC_RELATIVE, _USES_ICOUNT = 0x2_0000, 0x2000
# Before the bits were renumbered, during 8.x, the first of those meant -icount, and this was it.
_EARLY_PC_RELATIVE = 0x20_0000


def find_halted_flags(vm: Vm, process: ProcessMemory, memory: GuestMemory) -> list[list[int]]:
    """Return the addresses that each vCPU's halted flag may have, while the guest runs on."""
    vcpus = list(zip(vm.numbers, vm.threads, strict=True))
    found: dict[tuple[int, int], set[int]] = {vcpu: set() for vcpu in vcpus}
    ram = [region.start + region.shift for region in memory.regions]
    for heap in process.heaps():
        if any(start in heap for start in ram):
            continue
        for thread, address in _thread_ids_in(process, heap, set(vm.threads)):
            for number, flag in _flags_after(process, address):
                if (number, thread) in found:
                    found[number, thread].add(flag)
        if all(found.values()):
            for (number, _), places in found.items():
                addresses = ", ".join(map(hex, sorted(places)))
                _log.debug("vCPU %d may have its halted flag at %s.", number, addresses)
            return [sorted(places) for places in found.values()]
    lacking = [number for (number, _), places in found.items() if not places]
    _log.debug("No CPUState was found for the vCPUs %s.", lacking)
    raise UnavailableError("QEMU's vCPUs were not found in its memory.", CANNOT_FIND)


def _thread_ids_in(
    process: ProcessMemory, heap: range, threads: set[int]
) -> Iterator[tuple[int, int]]:
    """Yield each thread's id with the address just after it, wherever the heap has that number."""
    for start in range(heap.start, heap.stop, _CHUNK):
        data = process.read(start, min(_CHUNK, heap.stop - start))
        for thread in threads:
            for match in re.finditer(re.escape(struct.pack("<i", thread)), data):
                if match.start() % 4 == 0:
                    yield thread, start + match.end()


def _flags_after(process: ProcessMemory, address: int) -> list[tuple[int, int]]:
    """Return each vCPU number and address of a halted flag that may follow a `thread_id`."""
    data = process.read(address, _THREAD_TO_HALTED)
    matches = [each for each in _IN_NO_CLUSTER.finditer(data) if each.start() % 4 == 0]
    if _AFTER_THREAD_ID.match(data):
        # The TLB comes a little later and can match too, so only the first place counts.
        looks = (process.read(address, _THREAD_TO_HALTED) for _ in range(_LOOKS_IN_A_CLUSTER))
        firsts = [each for look in looks if (each := _first_in_a_cluster(look, address))]
        first = min(firsts, key=re.Match.start, default=None)
        # Zeros and then a `cluster_index` of -1 match too, so an overlapping match does not count.
        if first and all(first.end() <= each.start() for each in matches):
            matches = [first]
    return [
        (int.from_bytes(each["cpu_index"], "little"), address + each.start("halted"))
        for each in matches
    ]


def _first_in_a_cluster(data: bytes, address: int) -> re.Match[bytes] | None:
    """Return the first match at a multiple of 8, where `cpu_index` is on a 64-bit host."""
    starts = range(-address % 8, len(data), 8)
    return next(filter(None, (_IN_A_CLUSTER.match(data, at) for at in starts)), None)


def find_running_flag(process: ProcessMemory, thread: int, halted_flag: int) -> int | None:
    """Return the address of the flag that is set while a vCPU's thread is running that vCPU.

    Source (7.2, 10.0, 11.1): cpu_exec_start in cpu-common.c (7.2: cpus-common.c).
    """
    start = halted_flag - _THREAD_TO_HALTED
    pattern = re.escape(struct.pack("<i", thread)) + b"(?=" + _AFTER_THREAD_ID.pattern + b")"
    data = process.read(start, _THREAD_TO_HALTED)
    return max((start + each.end() for each in re.finditer(pattern, data, re.DOTALL)), default=None)


def check_pc_is_stored(vm: Vm, process: ProcessMemory, halted_flags: list[int]) -> None:
    """Raise UnavailableError unless QEMU stores the PC before every translated block.

    Otherwise a direct jump from block to block leaves an old PC in memory. No stop shows that,
    since stopping stores it. `halted_flags` are the possible addresses for any one vCPU.
    Source (7.2, 10.0, 11.1): gen_goto_tb in target/riscv/translate.c (11.1: tcg/translate.c).
    """
    since = vm.cpu.current_pc_since
    if since and vm.version >= since:
        return
    for address in halted_flags:
        flags = int.from_bytes(process.read(address - 4, 4), "little")
        if flags & _EARLY_PC_RELATIVE:
            return
        if flags & _PC_RELATIVE and (flags & _USES_ICOUNT or not _counts_instructions(vm)):
            return
    raise UnavailableError(
        "This QEMU does not keep the PC up to date in its memory.",
        "Use QEMU {}.{} or later.".format(*since or (8, 1)),
    )


def _counts_instructions(vm: Vm) -> bool:
    """Return whether QEMU runs with -icount. For the source, see `QemuGuest.clock_rates`."""
    return "Host - Guest clock" in vm.hmp("info jit")
