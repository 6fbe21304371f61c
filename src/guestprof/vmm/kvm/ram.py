"""Finding a guest's RAM in a VMM that we cannot ask.

KVM does not say where RAM lies, so the VMM's mappings are tried in turn. RAM has two parts, below
and above 4 GB, since a PC's devices lie just under that. A place is accepted for a part only if a
vCPU's own structures were read from it and make sense, and no other place does as well:

- The page tables lead to the PC, and the CPU has marked each entry on the way as accessed.
- The GDT has the code segment and the task segment that the registers show.

A part that has not passed is never read for a sample.
"""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from guestprof.arch.x86.cpu import CR0_PROTECTED
from guestprof.errors import GuestGoneError
from guestprof.guest.memory import GuestMemory, Region
from guestprof.machine import CpuState, Read
from guestprof.vmm.kvm.registers import CPU, SystemRegisters, cpu_state, system_registers
from guestprof.vmm.kvm.run_page import Exit

_log = logging.getLogger(__name__)

_MB, _GB = 1 << 20, 1 << 30
# The physical address at which each part begins.
_LOW, _HIGH = 0, 4 * _GB
# The sizes that VMMs give the low part, where one mapping holds both.
# Source: pc_q35_init and pc_init1 in QEMU 7.2's hw/i386; MMIO32_MEM_START in Firecracker 1.17's
# src/vmm/src/arch/x86_64/mod.rs; KVM_32BIT_GAP_START in kvmtool's x86/include/kvm/kvm-arch.h.
_LOW_SIZES = (2 * _GB, 3 * _GB, 3 * _GB + 256 * _MB, 4 * _GB)
# Reading a mapping of anything else under these could touch a device of the host's.
_DEVICE = re.compile(r"/sys/|/proc/|anon_inode:|/dmabuf|/dev/(?!zero|shm/|hugepages)")
_MOST_INNER_STARTS = 8192
_ACCESSED = 0x20
# In a segment's descriptor: present, not a system's and executable; 64-bit code; 32-bit code.
_CODE, _IS_64_BIT, _IS_32_BIT = 0x98 << 40, 1 << 53, 1 << 54
# And present, with the type of a task segment, busy or not.
_TASK_MASK, _TASK = 0x9D << 40, 0x89 << 40


class Mapping(NamedTuple):
    """A range of the VMM's addresses that could hold RAM."""

    start: int
    end: int
    # The file behind a shared mapping, and where in it the mapping begins.
    shared_file: str = ""
    offset: int = 0


def writable_mappings(pid: int) -> list[Mapping]:
    """Return a process's mappings that are large enough for RAM and are of no device."""
    try:
        lines = Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines()
    except OSError:
        raise GuestGoneError from None
    found = []
    for line in lines:
        span, access, offset, device, inode, *name = line.split(maxsplit=5)
        start, end = (int(part, 16) for part in span.split("-"))
        if access.startswith("rw") and end - start >= _MB and not _DEVICE.match("".join(name)):
            shared_file = f"{device} {inode}" if access.endswith("s") else ""
            found.append(Mapping(start, end, shared_file, int(offset, 16)))
    return found


class _Place(NamedTuple):
    """Where one part might lie: from `start` to the end of a mapping."""

    start: int
    mapping: Mapping

    @property
    def identity(self) -> tuple[str, int]:
        """This is the same for two mappings of the same memory."""
        mapping = self.mapping
        if mapping.shared_file:
            return mapping.shared_file, mapping.offset + self.start - mapping.start
        return "", self.start

    def region(self, part: int) -> Region:
        end = part + self.mapping.end - self.start
        return Region(part, min(end, _HIGH) if part == _LOW else end, self.start - part)


_Placing = dict[int, _Place]


class _UnplacedError(Exception):
    """A check needs a part that has no place yet."""

    def __init__(self, part: int) -> None:
        self.part = part


class _Check:
    """Whether one vCPU's structures make sense if RAM lies where a placing says."""

    def __init__(self, source: Read, placing: _Placing, state: CpuState) -> None:
        self._source, self._placing, self._state = source, placing, state

    def _read(self, address: int, size: int) -> bytes:
        part = _HIGH if address >= _HIGH else _LOW
        if part not in self._placing:
            raise _UnplacedError(part)
        region = self._placing[part].region(part)
        return self._source(address + region.shift, size) if address + size <= region.end else b""

    def _read_entry(self, address: int, size: int) -> bytes:
        entry = self._read(address, size)
        assert self._state.paging
        # The four entries at the root of PAE's tables have no such bit.
        is_exempt = self._state.paging.scheme == 3 and address & -32 == self._state.paging.root
        return entry if is_exempt or (entry and entry[0] & _ACCESSED) else b""

    def _physical(self, address: int) -> int | None:
        if not self._state.paging:
            return address
        pieces = CPU.translate(self._read_entry, self._state.paging, address, 1)
        return pieces[0][0] if pieces else None

    def _descriptor(self, system: SystemRegisters, selector: int) -> int:
        """Return a descriptor in the GDT, or zero if it cannot be read."""
        if selector & 4 or not 8 <= selector | 7 <= system.gdt_limit:
            return 0
        address = self._physical(system.gdt_base + (selector & -8))
        return 0 if address is None else int.from_bytes(self._read(address, 8), "little")

    def maps_pc(self) -> bool:
        # A vCPU may have just jumped to a page, or be past the `hlt` that ends one.
        pc = self._state.pc
        return any(self._physical(address) is not None for address in (pc, pc - 1))

    def has_segments(self, system: SystemRegisters) -> bool:
        code = self._descriptor(system, system.cs_selector)
        mode = _IS_64_BIT * system.cs_is_64_bit | _IS_32_BIT * system.cs_is_32_bit
        if code & (_CODE | _IS_64_BIT | _IS_32_BIT) != _CODE | mode:
            return False
        if system.cs_is_64_bit:
            is_flat = code & 0xFF00_00FF_FFFF_0000 == 0
        else:
            is_flat = code & 0xFF0F_00FF_FFFF_FFFF == 0x000F_0000_0000_FFFF
        if is_flat:
            return True
        task = self._descriptor(system, system.tr_selector)
        base = task >> 16 & 0xFF_FFFF | task >> 56 << 24
        return task & _TASK_MASK == _TASK and base == system.tr_base & 0xFFFF_FFFF


class RamFinder:
    """Keeps `memory` to the parts of RAM that have been verified, which at first are none."""

    def __init__(self, pid: int, source: Read) -> None:
        self._pid, self._source = pid, source
        self._placing: _Placing = {}
        self.memory = GuestMemory(CPU, [], source, is_slow=False)

    @property
    def has_found_any(self) -> bool:
        return bool(self._placing)

    def learn_from(self, last: Exit) -> None:
        """Look for the parts that are still missing, by a vCPU's recent registers."""
        state, system = cpu_state(last.regs, last.sregs), system_registers(last.sregs)
        if len(self._placing) == 2 or not system.cr0 & CR0_PROTECTED:
            return
        mappings = writable_mappings(self._pid)
        edges = {part: list(_at_edges(mappings, part)) for part in (_LOW, _HIGH)}
        found = list(self._placings(self._placing, edges, state, system))
        if not found:
            inner = {part: places + list(_within(mappings)) for part, places in edges.items()}
            inner[_HIGH] = edges[_HIGH]
            found = list(self._placings(self._placing, inner, state, system))
        if not found and state.paging:
            # A VMM can start a guest with segments that are in no GDT.
            found = list(self._placings(self._placing, edges, state, None))
        identities = {frozenset((p, at.identity) for p, at in each.items()) for each in found}
        if len(identities) != 1:
            _log.debug("%d places in the VMM fit the vCPU's tables and segments.", len(identities))
        elif found[0] != self._placing:
            self._placing = found[0]
            regions = [place.region(part) for part, place in sorted(self._placing.items())]
            self.memory = GuestMemory(CPU, regions, self._source, is_slow=False)
            for start, end, shift in regions:
                _log.debug("RAM from %#x to %#x is at %#x in the VMM.", start, end, start + shift)

    def _placings(
        self,
        placing: _Placing,
        places: dict[int, list[_Place]],
        state: CpuState,
        system: SystemRegisters | None,
    ) -> Iterator[_Placing]:
        """Yield each extension of a placing that passes. A part is added only if it is read."""
        check = _Check(self._source, placing, state)
        try:
            if check.maps_pc() and (system is None or check.has_segments(system)):
                yield placing
        except _UnplacedError as error:
            taken = {each.identity for each in placing.values()}
            for place in places[error.part]:
                if place.identity not in taken:
                    yield from self._placings(placing | {error.part: place}, places, state, system)


def _at_edges(mappings: list[Mapping], part: int) -> Iterator[_Place]:
    """Yield the places that a part has if RAM is all that its mapping holds."""
    for mapping in mappings:
        yield _Place(mapping.start, mapping)
        for size in _LOW_SIZES:
            if size < mapping.end - mapping.start:
                yield _Place(mapping.start + size if part == _HIGH else mapping.end - size, mapping)


def _within(mappings: list[Mapping]) -> Iterator[_Place]:
    """Yield the places for RAM that is aligned within its mapping, or that Linux merged with more.

    Linux merges only private mappings, in which reading a page that was never used costs nothing.
    """
    for mapping in mappings:
        if not mapping.shared_file:
            aligned = range(mapping.start + -mapping.start % (2 * _MB), mapping.end, 2 * _MB)
            from_end = range(mapping.start + (mapping.end - mapping.start) % _MB, mapping.end, _MB)
            for start in {*aligned[:_MOST_INNER_STARTS], *from_end[:_MOST_INNER_STARTS]}:
                yield _Place(start, mapping)
