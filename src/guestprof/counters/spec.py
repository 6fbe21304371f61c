"""Parses the specs by which users name counters: PROVIDER[:METRIC[:SCOPE]][=counter|=gauge]."""

import re
from typing import NamedTuple

from guestprof.errors import GuestprofError
from guestprof.guest.metrics import Kind
from guestprof.nearest import unknown

# In order, from the provider whose reading disturbs the guest most to the one that does so least.
PROVIDERS = ("guest", "host", "vm", "symbol")


# Motor OS's own form, whose provider and metric together make one metric of ours.
_NUMERIC = re.compile(r"([0-9]+)(?::([0-9]*)(?::([0-9]*))?)?")
# The last colon that stands alone, since a symbol's name may hold pairs of them.
_SCOPED = re.compile(r"(.*)(?<!:):([^:]*)", re.DOTALL)
# `*` and `?` are wildcards unless one of these is there too.
_OPERATOR = re.compile(r"->|[\s()$&|+=!~^%/']")


class Spec(NamedTuple):
    """A user's choice of counters from one provider."""

    provider: str
    # An empty metric stands for all of them. The metric and the scope may hold `*` and `?`.
    metric: str = ""
    scope: str = ""
    kind: Kind | None = None
    # Whether to leave out the metrics that only a specialist wants.
    is_brief: bool = False

    def __str__(self) -> str:
        name = f"{self.provider}:{self.metric}:{self.scope}".rstrip(":")
        return f"{name}={self.kind}" if self.kind else name


def parse_spec(text: str, scope: str | None = None) -> Spec:
    """Parse a spec. `scope` is one that was given apart from it, as with --scope."""
    kinds: dict[str, Kind] = {"counter": "counter", "gauge": "gauge"}
    name, equals, ending = text.strip().rpartition("=")
    kind = kinds.get(ending) if equals else None
    name = name if kind else text.strip()
    provider, _, rest = (f"guest:{name}" if _NUMERIC.fullmatch(name) else name).partition(":")
    if provider not in PROVIDERS:
        advice = f"A variable is written symbol:{name}. `guestprof stats providers` lists them all."
        raise unknown(f"There is no provider {provider!r}.", provider, PROVIDERS, advice)
    if provider == "guest" and (found := _NUMERIC.fullmatch(rest)):
        metric, own_scope = ":".join(filter(None, found.group(1, 2))), found[3] or ""
    elif (found := _SCOPED.fullmatch(rest)) and not _ends_in_conditional(provider, found[1]):
        metric, own_scope = found.groups()
    else:
        metric, own_scope = rest, ""
    if scope and own_scope and scope != own_scope:
        raise GuestprofError(f"{text} has a scope already.", "Leave out that, or --scope.")
    return Spec(provider, metric, scope or own_scope, kind)


def _ends_in_conditional(provider: str, metric: str) -> bool:
    """Return whether a colon after `metric` would belong to a `?` of C's, and start no scope."""
    is_open = metric.count("?") > metric.replace("::", "").count(":")
    return provider == "symbol" and is_open and has_operators(metric)


def has_operators(metric: str) -> bool:
    """Return whether a metric can only be an expression of C's, and no pattern of names."""
    return bool(_OPERATOR.search(metric))


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text


def matching(pattern: str, names: list[str]) -> list[str]:
    """Return the names that a pattern selects.

    A name selects itself alone. Anything else selects the names that it matches, whole or up to a
    dot, so that `disk` selects `disk.reads`.
    """
    if pattern in names:
        return [pattern]
    wild = re.escape(pattern or "*").replace(r"\*", ".*").replace(r"\?", ".")
    return list(filter(re.compile(rf"{wild}(\..*)?", re.DOTALL).fullmatch, names))
