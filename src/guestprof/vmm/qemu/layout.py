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
from guestprof.errors import UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process_memory import ProcessMemory
from guestprof.machine import CpuState, Read
from guestprof.vmm.qemu.vm import Vm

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
    # Zeros, in place of the last runs while they are all zeros and so cannot be found.
    missing: tuple[int, ...]

    def read(self, read: Read) -> tuple[int, ...] | None:
        halted, data = read(self.halted_at, 1), read(self.registers_at, self.registers.size)
        if not halted or len(data) < self.registers.size:
            return None
        return (halted[0], *self.registers.unpack(data), *self.missing)


class LayoutFinder:
    """All vCPUs have one layout, so each observation of any of them narrows it."""

    def __init__(self, vm: Vm, process: ProcessMemory, memory: GuestMemory) -> None:
        self._vm, self._process = vm, process
        self._flags = _halted_flags(vm, process, memory)
        # For each run, its possible distances from the flag. None until it has had a value.
        self._offsets: list[set[int] | None] = [None for _ in vm.cpu.process_runs]

    def find(self, checks: int = CHECKS) -> list[Layout]:
        """One for each vCPU, which has agreed with QEMU's own report at each of several stops."""
        for _ in range(checks):
            with self._vm.held():
                observed = self._vm.observe()
                copies = [
                    {at: self._process.read(at, _HALTED_TO_END) for at in places}
                    for places in self._flags
                ]
            for index, (fields, _) in enumerate(observed):
                self._narrow(index, fields, copies[index])
            layouts = [
                self._checked(index, state, copies[index])
                for index, (_, state) in enumerate(observed)
            ]
            time.sleep(0.001)
        return layouts

    def _narrow(self, index: int, fields: Fields, copies: dict[int, bytes]) -> None:
        runs = self._vm.cpu.process_runs
        sought = [_Sought(run, fields) for run in runs]
        firsts = {
            at: [next(each.places(data), -1) for each in sought] for at, data in copies.items()
        }
        fitting = [at for at, found in firsts.items() if -1 not in found]
        if not fitting:
            raise _disagreement(index)
        # A stale copy of the flag's surroundings is further from the registers than the real one.
        flag = min(fitting, key=lambda at: firsts[at][0])
        self._flags[index], data = [flag], copies[flag]
        for number, each in enumerate(sought):
            if (earlier := self._offsets[number]) is not None:
                self._offsets[number] = {at for at in earlier if each.pattern.match(data, at)}
            elif each.telling:
                self._offsets[number] = set(each.places(data))

    def _checked(self, index: int, expected: CpuState, copies: dict[int, bytes]) -> Layout:
        (flag,) = self._flags[index]
        if self._offsets[0] is None:  # A CPU at reset may have nothing but zeros to go by.
            count = sum(len(run.names) for run in self._vm.cpu.process_runs)
            return Layout(flag, flag, struct.Struct(""), (0,) * count)
        layout = _nearest_layout(flag, self._vm.cpu.process_runs, self._offsets)
        values = (
            layout.read(lambda at, size: copies[flag][at - flag : at - flag + size])
            if layout
            else None
        )
        if not layout or not values or self._vm.cpu.state_from_process(values) != expected:
            raise _disagreement(index)
        return layout


def _disagreement(index: int) -> UnavailableError:
    return UnavailableError(
        f"Nothing in QEMU's memory agrees with the monitor about vCPU {index}.", _CANNOT_FIND
    )


class _Sought:
    """A run's values. Only low halves count, since a CPU in a narrow mode shows no more."""

    def __init__(self, run: Run, fields: Fields) -> None:
        pattern, position, names = b"", 0, iter(run.names)
        # A value that is not zero, and its place in the run.
        self.telling: tuple[bytes, int] | None = None
        for code in run.layout:
            size = struct.calcsize(code)
            name = None if code.endswith("x") else next(names)
            value = fields.get(name or "")
            known = b"" if value is None else struct.pack("<I", value & 0xFFFF_FFFF)
            if any(known):
                self.telling = known, position
            pattern += re.escape(known) + b".{%d}" % (size - len(known))
            position += size
        self.pattern = re.compile(pattern, re.DOTALL)

    def places(self, data: bytes) -> Iterator[int]:
        """Most of QEMU's structure is zeros, so trying every place would stall the sampler."""
        known, position = self.telling or (b"", 0)
        found = position - 1
        while (found := data.find(known, found + 1)) >= 0:
            if (at := found - position) % 4 == 0 and self.pattern.match(data, at):
                yield at


def _nearest_layout(
    halted_at: int, runs: tuple[Run, ...], offsets: list[set[int] | None]
) -> Layout | None:
    """Each run at its first place after the one before, as later vCPUs may follow in the heap."""
    if not offsets[0]:
        return None
    first = position = min(offsets[0])
    codes, missing = "<", 0
    for run, places in zip(runs, offsets, strict=True):
        if places is None or missing:
            missing += len(run.names)
            continue
        place = min((place for place in places if place >= position), default=None)
        if place is None:
            return None
        codes += f"{place - position}x{''.join(run.layout)}"
        position = first + struct.calcsize(codes)
    return Layout(halted_at, halted_at + first, struct.Struct(codes), (0,) * missing)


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
