"""Results as tables, which the terminal and Markdown each lay out."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guestprof.bench.comparing import ASSUMED_DRIFT, CONFIDENCE, Comparison
from guestprof.bench.summary import PERCENTILES, Figures
from guestprof.bench.model import MB, Results, Side
from guestprof.output.amounts import duration
from guestprof.output.columns import columns
from guestprof.output.markdown import plain
from guestprof.output.text import printable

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


class Table(NamedTuple):
    titles: list[str]
    # One that starts with `>` is of a column that lines up on the right.
    headings: list[str]
    rows: list[list[str]]


def figure(value: float) -> str:
    """Three figures at least, and no exponent."""
    if not value or (value % 1 == 0 and abs(value) >= 100):
        return f"{value:,.0f}"
    return f"{value:,.{min(max(2 - math.floor(math.log10(abs(value))), 0), 9)}f}"


def describe(side: Side) -> str:
    system = side.system
    parts = [" ".join(system[key] for key in ("name", "release", "machine") if key in system)]
    if "cpus" in system:
        parts.append(f"{system['cpus']} CPU{'s' * (system['cpus'] != '1')}")
    if "clock_resolution_ns" in system:
        parts.append(f"clock step {system['clock_resolution_ns']} ns")
    return f"{side.place}: {', '.join(filter(None, parts))}".removesuffix(": ")


def side_tables(side: Side) -> Iterator[Table]:
    rows = [Figures(row) for row in side.rows]
    extra = list(dict.fromkeys(name for row in side.rows for name in row.per_op))

    def cells(row: Figures) -> list[str]:
        counted = (row.row.per_op.get(name) for name in extra)
        value = (
            "" if row.value is None else f"{row.value:,.0f}" if row.is_probe else figure(row.value)
        )
        return [
            *(row.name, value, row.measure.unit * bool(value)),
            "" if row.spread is None else f"±{row.spread:.0%}",
            str(len(row.row.runs) or ""),
            *("" if each is None else figure(each) for each in counted),
            ", ".join(_remarks(row)),
        ]

    headings = ["Row", ">Median", "Unit", ">Spread", ">Runs", *(f">{n} /op" for n in extra), ""]
    yield Table([describe(side)], headings, list(map(cells, rows)))
    if counted := [row for row in rows if row.row.family == "fs" and row.counters]:
        yield from _counter_tables(counted)


def _remarks(row: Figures) -> Iterator[str]:
    more, facts = row.more, row.facts
    if not row.values:
        yield f"skipped: {row.row.skipped}" if row.row.skipped else "too quick for the clock"
        return
    if row.is_probe:
        yield from (f"{outcome} {count:,.0f}" for outcome, count in row.outcomes.items())
        yield from (_named(key, value) for key, value in more.items() if value)
        return
    for key, unit in ("hop_ns", "ns/hop"), ("mb_per_s", "MB/s"), ("round_trips_per_s", "a second"):
        if key in more:
            yield f"{figure(more[key])} {unit}"
    shown = ["min", "p50", "p90", "p99", "max"]
    if row.row.family == "cross":
        shown = ["stddev", "min", *(f"p{each}" for each in PERCENTILES), "max"]
    yield from (_named(f"{n}_ns", more[f"{n}_ns"]) for n in shown if f"{n}_ns" in more)
    if "fsync_ns" in more:
        yield f"includes fsync ({duration(more['fsync_ns'] / 1e9)})"
    if row.was_cold is not None:
        yield "cold" if row.was_cold else "NOT COLD"
    if "direct" in facts:
        yield "O_DIRECT" if facts["direct"] == "yes" else "no O_DIRECT"
    if row.row.key == ("suite", "page_faults") and "page_faults" in row.counters:
        yield f"{row.counters['page_faults']:,.0f} faults for {row.ops:,.0f} pages"
    if facts.get("streams", "1") != "1":
        yield f"{facts['streams']} streams"
    yield from (facts[key] for key in ("mechanism", "placement") if key in facts)


def _named(key: str, value: float) -> str:
    name, _, unit = key.rpartition("_")
    if unit in ("ns", "bytes"):
        amount = duration(value / 1e9) if unit == "ns" else f"{figure(value / MB)} MB"
        return f"{name.replace('_', ' ')} {amount}"
    return f"{key.replace('_', ' ')} {value:,.0f}"


def _counter_tables(rows: Sequence[Figures]) -> Iterator[Table]:
    present = list(dict.fromkeys(key for row in rows for key in row.counters))
    keys = {key: title for key, title in _COUNTERS.items() if key in present}
    cpus = {key: key[:-3] for key in present if re.fullmatch(r"cpu\d+_ns", key)}

    def table(title: str, is_per_op: bool) -> Table:
        def cell(row: Figures, key: str) -> str:
            if key not in row.counters or not row.ops:
                return ""
            value = row.counters[key] / (row.ops if is_per_op else 1)
            if key in cpus:
                return duration(value / 1e9)
            return figure(value) if is_per_op else f"{value:,.0f}"

        headings = ["Row", *(f">{each}" for each in (keys | cpus).values())]
        return Table(
            [title], headings, [[r.name, *(cell(r, k) for k in keys | cpus)] for r in rows]
        )

    yield table(
        "Counters, for one run (hits and misses in 4 KB blocks, reads of the device)", False
    )
    yield table("Counters, for each operation", True)


def comparison_table(results: Results, comparison: Comparison) -> Table:
    rows = []
    for before, after, ratio, low, high, verdict in comparison.rows:
        rows.append(
            [
                *(after.name, figure(before.value or 0), figure(after.value or 0)),
                *(after.measure.unit, f"{figure(ratio)}x" if ratio else ""),
                f"{figure(low)} to {figure(high)}" if low and high else "",
                verdict,
            ]
        )
    titles = [f"{mark}: {describe(side)}" for mark, side in zip("AB", results.sides, strict=True)]
    headings = ["Row", ">A", ">B", "Unit", ">B's cost", ">Interval", "Verdict"]
    return Table(titles, headings, rows)


def comparison_notes(results: Results, comparison: Comparison) -> list[str]:
    notes = []
    if any(row.low for row in comparison.rows):
        notes.append(f"The intervals hold together with {CONFIDENCE:.0%} confidence.")
        if not results.interleaved:
            notes.append(
                f"The sides did not take turns, so {ASSUMED_DRIFT:.0%} is allowed for a change in "
                "the host. --vs measures that away."
            )
    if any(row.ratio and not row.low for row in comparison.rows):
        notes.append("A row with one run on a side has no interval, and so no verdict.")
    return notes


def as_text(tables: Sequence[Table], notes: Sequence[str]) -> str:
    blocks = [
        "\n".join([*map(printable, titles), *columns(headings, rows)])
        for titles, headings, rows in tables
    ]
    return "\n\n".join([*blocks, *filter(None, ["\n".join(notes)])]) + "\n"


def as_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(plain, cells))} |"

    blocks = []
    for titles, headings, rows in tables:
        rule = f"|{'|'.join('--:' if each.startswith('>') else '---' for each in headings)}|"
        heading = line([each.removeprefix(">") for each in headings])
        blocks += [*map(plain, titles), "\n".join([heading, rule, *map(line, rows)])]
    listed = "\n".join(f"- {plain(each)}" for each in notes)
    return "\n\n".join([*blocks, *filter(None, [listed])]) + "\n"
