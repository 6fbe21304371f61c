"""The frame of every page: its head, its title, its summary and the button for the theme."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from guestprof.notices import Level, Notice
from guestprof.output.text import printable

# Whatever a name holds, the page can then load nothing and send nothing.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def html_text(words: str) -> str:
    """Return text that is safe in markup, with control characters spelled out."""
    return escape(printable(words))


def asset(name: str) -> str:
    """Return a script, style sheet or piece of markup that is installed with this package."""
    return (files(__package__) / name).read_text("utf-8")


def html_page(
    title: str,
    *,
    lead: str = "",
    summary: Sequence[str],
    cautions: Sequence[Notice],
    body: str,
    style_sheet: str,
) -> str:
    """Return a whole page. `lead` and `body` are markup, and `style_sheet` names an asset."""
    summaries = "".join(f'<p class="summary">{html_text(line)}</p>' for line in summary)
    warnings_first = sorted(cautions, key=lambda each: each.level is not Level.WARNING)
    notices = "".join(
        f'<p class="caution {each.level}"><b>{each.level.title()}:</b> {html_text(str(each))}</p>'
        for each in warnings_first
    )
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<link rel="icon" href="data:,">',
        f"<title>{html_text(title)} · guestprof</title>",
        f"<style>{asset('shell.css')}{asset(style_sheet)}</style>",
        f"<header><div><h1>{html_text(title)}</h1>{'' if lead else summaries}</div>",
        '<button id="theme">Light or dark</button></header>',
        lead and lead + summaries,
        notices and f'<div id="cautions">{notices}</div>',
        f"<script>{asset('theme.js')}</script>",
        body,
        "</html>\n",
    ]
    return "\n".join(parts)
