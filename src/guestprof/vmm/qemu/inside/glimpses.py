"""Correcting the glimpses that our own sampling has moved to the end of a block."""

from guestprof.vmm.qemu.inside.modes import Modes
from guestprof.vmm.qemu.inside.records import Glimpse, Visit


class GlimpseCorrector:
    """Keeps the time of a block from going to the one that follows it, which may be its caller's.

    That happens when the library's thread is held up within a tick, or the vCPU before its visit.
    Both are rare on a quiet host.
    """

    def __init__(self, modes: Modes) -> None:
        self._modes = modes
        self._latest: dict[int, Glimpse] = {}

    def corrected(self, glimpse: Glimpse, visit: Visit) -> Glimpse:
        """Return what stands for a glimpse. Each vCPU's must be given in order."""
        modes, latest = self._modes, self._latest.get(glimpse.vcpu)
        is_halted = visit.values[modes.halted] == modes.halted_value
        is_repeat = latest is not None and latest.visit == glimpse.visit
        if glimpse.has_only_pc:
            # The library's thread was held up, and read the other registers after the visit.
            assert glimpse.values
            values = list(visit.values)
            values[modes.pc] = glimpse.values[modes.pc]
            glimpse = glimpse._replace(values=None if is_halted else tuple(values))
        elif is_repeat and not is_halted and glimpse.values in (None, visit.values):
            # The vCPU has ended its block, and is waiting for a lock or a core before its visit. It
            # would not be there but for the earlier tick, so the time goes where that found it.
            assert latest
            return latest._replace(time_ns=glimpse.time_ns)
        self._latest[glimpse.vcpu] = glimpse
        return glimpse
