"""What every page has round its content."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files

from guestprof.output.text import printable

# Whatever a name holds, the page can then load nothing and send nothing.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"


def text(words: str) -> str:
    return escape(printable(words))


def asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def html_page(
    title: str, summary: Sequence[str], notes: Sequence[str], body: str, sheet: str
) -> str:
    """`body` is markup, and `sheet` names its style sheet. The rest is plain text."""
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<link rel="icon" href="data:,">',
        f"<title>{text(title)} · guestprof</title>",
        f"<style>{asset('shell.css')}{asset(sheet)}</style>",
        f'<header><h1>{text(title)}</h1><button id="theme">Light or dark</button></header>',
        *(f'<p class="summary">{text(line)}</p>' for line in summary),
        *(f'<p class="caution">{text(note)}</p>' for note in notes),
        f"<script>{asset('theme.js')}</script>",
        body,
        "</html>\n",
    ]
    return "\n".join(parts)
