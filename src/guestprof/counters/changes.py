"""Works out how counters changed between readings, through wrap-around and resets."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from guestprof.counters.model import Counter, Reading, Value
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Number
from guestprof.notices import Notice

_logger = logging.getLogger(__name__)

# The largest modulus at which a counter is expected to wrap. A wider one would take a lifetime.
WIDEST_TO_WRAP = 1 << 32

_RESET = Notice("counter-reset", "It started again from less, as after a reboot.")
_FELL_OR_WRAPPED = Notice(
    "counter-fell-or-wrapped",
    "It either fell or wrapped.",
    "Say which by adding =gauge or =counter to its name.",
)
_TOO_FAST = Notice(
    "counter-may-have-wrapped", "It moves so fast for its width that it may have wrapped unseen."
)


class CounterDelta(NamedTuple):
    """How one counter changed from its first reading to its last."""

    counter: Counter
    is_gauge: bool
    # The values as they were read, or None where the reading failed.
    before: Number | None
    after: Number | None
    # The change, with wrap-around taken out. It is None if it cannot be known.
    amount: Number | None
    # The time between this counter's own first and last readings.
    seconds: float
    wraps: int
    # Why `amount` is missing or may be wrong. Its text does not name the counter.
    doubt: Notice | None

    @property
    def name(self) -> str:
        return self.counter.name

    @property
    def unit(self) -> str:
        return self.counter.unit

    @property
    def rate(self) -> float | None:
        """The change per second. A gauge has none."""
        if self.is_gauge or self.amount is None or not self.seconds:
            return None
        return self.amount / self.seconds


class Track:
    """Follows one counter through any number of readings.

    The closer together they are, the less likely it is to wrap unseen. A counter of unknown kind
    becomes a gauge once it is seen to fall.
    """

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
        """Take in the next value, or the reason why it could not be read."""
        if isinstance(value, GuestprofError):
            if not self._failure:
                _logger.debug("%s cannot be read: %s", self.counter.name, value.cause)
            self._failure = value
            self._missed_start |= self._first is None
            return
        if self._last is None or self.counter.kind == "gauge":
            self.level = value.number
        else:
            earlier = self._last.parts
            self.level += sum(
                self._true_step(now - earlier.get(part, 0)) for part, now in value.parts.items()
            )
        self._first, self._last = self._first or value, value
        if not self._missed_start:
            self._failure = None

    def _true_step(self, step: Number) -> Number:
        """Return by how much a part really moved, given the difference between its readings.

        A step backwards is a wrap if the way forwards is the shorter one. Otherwise it is a reset
        of a known counter, or else shows that this is a gauge.
        """
        counter, modulus = self.counter, self.counter.metric.modulus
        if step < -counter.metric.slack:
            must_wrap = counter.given_kind == "counter" and modulus <= WIDEST_TO_WRAP
            if must_wrap or step % modulus < modulus // 2:
                self._wraps += 1
                step %= modulus
            elif counter.kind:
                _logger.debug("%s fell by %s, so it was reset.", counter.name, -step)
                self.was_reset = True
                return 0
            elif not self.is_gauge:
                _logger.debug("%s fell by %s, so it is taken for a gauge.", counter.name, -step)
                self.is_gauge = True
        self.may_have_wrapped_unseen |= abs(step) > modulus // 4
        return step

    def change(self) -> CounterDelta:
        """Return the change over all readings so far."""
        first, last = self._first, self._last
        before = first.number if first and not self._missed_start else None
        after = last.number if last and (self._missed_start or not self._failure) else None
        seconds = (last.time_ns - first.time_ns) / 1e9 if first and last else 0.0
        amount, doubt = None, None
        if before is None or after is None:
            cause = self._failure.cause if self._failure else "It was not read."
            doubt = Notice("counter-unread", cause)
        elif self.was_reset:
            doubt = _RESET
        elif self.is_gauge and self.may_have_wrapped_unseen:
            doubt = _FELL_OR_WRAPPED
        else:
            amount = after - before if self.is_gauge else self.level - before
            if self.may_have_wrapped_unseen:
                doubt = _TOO_FAST
        wraps = 0 if self.is_gauge else self._wraps
        return CounterDelta(
            self.counter, self.is_gauge, before, after, amount, seconds, wraps, doubt
        )


class Tracks:
    """A `Track` for each counter that has been in a reading."""

    def __init__(self) -> None:
        self.by_counter: dict[Counter, Track] = {}

    def add(self, reading: Reading) -> None:
        for counter, value in reading.items():
            if counter not in self.by_counter:
                self.by_counter[counter] = Track(counter)
            self.by_counter[counter].add(value)

    def changes(self) -> list[CounterDelta]:
        return [track.change() for track in self.by_counter.values()]


def changes(readings: Iterable[Reading]) -> list[CounterDelta]:
    """Return each counter's change from the first reading to the last, in the readings' order."""
    tracks = Tracks()
    for reading in readings:
        tracks.add(reading)
    return tracks.changes()


def doubt_warnings(deltas: Iterable[CounterDelta]) -> list[Notice]:
    """Return one warning for each distinct doubt, which names the first counter that has it."""
    names_by_doubt: dict[Notice, list[str]] = {}
    for each in deltas:
        if each.doubt:
            names_by_doubt.setdefault(each.doubt, []).append(each.name)
    warnings = []
    for doubt, (name, *others) in names_by_doubt.items():
        subject = f"{name} and {len(others)} more" if others else name
        warnings.append(replace(doubt, text=f"{subject}: {doubt.text}"))
    return warnings
