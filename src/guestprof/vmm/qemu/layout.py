"""Finding each vCPU's registers in QEMU's heap, with no symbols or debug data for QEMU.

QEMU has one object for each vCPU, which begins with a CPUState and goes on to a CPUArchState. The
offsets in them differ from build to build, so they are found in two steps:

1. `cpu_objects.py` finds where each vCPU's halted flag may be, which is in its CPUState.
2. The vCPUs are held a few times, and the memory after that flag is searched for the values
   that QEMU reports. Each of `QemuCpu.structures` says which of them lie side by side in some
   releases. All are tried, and one that disagrees is dropped.
"""

import logging
import re
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple

from guestprof.errors import GuestMovedError, UnavailableError
from guestprof.guest.memory import GuestMemory
from guestprof.host.process_memory import ProcessMemory
from guestprof.machine import CpuState, Read
from guestprof.vmm.qemu.cpu_objects import CANNOT_FIND, check_pc_is_stored, find_halted_flags
from guestprof.vmm.qemu.cpus.descriptor import FieldGroup, QemuCpu, Registers, value_count
from guestprof.vmm.qemu.vm import Vm

_log = logging.getLogger(__name__)

# At how many stops a layout has to agree with QEMU.
_CHECKS = 4
# How often one stop is tried, if someone else resumes the guest in the middle of it.
_MOST_TRIES = 8

# How far to search from the halted flag for the registers, in bytes.
_HALTED_TO_END = 128 * 1024

# Keeps the vCPUs still for a block, and gives their registers. See `QemuGuest.registers_held`.
Hold = Callable[[], AbstractContextManager[list[tuple[Registers, CpuState]]]]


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

    def places(self) -> list[tuple[int, int]]:
        """Return the distance from the halted flag and the size of each value that was found."""
        found, at = [(0, 1)], self.registers_at - self.halted_at
        for code in re.findall(r"\d*[a-zA-Z]", self.registers.format):
            size = struct.calcsize(f"<{code}")
            if not code.endswith("x"):
                found.append((at, size))
            at += size
        return found


class LayoutFinder:
    """Finds the layouts, and finds more of them when asked again later in the guest's life.

    It is for the vCPUs that `vm` lists when it is made. Making one does not stop the guest, and
    raises UnavailableError if this QEMU's memory is of no use for sampling. That includes a PC that
    is not kept up to date there, unless `needs_pc` is false.
    """

    def __init__(
        self, vm: Vm, process: ProcessMemory, memory: GuestMemory, *, needs_pc: bool = True
    ) -> None:
        self._vm, self._process = vm, process
        # For each vCPU, the addresses that its halted flag may have.
        self._flags = find_halted_flags(vm, process, memory)
        self.pc_is_current = True
        try:
            check_pc_is_stored(vm, process, self._flags[0])
        except UnavailableError:
            if needs_pc:
                raise
            self.pc_is_current = False
        # The forms that have not disagreed, beginning with the likeliest for this release.
        structures = sorted(
            vm.cpu.structures, key=lambda each: (each.since <= vm.version, each.since), reverse=True
        )
        self._searches = [_Search(vm.cpu, each.groups, self._flags) for each in structures]

    def find(self, hold: Hold | None = None) -> list[Layout]:
        """Return a layout for each vCPU, which has agreed with QEMU's report in several holds.

        Without `hold`, each is a stop of the guest. Raises UnavailableError if there is none.
        """
        for _ in range(_CHECKS):
            reported, copies = self._look(hold or self._vm.registers_held)
            agreeing: dict[_Search, list[Layout]] = {}
            failures = []
            for search in self._searches:
                try:
                    agreeing[search] = search.layouts(reported, copies)
                except UnavailableError as error:
                    failures.append(error)
            if not agreeing:
                raise failures[0]
            self._searches = list(agreeing)
            self._flags = [
                sorted({at for search in agreeing for at in search.flags[vcpu]})
                for vcpu in range(len(self._flags))
            ]
            time.sleep(0.001)
        self._searches[0].log_offsets()
        return agreeing[self._searches[0]]

    def _look(self, hold: Hold) -> tuple[list[tuple[Registers, CpuState]], list[dict[int, bytes]]]:
        """Return QEMU's report, and for each vCPU the memory after each possible flag just then."""
        for _ in range(_MOST_TRIES):
            with suppress(GuestMovedError), hold() as reported:
                return reported, [
                    {at: self._process.read(at, _HALTED_TO_END) for at in places}
                    for places in self._flags
                ]
        raise UnavailableError(
            "Something else keeps resuming the guest, such as a second recorder or a debugger.",
            "End that first.",
        )


class _Search:
    """The search for one form of QEMU's structure.

    All vCPUs have the same offsets, so each look at any of them narrows down what those can be.
    """

    def __init__(
        self, cpu: QemuCpu, groups: tuple[FieldGroup, ...], flags: list[list[int]]
    ) -> None:
        self._cpu, self._groups = cpu, groups
        # For each vCPU, the addresses that its halted flag may have.
        self.flags = list(flags)
        # For each group, the distances from the flag that it may have. None until it is not zeros.
        self._offsets: list[set[int] | None] = [None for _ in groups]
        self._last_logged = ""

    def layouts(
        self, reported: list[tuple[Registers, CpuState]], copies: list[dict[int, bytes]]
    ) -> list[Layout]:
        """Return the layouts that agree with one more look. Raises UnavailableError if none do."""
        patterns = [[_GroupPattern(group, each) for group in self._groups] for each, _ in reported]
        # The vCPUs that have run go first, since their offsets help to tell the others' flags.
        for vcpu in sorted(range(len(reported)), key=lambda n: not patterns[n][0].anchor):
            self._narrow(vcpu, patterns[vcpu], {at: copies[vcpu][at] for at in self.flags[vcpu]})
        return [
            self._checked_layout(vcpu, registers, state, copies[vcpu])
            for vcpu, (registers, state) in enumerate(reported)
        ]

    def _narrow(self, vcpu: int, patterns: "list[_GroupPattern]", copies: dict[int, bytes]) -> None:
        """Keep only the flag and the offsets at which this vCPU has the reported values."""
        groups = list(zip(patterns, self._offsets, strict=True))
        firsts = {
            at: [next(each.places(data, among), None) for each, among in groups]
            for at, data in copies.items()
        }
        fitting = [at for at, found in firsts.items() if None not in found]
        if not fitting:
            for at, found in firsts.items():
                absent = self._groups[found.index(None)]
                _log.debug("The values of %s do not follow the flag at %#x.", _title(absent), at)
            raise _disagreement(vcpu)
        if len(fitting) > 1 and not (patterns[0].anchor or self._offsets[0]):
            # Zeros follow any flag, so the choice has to wait until the vCPU has run.
            self.flags[vcpu] = fitting
            return
        # A stale copy of the flag's surroundings is further from the registers than the real one.
        flag = min(fitting, key=lambda at: firsts[at][0] or 0)
        self.flags[vcpu], data = [flag], copies[flag]
        for number, (each, earlier) in enumerate(groups):
            if earlier is not None or each.anchor:
                self._offsets[number] = set(each.places(data, earlier))

    def _checked_layout(
        self, vcpu: int, registers: Registers, expected: CpuState, copies: dict[int, bytes]
    ) -> Layout:
        """Return a vCPU's layout as far as it is known, if it gives the state that QEMU reports."""
        flag = self.flags[vcpu][0]
        if self._offsets[0] is None:  # A CPU at reset may have nothing but zeros to go by.
            return Layout(flag, flag, struct.Struct(""), (0,) * sum(map(value_count, self._groups)))

        def read_copy(address: int, size: int) -> bytes:
            return copies[flag][address - flag : address - flag + size]

        layout = _nearest_layout(flag, self._groups, self._offsets)
        values = layout.read(read_copy) if layout else None
        state = self._cpu.state_from_process(values) if values else None
        # The process has more of the system registers than a report does.
        if not (layout and state) or state._replace(system=expected.system) != expected:
            self.log_offsets()
            _log.debug("For vCPU %d that gives %s, but QEMU reports %s.", vcpu, state, expected)
            raise _disagreement(vcpu)
        data = read_copy(layout.registers_at, _HALTED_TO_END)
        if (at := self._cpu.find_unreported(data, registers)) is not None:
            codes = f"{layout.registers.format}{at - layout.registers.size}x"
            codes += "".join(field.code for field in self._cpu.unreported)
            layout = layout._replace(registers=struct.Struct(codes))
        return layout

    def log_offsets(self) -> None:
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
        f"Nothing in QEMU's memory agrees with the monitor about vCPU {vcpu}.", CANNOT_FIND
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
            known = b"" if value is None else struct.pack("<I", value & 0xFFFF_FFFF)[:size]
            if any(known):
                self.anchor = known, position
            pattern += re.escape(known) + b".{%d}" % (size - len(known))
            position += size
        self.pattern = re.compile(pattern, re.DOTALL)

    def places(self, data: bytes, among: set[int] | None) -> Iterator[int]:
        """Yield each aligned offset in `data` at which the group may begin, the lowest first.

        Only those in `among` are tried, or without it those that have the anchor. Most of QEMU's
        structure is zeros, which match the start of many a group, so trying every offset would
        stall the sampler.
        """
        if among is not None:
            yield from (at for at in sorted(among) if self.pattern.match(data, at))
            return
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
