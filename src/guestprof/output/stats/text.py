"""Counters and their changes as tables of text."""

from collections.abc import Iterable

from guestprof.counters.catalogue import ListedMetric, ProviderState
from guestprof.counters.changes import CounterDelta
from guestprof.counters.model import Reading, Value
from guestprof.counters.workload import CountedRun
from guestprof.guest.metrics import BYTES, NANOSECONDS, Number
from guestprof.output.amounts import duration
from guestprof.output.columns import columns
from guestprof.output.text import printable

UNKNOWN = "?"

# In a table of more counters than this, those that did not change are only counted.
_MOST_SHOWN_UNCHANGED = 12


def joined(lines: Iterable[str]) -> str:
    """Return lines as one text, in which each ends with a line break."""
    return "".join(f"{line}\n" for line in lines)


def providers_text(states: Iterable[ProviderState]) -> str:
    rows = ((each.name, each.about, each.obstacle or "Ready") for each in states)
    return joined(columns(("Provider", "Reads", "State"), rows))


def metrics_text(metrics: Iterable[ListedMetric]) -> str:
    rows = ((each.name, each.kind or "", each.unit, each.scopes, each.about) for each in metrics)
    return joined(columns(("Metric", "Kind", "Unit", "Scope", "About"), rows))


def values_text(reading: Reading) -> str:
    """Return a table of values. A single one is a bare number, with its symbol if it has one."""
    first, *others = reading.values()
    if isinstance(first, Value) and not others:
        symbol = f" ({printable(first.symbol)})" if first.symbol else ""
        return f"{first.number}{symbol}\n"
    return joined(value_lines(reading))


def value_lines(reading: Reading) -> list[str]:
    rows = (
        (counter.name, value.number if isinstance(value, Value) else UNKNOWN, counter.unit)
        for counter, value in reading.items()
    )
    symbols = [each.symbol or "" if isinstance(each, Value) else "" for each in reading.values()]
    if not any(symbols):
        return columns(("Counter", ">Value", "Unit"), rows)
    named = ((*row, symbol) for row, symbol in zip(rows, symbols, strict=True))
    return columns(("Counter", ">Value", "Unit", "Symbol"), named)


def run_text(run: CountedRun, *, with_unchanged: bool) -> str:
    """Return a command's time and status, and a table of the counters' changes."""
    shown = run.changes
    if not with_unchanged and len(shown) > _MOST_SHOWN_UNCHANGED:
        shown = [each for each in shown if each.amount != 0]
    status = "unknown" if run.status is None else run.status
    lines = [f"Wall time {run.seconds:,.3f} s, exit status {status}"]
    if shown:
        rows = ((each.name, _change(each), _rate(each), _run_remark(each)) for each in shown)
        lines += columns(("Counter", ">Change", ">Rate", ""), rows)
    if hidden := len(run.changes) - len(shown):
        lines.append(f"{hidden:,} more did not change; --all lists them.")
    return joined(lines)


def live_lines(deltas: Iterable[CounterDelta]) -> list[str]:
    """Return a table of each counter's latest value, with its change over one interval."""
    rows = (
        (
            each.name,
            _quantity(each.after, each.unit),
            _change(each),
            _rate(each),
            _live_remark(each),
        )
        for each in deltas
    )
    return columns(("Counter", ">Now", ">Change", ">Rate", ""), rows)


def size(count: float) -> str:
    """Return a number of bytes in the unit that suits it, as in `1.5 MiB`."""
    for name, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= scale:
            return f"{count / scale:,.1f} {name}"
    return f"{count:,.0f} B"


def _quantity(number: Number | None, unit: str) -> str:
    if number is None:
        return UNKNOWN
    if unit == NANOSECONDS:
        sign = "-" if number < 0 else ""
        return sign + duration(abs(number) / 1e9)
    digits = f"{number:,}" if isinstance(number, int) else f"{number:,.2f}"
    return f"{digits} {'B' if unit == BYTES else unit}".rstrip()


def _change(delta: CounterDelta) -> str:
    sign = "+" if delta.is_gauge and (delta.amount or 0) > 0 else ""
    return sign + _quantity(delta.amount, delta.unit)


def _rate(delta: CounterDelta) -> str:
    """Return the change per second. That of a time is a share of the time that passed."""
    if (rate := delta.rate) is None:
        return ""
    if delta.unit == NANOSECONDS:
        return f"{rate / 1e7:,.1f}%"
    if delta.unit == BYTES:
        return f"{size(rate)}/s"
    return f"{rate:,.1f}/s" if rate < 1000 else f"{rate:,.0f}/s"


def _run_remark(delta: CounterDelta) -> str:
    if delta.is_gauge:
        before, after = _quantity(delta.before, delta.unit), _quantity(delta.after, delta.unit)
        return f"gauge, from {before} to {after}"
    return {0: "", 1: "wrapped once"}.get(delta.wraps, f"wrapped {delta.wraps:,} times")


def _live_remark(delta: CounterDelta) -> str:
    if delta.doubt:
        return str(delta.doubt)
    return "gauge" if delta.is_gauge else ""
