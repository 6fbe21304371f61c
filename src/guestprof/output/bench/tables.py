"""Builds the tables of a benchmark's report, which `text.py` lays out as text or Markdown."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guestprof.bench.comparing import ASSUMED_DRIFT, CONFIDENCE, Comparison
from guestprof.bench.model import MB, Results, Side
from guestprof.bench.summary import PERCENTILES, RowSummary
from guestprof.output.amounts import duration

# The agent's counters that get a column, with their headings. Each CPU's time gets one too.
_COUNTERS = {
    "waits": "Waits",
    "switches": "Switches",
    "page_faults": "Faults",
    "interrupts": "IRQs",
    "wake_ipis": "IPIs",
    "cache_hits": "Hits",
    "cache_misses": "Misses",
    "device_reads": "Reads",
    "device_writes": "Writes",
}
_CPU_TIME = re.compile(r"cpu\d+_ns")
_DERIVED_UNITS = {"hop_ns": "ns/hop", "mb_per_s": "MB/s", "round_trips_per_s": "a second"}
# Which times of single operations are shown.
_LATENCIES = ("min", "p50", "p90", "p99", "max")
_CROSS_LATENCIES = ("stddev", "min", *(f"p{each}" for each in PERCENTILES), "max")
_MOST_DECIMALS = 9


class Table(NamedTuple):
    """A table of text, with the lines that stand above it."""

    titles: list[str]
    # A heading that starts with `>` belongs to a column that lines up on the right.
    headings: list[str]
    rows: list[list[str]]


def format_number(value: float) -> str:
    """Return a number with at least three significant digits, and with no exponent."""
    if not value or (value % 1 == 0 and abs(value) >= 100):
        return f"{value:,.0f}"
    decimals = min(max(2 - math.floor(math.log10(abs(value))), 0), _MOST_DECIMALS)
    return f"{value:,.{decimals}f}"


def describe_side(side: Side) -> str:
    """Return a side's place and system in one line: `host: Linux 6.1 x86_64, 2 CPUs`."""
    system = side.system
    parts = [" ".join(system[key] for key in ("name", "release", "machine") if key in system)]
    if "cpus" in system:
        parts.append("1 CPU" if system["cpus"] == "1" else f"{system['cpus']} CPUs")
    if "clock_resolution_ns" in system:
        parts.append(f"clock step {system['clock_resolution_ns']} ns")
    return f"{side.place}: {', '.join(filter(None, parts))}".removesuffix(": ")


def side_tables(side: Side) -> Iterator[Table]:
    """Yield the table of a side's rows, and for the family `fs` the tables of its counters."""
    rows = [RowSummary(row) for row in side.rows]
    counters = list(dict.fromkeys(name for row in side.rows for name in row.per_op))
    headings = ["Row", ">Median", "Unit", ">Spread", ">Runs"]
    headings += [*(f">{name} /op" for name in counters), ""]
    yield Table([describe_side(side)], headings, [_row_cells(row, counters) for row in rows])
    if counted := [row for row in rows if row.row.family == "fs" and row.counters]:
        title = "Counters, for one run (hits and misses in 4 KB blocks, reads of the device)"
        yield _counter_table(title, counted, per_op=False)
        yield _counter_table("Counters, for each operation", counted, per_op=True)


def _row_cells(row: RowSummary, counters: Sequence[str]) -> list[str]:
    """Return a row's cells. `counters` are those that the user asked for, each with a column."""
    value = unit = ""
    if row.value is not None:
        value = f"{row.value:,.0f}" if row.is_probe else format_number(row.value)
        unit = row.measure.unit
    per_op = (row.row.per_op.get(name) for name in counters)
    return [
        row.name,
        value,
        unit,
        "" if row.spread is None else f"±{row.spread:.0%}",
        str(len(row.row.runs) or ""),
        *("" if each is None else format_number(each) for each in per_op),
        ", ".join(_remarks(row)),
    ]


def _remarks(row: RowSummary) -> Iterator[str]:
    """Yield the phrases of a row's last column."""
    if not row.values:
        yield f"skipped: {row.row.skipped}" if row.row.skipped else "too quick for the clock"
    elif row.is_probe:
        yield from (f"{outcome} {count:,.0f}" for outcome, count in row.outcomes.items())
        yield from (_describe_figure(key, value) for key, value in row.figures.items() if value)
    else:
        yield from _remarks_on_figures(row)
        yield from _remarks_on_work(row)


def _remarks_on_figures(row: RowSummary) -> Iterator[str]:
    figures = row.figures
    for key, unit in _DERIVED_UNITS.items():
        if key in figures:
            yield f"{format_number(figures[key])} {unit}"
    for name in _CROSS_LATENCIES if row.row.family == "cross" else _LATENCIES:
        if (key := f"{name}_ns") in figures:
            yield _describe_figure(key, figures[key])
    if "fsync_ns" in figures:
        yield f"includes fsync ({duration(figures['fsync_ns'] / 1e9)})"


def _remarks_on_work(row: RowSummary) -> Iterator[str]:
    facts = row.facts
    if row.was_cold is not None:
        yield "cold" if row.was_cold else "NOT COLD"
    if "direct" in facts:
        yield "O_DIRECT" if facts["direct"] == "yes" else "no O_DIRECT"
    if row.row.key == ("suite", "page_faults") and "page_faults" in row.counters:
        yield f"{row.counters['page_faults']:,.0f} faults for {row.ops:,.0f} pages"
    if facts.get("streams", "1") != "1":
        yield f"{facts['streams']} streams"
    yield from (facts[key] for key in ("mechanism", "placement") if key in facts)


def _describe_figure(key: str, value: float) -> str:
    """Return a figure's name and amount, in the unit that the end of its key gives."""
    name, _, unit = key.rpartition("_")
    if unit in ("ns", "bytes"):
        amount = duration(value / 1e9) if unit == "ns" else f"{format_number(value / MB)} MB"
        return f"{name.replace('_', ' ')} {amount}"
    return f"{key.replace('_', ' ')} {value:,.0f}"


def _counter_table(title: str, rows: Sequence[RowSummary], *, per_op: bool) -> Table:
    """Return the table of the agent's counters, for one run or for one operation."""
    present = dict.fromkeys(key for row in rows for key in row.counters)
    cpus = {key: key.removesuffix("_ns") for key in present if _CPU_TIME.fullmatch(key)}
    columns = {key: heading for key, heading in _COUNTERS.items() if key in present} | cpus

    def cell(row: RowSummary, key: str) -> str:
        if key not in row.counters or not row.ops:
            return ""
        value = row.counters[key] / (row.ops if per_op else 1)
        if key in cpus:
            return duration(value / 1e9)
        return format_number(value) if per_op else f"{value:,.0f}"

    headings = ["Row", *(f">{heading}" for heading in columns.values())]
    cells = [[row.name, *(cell(row, key) for key in columns)] for row in rows]
    return Table([title], headings, cells)


def comparison_table(results: Results, comparison: Comparison) -> Table:
    """Return the table of ratios and verdicts, in which the baseline is A."""
    sides = zip("AB", results.sides, strict=True)
    titles = [f"{letter}: {describe_side(side)}" for letter, side in sides]
    headings = ["Row", ">A", ">B", "Unit", ">B's cost", ">Interval", "Verdict"]
    cells = [
        [
            row.after.name,
            format_number(row.before.value or 0),
            format_number(row.after.value or 0),
            row.after.measure.unit,
            f"{format_number(row.ratio)}x" if row.ratio else "",
            _interval(row.low, row.high),
            row.verdict,
        ]
        for row in comparison.rows
    ]
    return Table(titles, headings, cells)


def _interval(low: float | None, high: float | None) -> str:
    return f"{format_number(low)} to {format_number(high)}" if low and high else ""


def comparison_footnotes(results: Results, comparison: Comparison) -> list[str]:
    """Return the sentences that say how to read the intervals of a comparison's table."""
    footnotes = []
    if any(row.low for row in comparison.rows):
        footnotes.append(f"The intervals hold together with {CONFIDENCE:.0%} confidence.")
        if not results.interleaved:
            footnotes.append(
                f"The sides did not take turns, so {ASSUMED_DRIFT:.0%} is allowed for a change in "
                "the host. --vs measures that away."
            )
    if any(row.ratio and not row.low for row in comparison.rows):
        footnotes.append("A row with one run on a side has no interval, and so no verdict.")
    return footnotes
