"""Telling which device a thread of QEMU is serving, by the MemoryRegion in its registers.

A register that calls preserve is restored at each return. A region that one points to was thus put
there during the very access that is under way.
"""

import struct
from typing import NamedTuple

from guestprof.host.loaded_files import LoadedFile
from guestprof.machine import Read
from guestprof.vmm.qemu.activity.host_stack import WORD, HostFrame
from guestprof.vmm.qemu.devices import UNASSIGNED_PORTS

# An AddressSpace starts with an rcu_head of two words, `name` and `root`, and a MemoryRegion with
# its class. Source (7.2, 10.0): include/exec/memory.h; (11.1): include/system/memory.h.
_ROOT_OF_SPACE = 3 * WORD
# The two address spaces that every machine has, with the names of their root regions.
# Source (7.2, 10.0, 11.1): memory_map_init in system/physmem.c (7.2: softmmu/physmem.c).
_ROOTS = {"address_space_memory": "system", "address_space_io": UNASSIGNED_PORTS}
# The `ops` of RAM and of containers. Source (7.2, 10.0, 11.1): memory_region_initfn in memory.c.
_NO_DEVICE_OPS = "unassigned_mem_ops"
# An ObjectClass starts with its TypeImpl, which has `name`, `class_size` and `instance_size`.
# Source (7.2, 10.0, 11.1): include/qom/object.h and qom/object.c.
_SIZE_OF_TYPE = 2 * WORD
_LARGEST_REGION = 1024
# The size of the root region of the ports, by which the field `size` is found.
_PORTS = 1 << 16
# A page that a device fills only in part is served by a subpage_t. That is an unnamed region whose
# `opaque` is itself, then `fv` and `base`, and then for each byte of the page a section's number in
# 16 bits, where 0 is none. Source (7.2, 10.0, 11.1): system/physmem.c (7.2: softmmu/physmem.c).
_SUBPAGE_HEADER, _LARGEST_PAGE = 2 * WORD, 1 << 16
_MOST_SUBPAGES = 256
_LONGEST_NAME = 80
_POINTERS = range(1 << 16, 1 << 48, WORD)


class _Layout(NamedTuple):
    """How to know and read a MemoryRegion in one QEMU. The offsets count words."""

    class_address: int
    words: struct.Struct
    name_offset: int
    ops_offset: int
    size_offset: int
    no_device_ops: int


class _Region(NamedTuple):
    """A region that is served by a device."""

    # Empty if it has none.
    name: str
    # All that follows the region if it is a subpage, which tells that from any other. Else empty.
    subpage: bytes


class DeviceFinder:
    """Names the device of a stack. Where QEMU's regions are not as expected, it finds none."""

    def __init__(self, program: LoadedFile, read: Read) -> None:
        self._read = read
        self._layout = self._find_layout(program)
        # For each subpage that has been seen to lead to a device, its name, or "" if it has others.
        self._subpages: dict[bytes, str] = {}

    def device_in(self, frames: list[HostFrame]) -> str | None:
        """Return the name of the device, "" if it has no certain name, or None if there is none.

        The outermost counts, since a device may go on to use others, as to raise an interrupt.
        """
        unnamed: list[_Region] = []
        seen: set[int] = set()
        for frame in reversed(frames):
            fresh = set(frame.preserved) - seen
            seen |= fresh
            regions = list(filter(None, map(self._region_at, fresh)))
            names = {each.name for each in regions if each.name}
            unnamed += (each for each in regions if not each.name)
            if len(names) > 1:
                return ""
            if names:
                name = names.pop()
                if len(unnamed) == 1 and unnamed[0].subpage:
                    self._note_subpage(unnamed[0].subpage, name)
                return name
        return self._subpages.get(unnamed[0].subpage, "") if unnamed else None

    def _note_subpage(self, subpage: bytes, name: str) -> None:
        """Remember where a subpage has led, for the moments before it has passed an access on."""
        if subpage not in self._subpages:
            if len(self._subpages) >= _MOST_SUBPAGES:
                self._subpages.clear()
            sections = set(memoryview(subpage)[_SUBPAGE_HEADER:].cast("H")) - {0}
            self._subpages[subpage] = name if len(sections) == 1 else ""

    def _region_at(self, address: int) -> _Region | None:
        """Return the region of a device that is at an address, if one is."""
        layout = self._layout
        if not layout or self._word(address) != layout.class_address:
            return None
        words = self._words(address, layout.words)
        if not words or words[layout.ops_offset] == layout.no_device_ops:
            return None
        name, size = self._text(words[layout.name_offset]), words[layout.size_offset]
        if not name and address in words and size <= _LARGEST_PAGE:
            length = _SUBPAGE_HEADER + 2 * size
            subpage = self._read(address + layout.words.size, length)
            return _Region("", subpage if len(subpage) == length else b"")
        return _Region("" if name == UNASSIGNED_PORTS else name, b"")

    def _find_layout(self, program: LoadedFile) -> _Layout | None:
        """Work out the offsets from the two regions whose names and `ops` are known."""
        ops, spaces = program.symbol(_NO_DEVICE_OPS), [program.symbol(name) for name in _ROOTS]
        roots = [self._word(each.address + _ROOT_OF_SPACE) for each in spaces if each]
        if not ops or len(roots) < len(_ROOTS):
            return None
        class_address = self._word(roots[0])
        size = self._word(self._word(class_address) + _SIZE_OF_TYPE)
        if not 0 < size <= _LARGEST_REGION:
            return None
        words = struct.Struct(f"<{size // WORD}Q")
        memory, ports = (self._words(root, words) for root in roots)
        pairs = enumerate(zip(memory, ports, strict=False))
        names = [at for at, pair in pairs if [*map(self._text, pair)] == [*_ROOTS.values()]]
        if len(names) != 1 or memory.count(ops.address) != 1 or _PORTS not in ports:
            return None
        return _Layout(
            class_address=class_address,
            words=words,
            name_offset=names[0],
            ops_offset=memory.index(ops.address),
            size_offset=ports.index(_PORTS),
            no_device_ops=ops.address,
        )

    def _word(self, address: int) -> int:
        return int.from_bytes(self._read(address, WORD), "little") if address in _POINTERS else 0

    def _words(self, address: int, words: struct.Struct) -> tuple[int, ...]:
        data = self._read(address, words.size) if address in _POINTERS else b""
        return words.unpack(data) if len(data) == words.size else ()

    def _text(self, address: int) -> str:
        """Return the C string at an address, or "" unless it could be a name."""
        if not _POINTERS.start <= address < _POINTERS.stop:
            return ""
        text = self._read(address, _LONGEST_NAME).partition(b"\0")[0].decode("latin-1")
        return text if text.isascii() and text.isprintable() else ""
