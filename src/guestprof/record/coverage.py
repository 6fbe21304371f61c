"""Whether every vCPU of a guest has been sampled."""

from guestprof.capture.source import Batch
from guestprof.notices import Notice

# While a recording runs, a vCPU has this many ticks to give its first sample in.
_GRACE_TICKS = 20


class VcpuCoverage:
    """Compares the vCPUs that a guest has had with those that samples have come from."""

    def __init__(self) -> None:
        # The tick at which each vCPU was first heard of.
        self._known_since: dict[int, int] = {}
        self._sampled: set[int] = set()
        self._ticks = 0

    @property
    def count(self) -> int:
        """How many vCPUs the guest has had."""
        return len(self._known_since)

    def add(self, batch: Batch, vcpus_at_first: int) -> None:
        """Take note of a batch. `vcpus_at_first` serves for a source that lists no vCPUs."""
        self._ticks = batch.totals.ticks
        for vcpu in batch.totals.vcpus or range(vcpus_at_first):
            self._known_since.setdefault(vcpu, self._ticks)
        self._sampled.update(each.cpu for each in batch.snapshots)

    def notices(self, *, is_final: bool) -> list[Notice]:
        """Return a warning if some vCPU has no sample, or else nothing."""
        missing = sorted(
            vcpu
            for vcpu, since in self._known_since.items()
            if vcpu not in self._sampled and (is_final or self._ticks - since >= _GRACE_TICKS)
        )
        if not missing:
            return []
        numbers = ", ".join(map(str, missing))
        if len(missing) == 1:
            text = f"vCPU {numbers} was never sampled, so whatever it did is missing."
        else:
            text = f"vCPUs {numbers} were never sampled, so whatever they did is missing."
        remedy = (
            "Only CPUs of the first one's architecture can be sampled. If there is no other kind, "
            "record for longer."
        )
        return [Notice("vcpu-never-sampled", text, remedy)]
