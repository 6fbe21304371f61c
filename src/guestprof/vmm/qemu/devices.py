"""Naming the device at a port or a physical address, from QEMU's `info mtree`."""

import re
from bisect import bisect_right
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

# A line of `info mtree -f` for a range that a device serves, with its first and last address and
# its region's name. An offset within the region, and the accelerator's name, may follow the name.
# Source (7.2, 10.0, 11.1): mtree_print_flatview in system/memory.c (7.2: softmmu/memory.c).
_RANGE = re.compile(
    r"^\s+([0-9a-f]+)-([0-9a-f]+) \(prio -?\d+, (?:i/o|romd)\): (.*?)(?: @[0-9a-f]+)?(?: KVM)?\s*$",
    re.MULTILINE,
)
# The root region of the ports answers for those that no device has.
# Source (7.2, 10.0, 11.1): memory_map_init in system/physmem.c (7.2: softmmu/physmem.c).
UNASSIGNED_PORTS = "io"
# A guest can move its devices, so the map is read again at this age, or sooner after a miss.
_OLDEST_S, _OLDEST_WITHOUT_ANSWER_S = 2.0, 0.25


class _Range(NamedTuple):
    first: int
    last: int
    name: str


def _ranges(text: str, space: str) -> list[_Range]:
    view = next((view for view in text.split("FlatView #") if f'AS "{space}"' in view), "")
    return sorted(
        _Range(int(first, 16), int(last, 16), name)
        for first, last, name in _RANGE.findall(view)
        if name != UNASSIGNED_PORTS
    )


class DeviceMap:
    """Where a guest's devices are. `hmp` runs a command of QEMU's human monitor.

    The monitor needs QEMU's big lock, so ask nothing while a vCPU's thread is held.
    """

    def __init__(self, hmp: Callable[[str], str]) -> None:
        self._hmp = hmp
        self._spaces: dict[str, list[_Range]] = {}
        self._read_at = float("-inf")

    def at_port(self, port: int) -> str | None:
        """Return the name of the device at an x86 I/O port, or None if there is none."""
        return self._name("I/O", port)

    def at_address(self, address: int) -> str | None:
        """Return the name of the device at a physical address, or None if there is none."""
        return self._name("memory", address)

    def _name(self, space: str, address: int) -> str | None:
        name = self._find(space, address)
        if monotonic() - self._read_at > (_OLDEST_S if name else _OLDEST_WITHOUT_ANSWER_S):
            text = self._hmp("info mtree -f")
            self._spaces = {each: _ranges(text, each) for each in ("I/O", "memory")}
            self._read_at = monotonic()
            name = self._find(space, address)
        return name

    def _find(self, space: str, address: int) -> str | None:
        ranges = self._spaces.get(space, [])
        index = bisect_right(ranges, address, key=lambda each: each.first) - 1
        return ranges[index].name if index >= 0 and address <= ranges[index].last else None
