"""Selects counters for the providers whose metrics are read a whole table at a time."""

from collections.abc import Iterable, Mapping

from guestprof.counters.model import Counter
from guestprof.counters.spec import Spec, matching
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Metric, Parts, Table
from guestprof.nearest import unknown


def chosen_metrics(spec: Spec, metrics: Iterable[Metric], owner: str = "") -> list[Metric]:
    """Return the metrics that a spec names. The error if there are none begins with `owner`."""
    by_name = {each.name: each for each in metrics if not (spec.is_brief and each.is_detail)}
    if names := matching(spec.metric, list(by_name)):
        return [by_name[name] for name in names]
    advice = f"`guestprof stats list {spec.provider}` lists them all."
    cause = f"{owner or spec.provider} has no metric {spec.metric!r}."
    raise unknown(cause, spec.metric, by_name, advice)


def chosen_counters(spec: Spec, table: Table) -> list[Counter]:
    """Return a counter for each metric and scope that a spec names. Raises if there are none."""
    metrics = chosen_metrics(spec, table)
    if not spec.scope:
        return [Counter(spec.provider, metric, "", spec.kind) for metric in metrics]
    scopes = {metric: list(filter(None, table[metric])) for metric in metrics}
    if counters := [
        Counter(spec.provider, metric, scope, spec.kind)
        for metric in metrics
        for scope in matching(spec.scope, scopes[metric])
    ]:
        return counters
    known = [scope for each in scopes.values() for scope in each]
    name = f"{spec.provider}:{spec.metric}".rstrip(":")
    advice = "The scope * is each of them." if known else "Leave the scope out."
    raise unknown(f"{name} has no scope {spec.scope!r}.", spec.scope, known, advice)


def parts_of(counter: Counter, table: Mapping[Metric, Parts]) -> Parts | GuestprofError:
    """Return a counter's parts from a table, or an error if its metric or scope has gone."""
    parts = table.get(counter.metric)
    if parts is None or (counter.scope and counter.scope not in parts):
        return GuestprofError(f"{counter.name} is no longer there.")
    return {counter.scope: parts[counter.scope]} if counter.scope else parts
