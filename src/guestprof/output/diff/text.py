"""A comparison for the terminal, and in Markdown."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import wrap

from guestprof.analysis.diff.comparison import Comparison, Verdict
from guestprof.output.diff import words
from guestprof.output.diff.sections import Section, self_changes
from guestprof.output.markdown import code, plain
from guestprof.output.text import printable

# Given a line and its verdict, or None for a heading.
Painter = Callable[[str, Verdict | None], str]

_WIDTH = 100
_VERDICT = 5


def diff_table(comparison: Comparison, sections: Sequence[Section], paint: Painter) -> str:
    lines = [
        f"Before: {printable(words.side(comparison.before, comparison.with_idle))}",
        f"After:  {printable(words.side(comparison.after, comparison.with_idle))}",
        *wrap(words.basis(comparison), _WIDTH),
    ]
    everything = [
        *(each.headings for each in sections),
        *(r.cells for s in sections for r in s.rows),
    ]
    widths = [max(len(cells[column]) for cells in everything) for column in range(_VERDICT + 1)]

    def line(cells: Sequence[str], name: str) -> str:
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[:_VERDICT], strict=False))
        return "  ".join([*figures, cells[_VERDICT].ljust(widths[_VERDICT]), printable(name)])

    for title, headings, rows, left_out in sections:
        lines += ["", paint(title, None), paint(line(headings, headings[-1]), None)]
        lines += [paint(line(row.cells, row.name), row.change.verdict) for row in rows]
        if left_out:
            lines.append(f"... and {left_out:,} more; -n 0 shows all.")
    lines += ["", *wrap(words.conclusion(comparison), _WIDTH)]
    for note in words.notes(comparison, self_changes(sections)):
        lines += wrap(
            printable(f"Note: {note}"),
            _WIDTH,
            subsequent_indent="      ",
            break_on_hyphens=False,
            break_long_words=False,
        )
    return "\n".join([*lines, ""])


def diff_markdown(comparison: Comparison, sections: Sequence[Section]) -> str:
    doubts = *words.warnings(comparison), *words.own_doubts(comparison)
    lines = [
        f"**{plain(words.conclusion(comparison))}**",
        "",
        f"- Before: {plain(words.side(comparison.before, comparison.with_idle))}",
        f"- After: {plain(words.side(comparison.after, comparison.with_idle))}",
        f"- {plain(words.basis(comparison))}",
        *(f"- **Warning:** {plain(each)}" for each in doubts),
    ]
    for section in sections:
        lines += ["", f"#### {section.title}", "", *_markdown_table(section)]
    notes = [words.interval_meaning(comparison)] * (comparison.whole.low is not None)
    notes += words.notes(comparison, self_changes(sections))
    return "\n".join([*lines, "", *(f"- {plain(note)}" for note in notes), ""])


def _markdown_table(section: Section) -> Iterator[str]:
    *headings, first = section.headings
    yield f"| {' | '.join([first, *headings])} |"
    yield "|---|--:|--:|--:|--:|--:|---|"
    for name, change, (*figures, verdict) in section.rows:
        stressed = verdict if change.verdict == "unclear" else f"**{verdict}**"
        yield f"| {' | '.join([code(name), *figures, stressed])} |"
    if section.left_out:
        yield f"\n... and {section.left_out:,} more."
