"""A comparison as a page: its verdict, its differential flame graph and its tables."""

from collections.abc import Sequence

from guestprof.analysis.diff.comparison import Comparison
from guestprof.output.diff import words
from guestprof.output.diff.sections import Section, self_changes
from guestprof.output.page.shell import html_page, text


def diff_html(comparison: Comparison, sections: Sequence[Section], svg: str, title: str) -> str:
    notes = [words.interval_meaning(comparison)] * (comparison.whole.low is not None)
    notes += words.notes(comparison, self_changes(sections))
    body = [
        f'<section><h2 id="conclusion">{text(words.conclusion(comparison))}</h2>',
        f"<p>{text(words.basis(comparison))}</p>",
        *(f'<p class="faint">{text(note)}</p>' for note in notes),
        f"</section><section>{svg[svg.index('<svg') :]}</section>",
        *map(_table, sections),
    ]
    sides = [
        f"Before: {words.side(comparison.before, comparison.with_idle)}",
        f"After: {words.side(comparison.after, comparison.with_idle)}",
    ]
    doubts = [*words.warnings(comparison), *words.own_doubts(comparison)]
    return html_page(title, sides, doubts, "\n".join(body), "comparison.css")


def _table(section: Section) -> str:
    *figures, verdict, names = section.headings
    parts = [
        f"<section><h2>{text(section.title)}</h2><table><thead><tr>",
        *(f"<th>{each}</th>" for each in figures),
        f'<th class="words">{verdict}</th><th class="words">{names}</th></tr></thead><tbody>',
    ]
    for name, change, (*figures, verdict) in section.rows:
        parts += [
            f'<tr class="{change.verdict}">',
            *(f"<td>{text(each)}</td>" for each in figures),
            f'<td class="words verdict">{verdict}</td>',
            f'<td class="name" title="{text(name)}">{text(name)}</td></tr>\n',
        ]
    more = f'<p class="faint">… and {section.left_out:,} more.</p>' * bool(section.left_out)
    return f"{''.join(parts)}</tbody></table>{more}</section>"
