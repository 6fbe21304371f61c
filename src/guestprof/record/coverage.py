"""Whether every vCPU of a guest has been sampled."""

from collections import Counter

from guestprof.capture.source import Batch
from guestprof.notices import Notice, note

# While a recording runs, a vCPU has this many ticks to give its first sample in.
_GRACE_TICKS = 20
# Failed samples are told of if they have cost one vCPU this share of another's, and this many.
_NOTABLE_SHARE, _NOTABLE_COUNT = 0.1, 50


class VcpuCoverage:
    """Compares the vCPUs that a guest has had with those that samples have come from."""

    def __init__(self) -> None:
        # The tick at which each vCPU was first heard of.
        self._known_since: dict[int, int] = {}
        # How many samples each vCPU has given.
        self._sampled = Counter[int]()
        self._ticks = self._failed = 0

    @property
    def count(self) -> int:
        """How many vCPUs the guest has had."""
        return len(self._known_since)

    def add(self, batch: Batch, vcpus_at_first: int) -> None:
        """Take note of a batch. `vcpus_at_first` serves for a source that lists no vCPUs."""
        self._ticks, self._failed = batch.totals.ticks, batch.totals.failed
        for vcpu in batch.totals.vcpus or range(vcpus_at_first):
            self._known_since.setdefault(vcpu, self._ticks)
        self._sampled.update(each.cpu for each in batch.snapshots)

    def notices(self, *, is_final: bool) -> list[Notice]:
        """Return a warning if some vCPU has no sample, or at the end a note if one has too few."""
        missing = sorted(
            vcpu
            for vcpu, since in self._known_since.items()
            if vcpu not in self._sampled and (is_final or self._ticks - since >= _GRACE_TICKS)
        )
        if not missing:
            return self._unevenness() if is_final else []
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

    def _unevenness(self) -> list[Notice]:
        """Return a note if samples have failed far more often on one vCPU than on another."""
        ranked = self._sampled.most_common()
        if len(ranked) < 2:
            return []
        (_, most), (vcpu, fewest) = ranked[0], ranked[-1]
        if min(most - fewest, self._failed) < max(_NOTABLE_SHARE * most, _NOTABLE_COUNT):
            return []
        text = (
            f"Samples have failed: vCPU {vcpu} has {fewest:,} where another has {most:,}, so its "
            "work has too small a share of the whole."
        )
        return [note("vcpus-sampled-unevenly", text, "Read each vCPU by itself, with --cpu.")]
