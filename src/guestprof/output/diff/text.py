"""Laying out a comparison as a table for the terminal, and in Markdown."""

from collections.abc import Callable, Iterator, Sequence
from textwrap import wrap

from guestprof.analysis.diff.change import Verdict
from guestprof.analysis.diff.comparison import Comparison
from guestprof.output.diff import words
from guestprof.output.diff.numbers import Cells
from guestprof.output.diff.sections import HEADINGS, Section, self_changes
from guestprof.output.markdown import code, plain
from guestprof.output.text import printable

# Adds colour to a line, given the line and its verdict. A heading's verdict is None.
Painter = Callable[[str, Verdict | None], str]

_WIDTH = 100


def diff_table(comparison: Comparison, sections: Sequence[Section], paint: Painter) -> str:
    """Return the text for a terminal. It has no warnings, as those go to standard error."""
    lines = [
        f"Before: {printable(words.side(comparison.before, comparison.with_idle))}",
        f"After:  {printable(words.side(comparison.after, comparison.with_idle))}",
        *wrap(words.basis(comparison), _WIDTH),
    ]
    all_cells = [HEADINGS, *(row.cells for section in sections for row in section.rows)]
    *figure_widths, verdict_width = (max(map(len, each)) for each in zip(*all_cells, strict=True))

    def line(cells: Cells, name: str) -> str:
        figures = map(str.rjust, cells.figures, figure_widths)
        return "  ".join([*figures, cells.verdict.ljust(verdict_width), printable(name)])

    for title, name_heading, rows, left_out in sections:
        lines += ["", paint(title, None), paint(line(HEADINGS, name_heading), None)]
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
    """Return a Markdown report that stands alone, with the conclusion and the warnings first."""
    lines = [
        f"**{plain(words.conclusion(comparison))}**",
        "",
        f"- Before: {plain(words.side(comparison.before, comparison.with_idle))}",
        f"- After: {plain(words.side(comparison.after, comparison.with_idle))}",
        f"- {plain(words.basis(comparison))}",
        *(f"- **Warning:** {plain(each)}" for each in comparison.warnings),
    ]
    for section in sections:
        lines += ["", f"#### {section.title}", "", *_markdown_table(section)]
    notes = words.footnotes(comparison, self_changes(sections))
    return "\n".join([*lines, "", *(f"- {plain(note)}" for note in notes), ""])


def _markdown_table(section: Section) -> Iterator[str]:
    yield f"| {' | '.join([section.name_heading, *HEADINGS])} |"
    yield "|---|--:|--:|--:|--:|--:|---|"
    for name, change, cells in section.rows:
        verdict = cells.verdict if change.verdict == "unclear" else f"**{cells.verdict}**"
        yield f"| {' | '.join([code(name), *cells.figures, verdict])} |"
    if section.left_out:
        yield f"\n... and {section.left_out:,} more."
