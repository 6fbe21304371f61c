"""The provider `guest` on Motor OS. A scope is a PID."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property

from guestprof.counters.model import Counter
from guestprof.counters.spec import Spec
from guestprof.counters.tables import chosen_metrics
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Metric, Parts
from guestprof.guest_os.motor.programs import NUMBER, MotorOs, RefusedError, StatsMetric
from guestprof.nearest import unknown


class MotorProvider:
    """A `Provider` of what Motor OS's own `stats` shows.

    A spec may name a metric, or give the numbers of Motor OS's provider and of its metric.
    """

    def __init__(self, system: MotorOs) -> None:
        self.system = system

    @cached_property
    def _known(self) -> dict[Metric, StatsMetric]:
        return {
            Metric(each.name, f"Motor OS's {each.provider}:{each.id}", None, scopes="PID"): each
            for each in self.system.metrics()
        }

    def metrics(self, spec: Spec) -> list[Metric]:
        if not re.fullmatch(f"{NUMBER}(:{NUMBER})?", spec.metric):
            return chosen_metrics(spec, self._known)
        numbers = tuple(map(int, spec.metric.split(":")))
        if found := [
            metric
            for metric, each in self._known.items()
            if numbers in ((each.provider,), (each.provider, each.id))
        ]:
            return found
        known = (f"{each.provider}:{each.id}" for each in self._known.values())
        advice = "`guestprof stats list guest` lists them all."
        raise unknown(f"Motor OS has no metric {spec.metric}.", spec.metric, known, advice)

    def select(self, spec: Spec) -> list[Counter]:
        if not re.fullmatch(f"({NUMBER})?", spec.scope):
            raise GuestprofError(f"{spec.scope!r} is not a PID.", "Motor OS has no other scopes.")
        # PID 0 is the whole system, and so the same as no scope.
        scope = spec.scope.lstrip("0")
        counters = [Counter("guest", metric, scope, spec.kind) for metric in self.metrics(spec)]
        if len(counters) == 1:
            return counters
        # Not every metric is kept for every scope, and only a reading shows which are.
        values = self.read(counters)
        if found := [each for each in counters if not isinstance(values[each], GuestprofError)]:
            return found
        raise GuestprofError(f"Motor OS has no such metrics for scope {scope or 0}.")

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        # One command reads the metrics of one of Motor OS's providers for one scope.
        groups: dict[tuple[int, str], dict[Counter, int]] = {}
        for counter in counters:
            metric = self._known[counter.metric]
            groups.setdefault((metric.provider, counter.scope), {})[counter] = metric.id
        found: dict[Counter, Parts | GuestprofError] = {}
        for (provider, scope), ids in groups.items():
            try:
                values = self.system.values(provider, ids.values(), scope)
            except RefusedError as refusal:
                found |= dict.fromkeys(ids, refusal)
                continue
            for counter, metric_id in ids.items():
                if metric_id in values:
                    found[counter] = {"": values[metric_id]}
                else:
                    found[counter] = GuestprofError(f"Motor OS shows no {counter.name}.")
        return found
