"""Counters, their readings, and what every provider of them offers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from guestprof.counters.spec import Spec
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Kind, Metric, Number, Parts


class Counter(NamedTuple):
    """One number that can be read again and again."""

    provider: str
    metric: Metric
    # One part of the metric, such as a disk or a PID. Empty for the sum of all its parts.
    scope: str = ""
    # The kind that the user gave it, with =counter or =gauge.
    given_kind: Kind | None = None

    @property
    def name(self) -> str:
        """The spec that selects it."""
        return ":".join(filter(None, (self.provider, self.metric.name, self.scope)))

    @property
    def kind(self) -> Kind | None:
        return self.given_kind or self.metric.kind

    @property
    def unit(self) -> str:
        return self.metric.unit


class Value(NamedTuple):
    """What a counter held at one moment."""

    # On the host's monotonic clock, halfway through the provider's read.
    time_ns: int
    parts: Parts
    # The enumerator that the number stands for, or the name of what it points to.
    symbol: str | None = None

    @property
    def number(self) -> Number:
        return sum(self.parts.values())


# The value of each counter that was asked for, or the reason why it has none.
Reading = dict[Counter, Value | GuestprofError]


class Provider(Protocol):
    """A source of counters, such as the guest's variables or its /proc."""

    def metrics(self, spec: Spec) -> list[Metric]:
        """Return the metrics that a spec names. Raises with the nearest names if there are none."""

    def select(self, spec: Spec) -> list[Counter]:
        """Return the counters that a spec selects, at least one. Raises as `metrics` does."""

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        """Return each counter's parts, or its own error. Raises only if none can be read."""
