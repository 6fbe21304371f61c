"""A comparison as a page: its verdict, its differential flame graph and its tables."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guestprof.analysis.diff.comparison import Comparison
from guestprof.output.diff import words
from guestprof.output.diff.numbers import number_format
from guestprof.output.diff.sections import HEADINGS, Section, self_changes
from guestprof.output.page.packing import function_values, scripts_with_data
from guestprof.output.page.shell import asset, html_page, html_text
from guestprof.output.short_names import shorten

# The columns that give way to names in a narrow window, as classes of comparison.css.
_CLASSES = ("wide", "wide", "", "", "wider")
_SIGNS = {"less": 1, "more": 2, "unclear": 0}


def diff_html(comparison: Comparison, sections: Sequence[Section], title: str) -> str:
    """Return the page."""
    shown = partial(shorten, room=words.NAME_IN_SENTENCE)
    is_harm = comparison.can_show_slowdown
    lead = (
        f'<p id="conclusion" class="{comparison.whole.verdict if is_harm else "unclear"}">'
        f"{html_text(words.conclusion(comparison, shown))}</p>"
    )
    notes = words.footnotes(comparison, self_changes(sections))
    body = [
        asset("graph.html"),
        *map(_table, sections),
        "<section><h2>How to read this</h2>",
        *(f'<p class="faint">{html_text(note)}</p>' for note in [words.basis(comparison), *notes]),
        "</section>",
        _scripts(comparison),
    ]
    sides = [
        f"Before: {words.side(comparison.before, comparison.with_idle)}",
        f"After: {words.side(comparison.after, comparison.with_idle)}",
    ]
    return html_page(
        title,
        lead=lead,
        summary=sides,
        cautions=comparison.merged_notices,
        body="\n".join(body),
        style_sheet="comparison.css",
    )


def _scripts(comparison: Comparison) -> str:
    """Return the scripts with their data, which become the fields of comparison.js's `Sides`."""
    stacks, numbers = comparison.stacks, number_format(comparison)
    distinct, places = stacks.paths.merged()
    paths, rows = stacks.paths.chosen(distinct), {row.name: row for row in comparison.functions}
    files = {row.name: row.file for row in comparison.functions if row.file}
    values = function_values(paths, files, {name: {file} for name, file in files.items()}) | {
        "unit": numbers.unit,
        "decimals": numbers.decimals,
        "hasVerdicts": comparison.has_intervals,
        "wholeVerdict": _SIGNS[comparison.whole.verdict],
    }
    verdicts = [
        _SIGNS[rows[name].own.verdict] | _SIGNS[rows[name].total.verdict] if name in rows else 0
        for name in paths.functions
    ]
    arrays: dict[str, NDArray[Any]] = {
        "steps": paths.steps,
        "lengths": paths.lengths,
        "verdicts": np.array(verdicts),
        "before": np.bincount(places, stacks.before) * numbers.factor,
        "after": np.bincount(places, stacks.after) * numbers.factor,
    }
    return scripts_with_data(["comparison"], values, arrays)


def _table(section: Section) -> str:
    """Return the markup for one of the comparison's tables."""
    figures = zip(HEADINGS.figures, _CLASSES, strict=True)
    parts = [
        f"<section><h2>{html_text(section.title)}</h2><table><thead><tr>",
        f'<th class="words">{section.name_heading}</th>',
        *(f'<th class="{kind}">{each}</th>' for each, kind in figures),
        f'<th class="words">{HEADINGS.verdict}</th></tr></thead><tbody>',
    ]
    for name, change, cells in section.rows:
        text, figures = html_text(name), zip(cells.figures, _CLASSES, strict=True)
        parts += [
            f'<tr class="{change.verdict}">',
            f'<td class="name" title="{text}"><button>{text}</button></td>',
            *(f'<td class="{kind}">{html_text(each)}</td>' for each, kind in figures),
            f'<td class="words verdict">{cells.verdict}</td></tr>\n',
        ]
    more = f'<p class="faint">… and {section.left_out:,} more.</p>' if section.left_out else ""
    return f"{''.join(parts)}</tbody></table>{more}</section>"
