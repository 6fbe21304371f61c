"""Counters, changes and processes as tables and as JSON."""

import json
from collections.abc import Iterable, Mapping

from guestprof.cli import terminal
from guestprof.counters.changes import Change
from guestprof.counters.model import Counter, Reading, Value
from guestprof.guest.metrics import BYTES, NANOSECONDS, Number
from guestprof.guest_os.linux.processes import Process
from guestprof.output.amounts import duration
from guestprof.output.columns import columns

UNKNOWN = "?"


def print_lines(lines: Iterable[str]) -> None:
    terminal.result("".join(f"{line}\n" for line in lines))


def print_json(content: object) -> None:
    terminal.result(json.dumps(content, indent=2) + "\n")


def size(count: float) -> str:
    for name, scale in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if abs(count) >= scale:
            return f"{count / scale:,.1f} {name}"
    return f"{count:,.0f} B"


def time_of(nanoseconds: float) -> str:
    return "-" * (nanoseconds < 0) + duration(abs(nanoseconds) / 1e9) if nanoseconds else "0 s"


def _quantity(number: Number | None, unit: str) -> str:
    if number is None:
        return UNKNOWN
    if unit == NANOSECONDS:
        return time_of(number)
    digits = f"{number:,}" if isinstance(number, int) else f"{number:,.2f}"
    return f"{digits} {'B' if unit == BYTES else unit}".rstrip()


def _rate(change: Change) -> str:
    if (rate := change.rate) is None:
        return ""
    if change.unit == NANOSECONDS:
        return f"{rate / 1e7:,.1f}%"
    return f"{size(rate)}/s" if change.unit == BYTES else f"{rate:,.{1 if rate < 1000 else 0}f}/s"


def _moved(change: Change) -> str:
    sign = "+" if change.is_gauge and (change.amount or 0) > 0 else ""
    return sign + _quantity(change.amount, change.unit)


def _wraps(change: Change) -> str:
    return {0: "", 1: "wrapped once"}.get(change.wraps, f"wrapped {change.wraps:,} times")


def value_lines(reading: Reading) -> list[str]:
    rows = (
        (counter.name, value.number if isinstance(value, Value) else UNKNOWN, counter.unit)
        for counter, value in reading.items()
    )
    return columns(("Counter", ">Value", "Unit"), rows)


def change_lines(changes: Iterable[Change]) -> list[str]:
    def note(each: Change) -> str:
        before, after = (_quantity(n, each.unit) for n in (each.before, each.after))
        return f"gauge, from {before} to {after}" if each.is_gauge else _wraps(each)

    rows = ((each.name, _moved(each), _rate(each), note(each)) for each in changes)
    return columns(("Counter", ">Change", ">Rate", ""), rows)


def live_lines(changes: Iterable[Change]) -> list[str]:
    rows = (
        (
            *(each.name, _quantity(each.after, each.unit), _moved(each)),
            *(_rate(each), each.doubt or "gauge" * each.is_gauge),
        )
        for each in changes
    )
    return columns(("Counter", ">Now", ">Change", ">Rate", ""), rows)


def process_lines(
    processes: Iterable[Process], shares: Mapping[int, float] | None = None
) -> list[str]:
    def share(pid: int) -> list[str]:
        return [] if shares is None else [f"{shares[pid]:.1%}" if pid in shares else UNKNOWN]

    heading = [">PID", ">Parent", "State", ">Threads", *[">CPU"] * (shares is not None)]
    rows = (
        (
            *(each.pid, each.parent, each.state, each.threads, *share(each.pid)),
            *(f"{each.cpu_ns / 1e9:,.2f} s", size(each.resident_bytes), size(each.virtual_bytes)),
            each.command or each.name,
        )
        for each in processes
    )
    return columns([*heading, ">CPU time", ">Resident", ">Virtual", "Name"], rows)


def counter_json(counter: Counter) -> dict[str, object]:
    return {
        "name": counter.name,
        "provider": counter.provider,
        "metric": counter.metric.name,
        "scope": counter.scope or None,
        "kind": counter.kind,
        "unit": counter.unit,
    }


def values_json(reading: Reading) -> list[dict[str, object]]:
    return [
        {**counter_json(counter), "value": value.number if isinstance(value, Value) else None}
        for counter, value in reading.items()
    ]


def change_json(change: Change) -> dict[str, object]:
    return {
        **counter_json(change.counter),
        "kind": "gauge" if change.is_gauge else "counter",
        "before": change.before,
        "after": change.after,
        "change": change.amount,
        "rate": change.rate,
        "seconds": change.seconds,
        "wraps": change.wraps,
        "doubt": change.doubt or None,
    }
