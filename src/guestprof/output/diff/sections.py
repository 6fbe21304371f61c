"""A comparison as tables of text, which the terminal, Markdown and the page each lay out."""

from collections.abc import Sequence
from typing import NamedTuple

from guestprof.analysis.diff.change import Change, by_importance
from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.diff.counters import CounterChange
from guestprof.output.diff.numbers import Cells, number_format, unscaled_format

HEADINGS = Cells("Before", "After", "Change", "%", "Interval", "Verdict")


class SectionRow(NamedTuple):
    """One function or counter in a table."""

    name: str
    change: Change
    cells: Cells


class Section(NamedTuple):
    """One table. Its columns are those of HEADINGS, and one of names."""

    title: str
    name_heading: str
    rows: list[SectionRow]
    # How many more rows there would be without a limit.
    left_out: int


def sections(comparison: Comparison, limit: int | None, unclear_too: int) -> list[Section]:
    """Return the tables of self weights, of totals and, if there are any, of counters.

    A table of functions has `limit` rows, or all if that is 0. If it is None, the table has every
    clear change and `unclear_too` others.
    """
    numbers = number_format(comparison)
    unit = "% of each side" if comparison.basis.unit == "share" else numbers.unit
    found = []
    for title, changes in (
        ("Self", {row.name: row.own for row in comparison.functions}),
        ("Total", {row.name: row.total for row in comparison.functions}),
    ):
        ranked = [name for name, change in changes.items() if change.before or change.after]
        ranked.sort(key=lambda name: by_importance(changes[name]))
        if limit is None:
            clear = sum(changes[name].verdict != "unclear" for name in ranked)
            kept = ranked[: clear + unclear_too]
        else:
            kept = ranked[: limit or None]
        rows = [SectionRow(name, changes[name], numbers.cells(changes[name])) for name in kept]
        found.append(Section(f"{title} ({unit})", "Function", rows, len(ranked) - len(kept)))
    if comparison.counters:
        rows = [_counter_row(each, is_mean=comparison.has_repeats) for each in comparison.counters]
        found.append(Section("Counters", "Counter", rows, left_out=0))
    return found


def _counter_row(counter: CounterChange, *, is_mean: bool) -> SectionRow:
    remarks = ["mean"] if counter.is_gauge else []
    if counter.unit:
        remarks.append(counter.unit)
    name = f"{counter.name} ({', '.join(remarks)})" if remarks else counter.name
    numbers = unscaled_format(counter.change, counter.unit, is_mean=is_mean)
    return SectionRow(name, counter.change, numbers.cells(counter.change))


def self_changes(shown: Sequence[Section]) -> dict[str, Change]:
    """Return the changes that the table of self weights lists, by function."""
    return {row.name: row.change for row in shown[0].rows}
