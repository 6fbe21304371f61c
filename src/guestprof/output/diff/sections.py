"""A comparison as tables of text, which the terminal, Markdown and the page each lay out."""

from collections.abc import Sequence
from typing import NamedTuple

from guestprof.analysis.diff.comparison import Change, Comparison, by_importance
from guestprof.output.diff.numbers import figures_of, plain_figures


class Row(NamedTuple):
    name: str
    change: Change
    # Under the first six of a section's headings.
    cells: list[str]


class Section(NamedTuple):
    title: str
    # The last is that of the names.
    headings: list[str]
    rows: list[Row]
    left_out: int


def sections(comparison: Comparison, limit: int | None, unclear_too: int) -> list[Section]:
    """With no `limit`, every clear change and `unclear_too` others. A limit of 0 is none."""
    figures = figures_of(comparison)
    headings = ["Before", "After", "Change", "%", "Interval", "Verdict"]
    found = []
    for title, changes in (
        ("Self", [(row.name, row.own) for row in comparison.functions]),
        ("Total", [(row.name, row.total) for row in comparison.functions]),
    ):
        ranked = sorted(
            (each for each in changes if each[1].before or each[1].after),
            key=lambda each: by_importance(each[1]),
        )
        clear = sum(change.verdict != "unclear" for _, change in ranked)
        kept = ranked[: clear + unclear_too if limit is None else limit or None]
        rows = [Row(name, change, figures.cells(change)) for name, change in kept]
        heading = f"{title} ({'% of each side' if figures.unit == '%' else figures.unit})"
        found.append(Section(heading, [*headings, "Function"], rows, len(ranked) - len(kept)))
    if comparison.counters:
        rows = []
        for name, is_gauge, unit, change in comparison.counters:
            remarks = ", ".join(filter(None, ["mean" * is_gauge, unit]))
            cells = plain_figures(change, unit, comparison.has_repeats).cells(change)
            rows.append(Row(f"{name} ({remarks})" if remarks else name, change, cells))
        found.append(Section("Counters", [*headings, "Counter"], rows, 0))
    return found


def self_changes(shown: Sequence[Section]) -> list[tuple[str, Change]]:
    return [(row.name, row.change) for row in shown[0].rows]
