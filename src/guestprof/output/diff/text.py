"""Laying out a comparison as a table for the terminal, and in Markdown."""

from collections.abc import Callable, Iterator, Sequence

from guestprof.analysis.diff.change import Verdict
from guestprof.analysis.diff.comparison import Comparison
from guestprof.output.diff import words
from guestprof.output.diff.numbers import Cells
from guestprof.output.diff.sections import HEADINGS, Section, self_changes
from guestprof.output.markdown import code, plain
from guestprof.output.short_names import LEAST_ROOM, short_names, shorten
from guestprof.output.text import printable, wrapped

# Adds colour to a line, given the line and its verdict. A heading's verdict is None.
Painter = Callable[[str, Verdict | None], str]

_WIDEST_TEXT = 100


def diff_table(
    comparison: Comparison, sections: Sequence[Section], paint: Painter, width: int | None
) -> str:
    """Return the text for a terminal. Long names are shortened if there is a `width` to fit.

    The first line has the whole verdict, however long. Warnings go to standard error, so not here.
    """
    all_cells = [HEADINGS, *(row.cells for section in sections for row in section.rows)]
    *figure_widths, verdict_width = (max(map(len, each)) for each in zip(*all_cells, strict=True))
    room = max((width or 0) - sum(figure_widths) - verdict_width - 2 * len(HEADINGS), LEAST_ROOM)
    names = (printable(row.name) for section in sections for row in section.rows)
    short = short_names(dict.fromkeys(names, room)) if width else {}

    def line(cells: Cells, name: str) -> str:
        figures, name = map(str.rjust, cells.figures, figure_widths), printable(name)
        return "  ".join([*figures, cells.verdict.ljust(verdict_width), short.get(name, name)])

    def paragraph(text: str, indent: int = 0) -> list[str]:
        return wrapped(printable(text), min(width or _WIDEST_TEXT, _WIDEST_TEXT), indent)

    shown = _in_sentence if width else str
    lines = [
        paint(printable(words.conclusion(comparison, shown)), None),
        "",
        *paragraph(f"Before: {words.side(comparison.before, comparison.with_idle)}", indent=8),
        *paragraph(f"After:  {words.side(comparison.after, comparison.with_idle)}", indent=8),
        *paragraph(words.basis(comparison)),
    ]
    for title, name_heading, rows, left_out in sections:
        lines += ["", paint(title, None), paint(line(HEADINGS, name_heading), None)]
        lines += [paint(line(row.cells, row.name), row.change.verdict) for row in rows]
        if left_out:
            lines.append(f"... and {left_out:,} more; -n 0 shows all.")
    notes = words.notes(comparison, self_changes(sections), shown)
    lines += [""] if notes else []
    for note in notes:
        lines += paragraph(f"Note: {note}", indent=6)
    return "\n".join([*lines, ""])


def _in_sentence(name: str) -> str:
    return shorten(name, words.NAME_IN_SENTENCE)


def diff_markdown(comparison: Comparison, sections: Sequence[Section]) -> str:
    """Return a Markdown report that stands alone, with the conclusion and the warnings first."""
    lines = [
        f"**{plain(words.conclusion(comparison, _in_sentence))}**",
        "",
        f"- Before: {plain(words.side(comparison.before, comparison.with_idle))}",
        f"- After: {plain(words.side(comparison.after, comparison.with_idle))}",
        f"- {plain(words.basis(comparison))}",
        *(f"- **Warning:** {plain(str(each))}" for each in comparison.merged_notices),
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
