"""Finding each vCPU's registers in QEMU's heap, by observation.

QEMU's structure for a vCPU begins with its thread's id. Further on come its index, its cluster, its
translation flags and its halted flag, in a row, and then the CPU's own registers. The distances
differ from build to build, so we look for what the monitor says is there.
"""

import re
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from guestprof.arch.descriptor import Fields, Run
from guestprof.capture.memory import GuestMemory
from guestprof.errors import UnavailableError
from guestprof.qemu.process import ProcessMemory
from guestprof.qemu.vm import Vm

CHECKS = 4

_THREAD_TO_HALTED = 4096
_HALTED_TO_END = 128 * 1024
_CHUNK = 1 << 20
_CANNOT_FIND = "Please report this, with the output of `qemu-system-* --version`."


class Layout(NamedTuple):
    """Where one vCPU's values are: the halted flag, and far after it the registers."""

    halted_at: int
    registers_at: int
    registers: struct.Struct

    def read(self, process: ProcessMemory) -> tuple[int, ...] | None:
        halted = process.read(self.halted_at, 1)
        data = process.read(self.registers_at, self.registers.size)
        if not halted or len(data) < self.registers.size:
            return None
        return (halted[0], *self.registers.unpack(data))


def find_layouts(vm: Vm, process: ProcessMemory, memory: GuestMemory) -> list[Layout]:
    """One for each vCPU, which has agreed with the monitor at each of several stops."""
    flags = _halted_flags(vm, process, memory)
    # For each vCPU and each place that its halted flag may have, where each run may lie after it.
    candidates: list[dict[int, list[set[int]]]] = [{at: [] for at in places} for places in flags]
    layouts: list[Layout] = []
    for _ in range(CHECKS):
        with vm.held():
            observed = vm.monitor_registers()
            copies = [{at: process.read(at, _HALTED_TO_END) for at in each} for each in candidates]
        layouts = [
            _narrow(vm, index, *each)
            for index, each in enumerate(zip(candidates, observed, copies, strict=True))
        ]
        time.sleep(0.001)
    return layouts


def _narrow(
    vm: Vm,
    index: int,
    candidates: dict[int, list[set[int]]],
    fields: Fields,
    copies: dict[int, bytes],
) -> Layout:
    runs, expected = vm.cpu.process_runs, vm.cpu.state_from_monitor(fields)
    agreeing = []
    for at, earlier in list(candidates.items()):
        offsets = [_matches(run, fields, copies[at]) for run in runs]
        if earlier:
            offsets = [now & before for now, before in zip(offsets, earlier, strict=True)]
        candidates[at] = offsets
        layout = _nearest_layout(at, runs, offsets)
        if layout:
            values = layout.registers.unpack_from(copies[at], layout.registers_at - at)
            if vm.cpu.state_from_process((copies[at][0], *values)) == expected:
                agreeing.append(layout)
                continue
        del candidates[at]
    if not agreeing:
        raise UnavailableError(
            f"Nothing in QEMU's memory agrees with the monitor about vCPU {index}.", _CANNOT_FIND
        )
    return min(agreeing, key=lambda layout: layout.registers_at - layout.halted_at)


def _matches(run: Run, fields: Fields, data: bytes) -> set[int]:
    """Only low halves are compared, since a CPU in a narrow mode shows the monitor no more."""
    pattern, names = b"", iter(run.names)
    for code in run.layout:
        size = struct.calcsize(code)
        name = None if code.endswith("x") else next(names)
        known = struct.pack("<I", fields[name] & 0xFFFF_FFFF) if name and name in fields else b""
        pattern += re.escape(known) + b".{%d}" % (size - len(known))
    found = re.finditer(b"(?=%s)" % pattern, data, re.DOTALL)
    return {match.start() for match in found if match.start() % 4 == 0}


def _nearest_layout(
    halted_at: int, runs: tuple[Run, ...], offsets: list[set[int]]
) -> Layout | None:
    """Each run at its first place after the one before, as later vCPUs may follow in the heap."""
    if not offsets[0]:
        return None
    first = position = min(offsets[0])
    codes = "<"
    for run, places in zip(runs, offsets, strict=True):
        place = min((place for place in places if place >= position), default=None)
        if place is None:
            return None
        codes += f"{place - position}x{''.join(run.layout)}"
        position = first + struct.calcsize(codes)
    return Layout(halted_at, halted_at + first, struct.Struct(codes))


def _halted_flags(vm: Vm, process: ProcessMemory, memory: GuestMemory) -> list[list[int]]:
    """Where each vCPU's halted flag may be. What marks it never changes, so the guest runs on."""
    found: list[set[int]] = [set() for _ in vm.threads]
    # No cluster is -1, and the flags repeat that in their top byte.
    mark = re.compile(rb"(....)\xff{4}\x00..\xff[\x00\x01]\x00{3}", re.DOTALL)
    ram = [region.start + region.shift for region in memory.regions]
    for heap in process.heaps():
        if any(start in heap for start in ram):
            continue
        for start, data in _chunks(process, heap):
            for thread in set(vm.threads):
                for match in re.finditer(re.escape(struct.pack("<i", thread)), data):
                    for near in mark.finditer(data, match.end(), match.end() + _THREAD_TO_HALTED):
                        index = int.from_bytes(near[1], "little")
                        if vm.threads[index : index + 1] == [thread] and near.start() % 4 == 0:
                            found[index].add(start + near.end() - 4)
        if all(found):
            return [sorted(places) for places in found]
    raise UnavailableError("QEMU's vCPUs were not found in its memory.", _CANNOT_FIND)


def _chunks(process: ProcessMemory, heap: range) -> Iterator[tuple[int, bytes]]:
    for start in range(heap.start, heap.stop, _CHUNK):
        yield start, process.read(start, min(_CHUNK + _THREAD_TO_HALTED, heap.stop - start))
