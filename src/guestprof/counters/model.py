"""What every provider offers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from guestprof.counters.spec import Spec
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Kind, Metric, Number, Parts


class Counter(NamedTuple):
    """One number that can be read again and again."""

    provider: str
    metric: Metric
    scope: str = ""
    # The user has said what kind it is.
    told: Kind | None = None

    @property
    def name(self) -> str:
        """A spec that selects it."""
        return ":".join(filter(None, (self.provider, self.metric.name, self.scope)))

    @property
    def kind(self) -> Kind | None:
        return self.told or self.metric.kind

    @property
    def unit(self) -> str:
        return self.metric.unit


class Value(NamedTuple):
    # On the host's monotonic clock, halfway through the provider's read.
    time_ns: int
    parts: Parts

    @property
    def number(self) -> Number:
        return sum(self.parts.values())


Reading = dict[Counter, Value | GuestprofError]


class Provider(Protocol):
    def metrics(self, spec: Spec) -> list[Metric]:
        """Those that the spec names. Raises with the nearest names if there are none."""

    def select(self, spec: Spec) -> list[Counter]:
        """At least one. Raises as `metrics` does."""

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        """Raises only if none of them can be read."""
