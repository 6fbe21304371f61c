"""Finding each vCPU's registers in QEMU's heap, with no symbols or debug data for QEMU.

QEMU has one object for each vCPU, which begins with a CPUState and goes on to a CPUArchState. The
offsets in them differ from build to build, so they are found in two steps:

1. CPUState has `thread_id`, whose value the monitor tells. Further on it has `cpu_index`,
   `cluster_index`, `tcg_cflags` and `halted` in a row, which give the place of the halted flag.
2. The guest is stopped a few times, and the memory after that flag is searched for the values
   that QEMU reports. `QemuCpu.field_groups` says which of them lie side by side.

Source (7.2, 10.0, 11.1): CPUState in include/hw/core/cpu.h.
"""

import logging
import re
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process_memory import ProcessMemory
from guestprof.machine import CpuState, Read
from guestprof.vmm.qemu.cpus.descriptor import FieldGroup, Registers, value_count
from guestprof.vmm.qemu.vm import Vm

_log = logging.getLogger(__name__)

# At how many stops a layout has to agree with QEMU.
_CHECKS = 4
# How often one stop is tried, if someone else resumes the guest in the middle of it.
_MOST_TRIES = 8

# How far to search, in bytes: from `thread_id` for `halted`, and from there for the registers.
_THREAD_TO_HALTED = 4096
_HALTED_TO_END = 128 * 1024
_CHUNK = 1 << 20
_CANNOT_FIND = "Please report this, with the output of `qemu-system-* --version`."

# Source (7.2, 10.0, 11.1): UNASSIGNED_CLUSTER_INDEX in include/hw/core/cpu.h, and its shift by
# CF_CLUSTER_SHIFT in accel/tcg/tcg-accel-ops.c.
_UP_TO_HALTED = re.compile(
    rb"""
    (?P<cpu_index>....)
    \xff{4}                         # cluster_index is -1, for a CPU that is in no cluster.
    \x00..\xff                      # tcg_cflags has the cluster in its top byte.
    (?P<halted>[\x00\x01]\x00{3})
    """,
    re.DOTALL | re.VERBOSE,
)


class Layout(NamedTuple):
    """Where one vCPU's halted flag and registers are in QEMU's memory."""

    halted_at: int
    registers_at: int
    registers: struct.Struct
    # A zero for each value of the last groups, while they are all zeros and so cannot be found.
    missing: tuple[int, ...]

    def read(self, read: Read) -> tuple[int, ...] | None:
        """Return the values for `QemuCpu.state_from_process`, or None if the memory is gone."""
        halted, data = read(self.halted_at, 1), read(self.registers_at, self.registers.size)
        if not halted or len(data) < self.registers.size:
            return None
        return (halted[0], *self.registers.unpack(data), *self.missing)


class LayoutFinder:
    """Finds the layouts, and finds more of them when asked again later in the guest's life.

    All vCPUs have the same offsets, so each look at any of them narrows down what those can be.
    """

    def __init__(self, vm: Vm, process: ProcessMemory, memory: GuestMemory) -> None:
        self._vm, self._process = vm, process
        self._groups = vm.cpu.field_groups
        # For each vCPU, the addresses that its halted flag may have.
        self._flags = _halted_flags(vm, process, memory)
        # For each group, the distances from the flag that it may have. None until it is not zeros.
        self._offsets: list[set[int] | None] = [None for _ in self._groups]
        self._last_logged = ""

    def find(self) -> list[Layout]:
        """Return a layout for each vCPU, which has agreed with QEMU's report at several stops.

        Raises UnavailableError if there is none.
        """
        for _ in range(_CHECKS):
            reported, copies = self._look()
            for vcpu, (registers, _) in enumerate(reported):
                self._narrow(vcpu, registers, copies[vcpu])
            layouts = [
                self._checked_layout(vcpu, state, copies[vcpu])
                for vcpu, (_, state) in enumerate(reported)
            ]
            time.sleep(0.001)
        self._log_offsets()
        return layouts

    def _look(self) -> tuple[list[tuple[Registers, CpuState]], list[dict[int, bytes]]]:
        """Return QEMU's report, and for each vCPU the memory after each possible flag just then."""
        for _ in range(_MOST_TRIES):
            with self._vm.held():
                reported = self._vm.read_registers()
                copies = [
                    {at: self._process.read(at, _HALTED_TO_END) for at in places}
                    for places in self._flags
                ]
                if self._vm.read_registers() == reported:
                    return reported, copies
        raise UnavailableError(
            "Something else keeps resuming the guest, such as a second recorder or a debugger.",
            "End that first.",
        )

    def _narrow(self, vcpu: int, registers: Registers, copies: dict[int, bytes]) -> None:
        """Keep only the flag and the offsets at which this vCPU has the reported values."""
        patterns = [_GroupPattern(group, registers) for group in self._groups]
        firsts = {
            at: [next(each.places(data), None) for each in patterns] for at, data in copies.items()
        }
        fitting = [at for at, found in firsts.items() if None not in found]
        if not fitting:
            for at, found in firsts.items():
                absent = self._groups[found.index(None)]
                _log.debug("The values of %s do not follow the flag at %#x.", _title(absent), at)
            raise _disagreement(vcpu)
        # A stale copy of the flag's surroundings is further from the registers than the real one.
        flag = min(fitting, key=lambda at: firsts[at][0] or 0)
        self._flags[vcpu], data = [flag], copies[flag]
        for number, each in enumerate(patterns):
            if (earlier := self._offsets[number]) is not None:
                self._offsets[number] = {at for at in earlier if each.pattern.match(data, at)}
            elif each.anchor:
                self._offsets[number] = set(each.places(data))

    def _checked_layout(self, vcpu: int, expected: CpuState, copies: dict[int, bytes]) -> Layout:
        """Return a vCPU's layout as far as it is known, if it gives the state that QEMU reports."""
        (flag,) = self._flags[vcpu]
        if self._offsets[0] is None:  # A CPU at reset may have nothing but zeros to go by.
            return Layout(flag, flag, struct.Struct(""), (0,) * sum(map(value_count, self._groups)))

        def read_copy(address: int, size: int) -> bytes:
            return copies[flag][address - flag : address - flag + size]

        layout = _nearest_layout(flag, self._groups, self._offsets)
        values = layout.read(read_copy) if layout else None
        state = self._vm.cpu.state_from_process(values) if values else None
        if not layout or state != expected:
            self._log_offsets()
            _log.debug("For vCPU %d that gives %s, but QEMU reports %s.", vcpu, state, expected)
            raise _disagreement(vcpu)
        return layout

    def _log_offsets(self) -> None:
        """Log what is known, if that has changed. A guest at reset is searched many times."""
        parts = []
        for group, places in zip(self._groups, self._offsets, strict=True):
            if places is None:
                parts.append(f"{_title(group)} not yet, being all zeros")
            elif places:
                parts.append(f"{_title(group)} at {min(places):#x} ({len(places)} possible)")
            else:
                parts.append(f"{_title(group)} nowhere")
        if (text := "; ".join(parts)) != self._last_logged:
            self._last_logged = text
            _log.debug("Registers found after the halted flag: %s.", text)


def _disagreement(vcpu: int) -> UnavailableError:
    return UnavailableError(
        f"Nothing in QEMU's memory agrees with the monitor about vCPU {vcpu}.", _CANNOT_FIND
    )


def _title(group: FieldGroup) -> str:
    """Return what the log calls a group."""
    first, *others = (field.register for field in group if field.register)
    return f"{first} to {others[-1]}" if others else first


class _GroupPattern:
    """What a group's bytes look like when the registers have the reported values.

    Only the low 32 bits of each count, since a CPU in a narrow mode shows no more.
    """

    def __init__(self, group: FieldGroup, registers: Registers) -> None:
        pattern, position = b"", 0
        # A value that is not zero, and its offset in the group. None if they are all zeros.
        self.anchor: tuple[bytes, int] | None = None
        for field in group:
            size = struct.calcsize(field.code)
            value = registers.get(field.register) if field.register else None
            known = b"" if value is None else struct.pack("<I", value & 0xFFFF_FFFF)
            if any(known):
                self.anchor = known, position
            pattern += re.escape(known) + b".{%d}" % (size - len(known))
            position += size
        self.pattern = re.compile(pattern, re.DOTALL)

    def places(self, data: bytes) -> Iterator[int]:
        """Yield each aligned offset in `data` at which the group may begin.

        Only those that have the anchor are tried. Most of QEMU's structure is zeros, which match
        the start of many a group, so trying every offset would stall the sampler.
        """
        known, position = self.anchor or (b"", 0)
        found = position - 1
        while (found := data.find(known, found + 1)) >= 0:
            if (at := found - position) % 4 == 0 and self.pattern.match(data, at):
                yield at


def _nearest_layout(
    halted_at: int, groups: tuple[FieldGroup, ...], offsets: list[set[int] | None]
) -> Layout | None:
    """Return the layout with each group at its first offset after the group before, if any.

    The first is taken because the objects of other vCPUs may follow in the heap.
    """
    if not offsets[0]:
        return None
    first = position = min(offsets[0])
    codes, missing = "<", 0
    for group, places in zip(groups, offsets, strict=True):
        if places is None or missing:
            missing += value_count(group)
            continue
        place = min((place for place in places if place >= position), default=None)
        if place is None:
            return None
        codes += f"{place - position}x" + "".join(field.code for field in group)
        position = first + struct.calcsize(codes)
    return Layout(halted_at, halted_at + first, struct.Struct(codes), (0,) * missing)


def _halted_flags(vm: Vm, process: ProcessMemory, memory: GuestMemory) -> list[list[int]]:
    """Return the addresses that each vCPU's halted flag may have.

    What they are found by never changes, so the guest runs on meanwhile.
    """
    found: list[set[int]] = [set() for _ in vm.threads]
    ram = [region.start + region.shift for region in memory.regions]
    for heap in process.heaps():
        if any(start in heap for start in ram):
            continue
        for start in range(heap.start, heap.stop, _CHUNK):
            data = process.read(start, min(_CHUNK + _THREAD_TO_HALTED, heap.stop - start))
            for vcpu, offset in _halted_flags_in(data, vm.threads):
                found[vcpu].add(start + offset)
        if all(found):
            flags = [sorted(places) for places in found]
            for vcpu, places in enumerate(flags):
                _log.debug(
                    "vCPU %d may have its halted flag at %s.", vcpu, ", ".join(map(hex, places))
                )
            return flags
    lacking = [vcpu for vcpu, places in enumerate(found) if not places]
    _log.debug("No CPUState was found for the vCPUs %s. One in a cluster never is.", lacking)
    raise UnavailableError("QEMU's vCPUs were not found in its memory.", _CANNOT_FIND)


def _halted_flags_in(data: bytes, threads: list[int]) -> Iterator[tuple[int, int]]:
    """Yield a vCPU's index and its flag's offset, wherever both follow that vCPU's thread id."""
    for thread in set(threads):
        for match in re.finditer(re.escape(struct.pack("<i", thread)), data):
            for near in _UP_TO_HALTED.finditer(data, match.end(), match.end() + _THREAD_TO_HALTED):
                vcpu = int.from_bytes(near["cpu_index"], "little")
                if vcpu < len(threads) and threads[vcpu] == thread and near.start() % 4 == 0:
                    yield vcpu, near.start("halted")
