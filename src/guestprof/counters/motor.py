"""The provider `guest` on Motor OS, through its own `stats`.

Its shell is a small one, so only plain commands are sent.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from guestprof.counters.model import Counter
from guestprof.counters.spec import Spec
from guestprof.counters.tables import chosen_metrics
from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Metric, Parts
from guestprof.nearest import unknown
from guestprof.shell.shell import Shell

_NUMBER = "[0-9]{1,20}"
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class MotorProviderRow(NamedTuple):
    id: int
    name: str
    transport: str


class MotorMetric(NamedTuple):
    provider: int
    id: int
    name: str


def _rows(text: str, heading: str, row: str) -> Iterator[tuple[str, ...]]:
    """Those after the heading. Other lines, such as the kernel's log, are passed over."""
    lines = (" ".join(line.split()) for line in _COLOUR.sub("", text).splitlines())
    if heading not in lines:
        raise GuestprofError(f"Motor OS's `stats` did not print the heading {heading!r}.")
    return (found.groups("") for line in lines if (found := re.fullmatch(row, line)))


def parse_providers(text: str) -> list[MotorProviderRow]:
    rows = _rows(text, "PROVIDER_ID NAME TRANSPORT", rf"({_NUMBER}) (\S+)(?: (.*))?")
    return [MotorProviderRow(int(number), name, transport) for number, name, transport in rows]


def parse_list(text: str) -> list[MotorMetric]:
    heading = "PROVIDER_ID METRIC_ID PROVIDER METRIC"
    rows = _rows(text, heading, rf"({_NUMBER}) ({_NUMBER}) (\S+) (.+)")
    return [MotorMetric(int(p), int(m), f"{provider}.{name}") for p, m, provider, name in rows]


def parse_values(text: str) -> dict[int, int]:
    rows = _rows(text, "METRIC_ID METRIC VALUE", rf"({_NUMBER}) .+ (-?{_NUMBER})")
    return {int(metric): int(value) for metric, value in rows}


def parse_value(text: str) -> int:
    numbers = [
        line
        for line in _COLOUR.sub("", text).splitlines()
        if re.fullmatch(rf"\s*-?{_NUMBER}\s*", line)
    ]
    if len(numbers) != 1:
        raise GuestprofError(f"Motor OS's `stats` printed {text.strip()[:60]!r}, not one number.")
    return int(numbers[0])


class MotorProvider:
    def __init__(self, shell: Shell, prefix: str, providers: list[MotorProviderRow]) -> None:
        self._shell, self._prefix, self.providers = shell, prefix, providers

    @classmethod
    def find(cls, shell: Shell) -> "MotorProvider | None":
        for prefix in ("", "sysbox "):
            text = shell.run(f"{prefix}stats providers").text
            if "PROVIDER_ID" in text:
                return cls(shell, prefix, parse_providers(text))
        return None

    def run(self, command: str) -> str:
        """One of the programs that come with Motor OS."""
        return self._shell.check(self._prefix + command, f"run `{command}`").text

    @cached_property
    def _known(self) -> dict[Metric, MotorMetric]:
        return {
            Metric(each.name, f"Motor OS's {each.provider}:{each.id}", None, scopes="PID"): each
            for each in parse_list(self.run("stats list"))
        }

    def metrics(self, spec: Spec) -> list[Metric]:
        if not re.fullmatch(f"{_NUMBER}(:{_NUMBER})?", spec.metric):
            return chosen_metrics(spec, self._known)
        numbers = tuple(map(int, spec.metric.split(":")))
        if found := [m for m, each in self._known.items() if each[: len(numbers)] == numbers]:
            return found
        known = (f"{each.provider}:{each.id}" for each in self._known.values())
        advice = "`guestprof stats list guest` lists them all."
        raise unknown(f"Motor OS has no metric {spec.metric}.", spec.metric, known, advice)

    def select(self, spec: Spec) -> list[Counter]:
        if not re.fullmatch(f"({_NUMBER})?", spec.scope):
            raise GuestprofError(f"{spec.scope!r} is not a PID.", "Motor OS has no other scopes.")
        scope = spec.scope.lstrip("0")
        counters = [Counter("guest", metric, scope, spec.kind) for metric in self.metrics(spec)]
        if len(counters) == 1:
            return counters
        # Not every metric is kept for every scope.
        values = self.read(counters)
        if found := [each for each in counters if not isinstance(values[each], GuestprofError)]:
            return found
        raise GuestprofError(f"Motor OS has no such metrics for scope {scope or 0}.")

    def read(self, counters: Sequence[Counter]) -> Mapping[Counter, Parts | GuestprofError]:
        groups: dict[tuple[int, str], dict[Counter, int]] = {}
        for counter in counters:
            provider, metric, _ = self._known[counter.metric]
            groups.setdefault((provider, counter.scope), {})[counter] = metric
        found: dict[Counter, Parts | GuestprofError] = {}
        for (provider, scope), wanted in groups.items():
            only = next(iter(wanted.values())) if len(wanted) == 1 else None
            name = f"{provider}:{'' if only is None else only}:{scope}".rstrip(":")
            finished = self._shell.run(f"{self._prefix}stats get {name}")
            if finished.status:
                refusal = GuestprofError(
                    f"Motor OS refused `stats get {name}`: {finished.complaint}"
                )
                found |= dict.fromkeys(wanted, refusal)
                continue
            text = finished.text
            values = parse_values(text) if only is None else {only: parse_value(text)}
            for counter, metric in wanted.items():
                missing = GuestprofError(f"Motor OS shows no {counter.name}.")
                found[counter] = {"": values[metric]} if metric in values else missing
        return found
