"""Follows counters from one reading to another, while something else goes on."""

import logging
from collections.abc import Callable

from guestprof.counters.changes import WIDEST_TO_WRAP, Tracks
from guestprof.counters.model import Reading
from guestprof.counters.opening import Counters

_logger = logging.getLogger(__name__)

# The time between reads. Reading QEMU's process costs the guest nothing, but asking QEMU for its
# memory holds the guest up.
_DIRECT_GAP_S, _ASKING_GAP_S = 0.02, 1.0

# Waits for at most so many seconds, and returns whether the time to be covered is over.
HasEnded = Callable[[float], bool]


def follow(counters: Counters, first: Reading, has_ended: HasEnded) -> tuple[Tracks, Reading]:
    """Track counters from the reading `first` until `has_ended`. Also returns the last reading.

    Narrow variables are read in between too, since they may wrap more than once.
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
    if narrow:
        _logger.debug("Variables that may wrap are read every %g s: %d.", gap, len(narrow))
    while not has_ended(gap):
        with counters.sources.without_waiting():
            tracks.add(counters.read(only=narrow))
    last = counters.read(is_closing=True)
    tracks.add(last)
    return tracks, last
