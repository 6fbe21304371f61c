"""What every provider offers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from guestprof.counters.spec import Kind, Spec
from guestprof.errors import GuestprofError

BYTES, NANOSECONDS = "bytes", "nanoseconds"

Number = int | float
# A value is the sum of its parts, such as one for each disk. They wrap, come and go one by one.
Parts = Mapping[str, Number]


class Metric(NamedTuple):
    name: str
    about: str = ""
    # None where nothing says, as for a variable. Then its readings have to tell.
    kind: Kind | None = "counter"
    unit: str = ""
    # What a scope of it is, in a word or two.
    scopes: str = ""
    # It wraps round at this.
    modulus: int = 1 << 64
    # A counter that is an estimate may step back by this much, and has not been reset.
    slack: int = 0
    is_detail: bool = False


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
