"""Which of a file's addresses its own code calls directly."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from guestprof.arch import call_targets
from guestprof.binary.container import Piece


class CalledAddresses:
    """The targets of all direct calls in a linked file's code."""

    def __init__(self, machine: str, bits: int, code: Sequence[Piece]) -> None:
        self._mask = (1 << bits) - 1
        scans: dict[str, Callable[[bytes], Iterator[call_targets.Numbers]]] = {
            "EM_AARCH64": call_targets.aarch64,
            "EM_ARM": call_targets.arm,
            "EM_RISCV": lambda data: call_targets.riscv(data, bits),
        }
        scan = scans.get(machine, call_targets.x86)
        found = [
            distances.astype(np.uint64) + np.uint64(start) & np.uint64(self._mask)
            for start, data in code
            for distances in scan(data)
        ]
        self._targets = np.unique(np.concatenate([np.zeros(0, np.uint64), *found]))

    def __contains__(self, address: int) -> bool:
        wanted = np.uint64(address & self._mask)
        index = int(np.searchsorted(self._targets, wanted))
        return index < len(self._targets) and bool(self._targets[index] == wanted)
