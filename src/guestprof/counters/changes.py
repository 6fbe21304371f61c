"""What a counter did between readings: wrap-around, resets, and telling a gauge."""

from collections.abc import Iterable
from typing import NamedTuple

from guestprof.counters.model import Counter, Reading, Value
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Number

# No counter that is wider gets round in a lifetime.
WIDEST_TO_WRAP = 1 << 32


class Change(NamedTuple):
    counter: Counter
    is_gauge: bool
    # As read. None where that failed.
    before: Number | None
    after: Number | None
    # With wrap-around taken out. None if it cannot be known; `doubt` then says why.
    amount: Number | None
    # Between this counter's own first and last readings.
    seconds: float
    wraps: int
    doubt: str

    @property
    def name(self) -> str:
        return self.counter.name

    @property
    def unit(self) -> str:
        return self.counter.unit

    @property
    def rate(self) -> float | None:
        """A second. A gauge has none."""
        if self.is_gauge or self.amount is None or not self.seconds:
            return None
        return self.amount / self.seconds


class Track:
    """One counter through any number of readings. The closer they are, the surer its wraps."""

    def __init__(self, counter: Counter) -> None:
        self.counter = counter
        self.is_gauge = counter.kind == "gauge"
        self._first: Value | None = None
        self._last: Value | None = None
        self._failure: GuestprofError | None = None
        self._missed_start = self.may_have_wrapped_unseen = self.was_reset = False
        self._wraps = 0
        # The value, as it would be had it never wrapped or been reset.
        self.level: Number = 0

    def add(self, value: Value | GuestprofError) -> None:
        if isinstance(value, GuestprofError):
            self._failure = value
            self._missed_start |= self._first is None
            return
        if self._last is None or self.counter.kind == "gauge":
            self.level = value.number
        else:
            earlier = self._last.parts
            self.level += sum(self._step(now - earlier.get(k, 0)) for k, now in value.parts.items())
        self._first, self._last = self._first or value, value
        if not self._missed_start:
            self._failure = None

    def _step(self, step: Number) -> Number:
        counter, modulus = self.counter, self.counter.metric.modulus
        if step < -counter.metric.slack:
            must_wrap = counter.told == "counter" and modulus <= WIDEST_TO_WRAP
            if must_wrap or step % modulus < modulus // 2:
                self._wraps += 1
                step %= modulus
            elif counter.kind:
                self.was_reset = True
                return 0
            else:
                self.is_gauge = True
        self.may_have_wrapped_unseen |= abs(step) > modulus // 4
        return step

    def change(self) -> Change:
        first, last = self._first, self._last
        before = first.number if first and not self._missed_start else None
        after = last.number if last and (self._missed_start or not self._failure) else None
        seconds = (last.time_ns - first.time_ns) / 1e9 if first and last else 0.0
        amount, doubt = None, ""
        if before is None or after is None:
            doubt = self._failure.cause if self._failure else "It was not read."
        elif self.was_reset:
            doubt = "It started again from less, as after a reboot."
        elif self.is_gauge and self.may_have_wrapped_unseen:
            doubt = "It either fell or wrapped. Say which by adding =gauge or =counter to its name."
        else:
            amount = after - before if self.is_gauge else self.level - before
            if self.may_have_wrapped_unseen:
                doubt = "It moves so fast for its width that it may have wrapped unseen."
        wraps = 0 if self.is_gauge else self._wraps
        return Change(self.counter, self.is_gauge, before, after, amount, seconds, wraps, doubt)


class Tracks:
    def __init__(self) -> None:
        self.by_counter: dict[Counter, Track] = {}

    def add(self, reading: Reading) -> None:
        for counter, value in reading.items():
            if counter not in self.by_counter:
                self.by_counter[counter] = Track(counter)
            self.by_counter[counter].add(value)

    def changes(self) -> list[Change]:
        return [track.change() for track in self.by_counter.values()]


def changes(readings: Iterable[Reading]) -> list[Change]:
    """From the first reading to the last, in the order in which the counters were asked for."""
    tracks = Tracks()
    for reading in readings:
        tracks.add(reading)
    return tracks.changes()
