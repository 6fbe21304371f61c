"""Each span's calls. An exit carries its entry's time, so these need no other event."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from guestprof.guest_trace.events import EXIT, KIND, Events
from guestprof.profile.model import SpanStatistics

# Lengths are counted by their leading bits, so a percentile is within 0.1% and memory is bounded.
_BITS = 10


@dataclass
class _Calls:
    """The lengths of one site's calls, in ticks of the guest's clock."""

    total: int = 0
    longest: int = 0
    # By how far a length was shifted, and then what was left of it.
    counts: Counter[int] = field(default_factory=Counter)

    def quantile(self, share: float) -> int:
        """Return the length that this share of the calls does not exceed."""
        left = math.ceil(share * self.counts.total())
        for code in sorted(self.counts):
            if (left := left - self.counts[code]) <= 0:
                break
        shift, leading = divmod(code, 1 << _BITS)
        return min((leading << shift) + (1 << shift >> 1), self.longest)


class Durations:
    """The number and lengths of each site's calls, in bounded memory."""

    def __init__(self) -> None:
        self._sites: defaultdict[int, _Calls] = defaultdict(_Calls)
        # Calls that ended before they began, which are left out.
        self.backwards = 0

    def add(self, events: Events) -> None:
        """Count the call that each exit among these events ends."""
        is_exit = events["site"] & KIND == EXIT
        sites = events["site"][is_exit].astype(np.int64) - EXIT
        lengths = (events["time"] - events["began"])[is_exit].view(np.int64)
        self.backwards += int((lengths < 0).sum())
        sites, lengths = sites[lengths >= 0], lengths[lengths >= 0]
        shifts = np.maximum(np.frexp(lengths)[1] - _BITS, 0)
        keys = sites << 16 | shifts << _BITS | lengths >> shifts
        order = np.argsort(keys)
        keys, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        totals, longest = (each.reduceat(lengths[order], starts) for each in (np.add, np.maximum))
        columns = (each.tolist() for each in (keys, counts, totals, longest))
        for key, count, total, most in zip(*columns, strict=True):
            calls = self._sites[key >> 16]
            calls.counts[key & 0xFFFF] += count
            calls.total += total
            calls.longest = max(calls.longest, most)

    @property
    def sites(self) -> set[int]:
        return set(self._sites)

    def statistics(self, name_of: Callable[[int], str], tick_ns: float) -> list[SpanStatistics]:
        """Return each span's figures, the greatest total first.

        Sites of one name, such as the copies of an inline function, are one span.
        """
        named: defaultdict[str, _Calls] = defaultdict(_Calls)
        for site, calls in self._sites.items():
            merged = named[name_of(site)]
            merged.counts += calls.counts
            merged.total += calls.total
            merged.longest = max(merged.longest, calls.longest)
        result = []
        for name, calls in sorted(named.items(), key=lambda each: -each[1].total):
            ticks = calls.total, calls.quantile(0.5), calls.quantile(0.99), calls.longest
            times = (round(each * tick_ns) for each in ticks)
            result.append(SpanStatistics(name, calls.counts.total(), *times))
        return result
