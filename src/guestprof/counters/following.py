"""Following counters while something else goes on."""

from collections.abc import Callable

from guestprof.counters.changes import WIDEST_TO_WRAP, Tracks
from guestprof.counters.model import Reading
from guestprof.counters.opening import Counters

# Reading QEMU's process costs the guest nothing. Asking QEMU holds it up.
_DIRECT_GAP_S, _ASKING_GAP_S = 0.02, 1.0


def follow(
    counters: Counters, first: Reading, has_ended: Callable[[float], bool]
) -> tuple[Tracks, Reading]:
    """Until `has_ended`, which waits for at most so many seconds. Also gives the last reading.

    Narrow variables are read in between, since they may wrap more than once.
    """
    tracks = Tracks()
    tracks.add(first)
    narrow = [
        each
        for each in counters.all
        if each.provider == "symbol"
        and each.metric.modulus <= WIDEST_TO_WRAP
        and each.kind != "gauge"
    ]
    gap = _DIRECT_GAP_S if narrow and not counters.sources.guest.memory_is_slow else _ASKING_GAP_S
    while not has_ended(gap):
        with counters.sources.without_waiting():
            tracks.add(counters.read(only=narrow))
    last = counters.read(is_closing=True)
    tracks.add(last)
    return tracks, last
