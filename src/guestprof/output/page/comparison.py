"""A comparison as a page: its verdict, its differential flame graph and its tables."""

from collections.abc import Sequence

from guestprof.analysis.diff.comparison import Comparison
from guestprof.output.diff import words
from guestprof.output.diff.sections import HEADINGS, Section, self_changes
from guestprof.output.page.shell import html_page, html_text


def diff_html(comparison: Comparison, sections: Sequence[Section], svg: str, title: str) -> str:
    """Return the page. `svg` is the graph as a whole file, whose XML prologue is dropped."""
    notes = words.footnotes(comparison, self_changes(sections))
    body = [
        f'<section><h2 id="conclusion">{html_text(words.conclusion(comparison))}</h2>',
        f"<p>{html_text(words.basis(comparison))}</p>",
        *(f'<p class="faint">{html_text(note)}</p>' for note in notes),
        f"</section><section>{svg[svg.index('<svg') :]}</section>",
        *map(_table, sections),
    ]
    sides = [
        f"Before: {words.side(comparison.before, comparison.with_idle)}",
        f"After: {words.side(comparison.after, comparison.with_idle)}",
    ]
    return html_page(
        title,
        summary=sides,
        cautions=comparison.warnings,
        body="\n".join(body),
        style_sheet="comparison.css",
    )


def _table(section: Section) -> str:
    """Return the markup for one of the comparison's tables."""
    parts = [
        f"<section><h2>{html_text(section.title)}</h2><table><thead><tr>",
        *(f"<th>{each}</th>" for each in HEADINGS.figures),
        f'<th class="words">{HEADINGS.verdict}</th>',
        f'<th class="words">{section.name_heading}</th></tr></thead><tbody>',
    ]
    for name, change, cells in section.rows:
        parts += [
            f'<tr class="{change.verdict}">',
            *(f"<td>{html_text(each)}</td>" for each in cells.figures),
            f'<td class="words verdict">{cells.verdict}</td>',
            f'<td class="name" title="{html_text(name)}">{html_text(name)}</td></tr>\n',
        ]
    more = f'<p class="faint">… and {section.left_out:,} more.</p>' if section.left_out else ""
    return f"{''.join(parts)}</tbody></table>{more}</section>"
