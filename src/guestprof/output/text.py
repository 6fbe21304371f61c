"""Small helpers for text, which keep names from guests and files as plain text."""

import re
import textwrap
from collections.abc import Callable

# Gives a piece of text a terminal's style, such as bold. `str` leaves it plain.
Styler = Callable[[str], str]


def printable(text: str) -> str:
    """Spell control characters out, so that a name cannot drive a terminal or break XML."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def wrapped(text: str, width: int, indent: int = 0) -> list[str]:
    """Return a paragraph's lines, all but the first indented. No name or flag is broken."""
    return textwrap.wrap(
        text, width, subsequent_indent=" " * indent, break_on_hyphens=False, break_long_words=False
    )


def wrapped_at_commas(text: str, width: int) -> list[str]:
    """Return a list's lines. An item is broken only if it is too long for a line of its own."""
    lines: list[str] = []
    for item in re.split("(?<=,) ", text):
        if lines and len(joined := f"{lines[-1]} {item}") <= width:
            lines[-1] = joined
        else:
            lines += wrapped(item, width)
    return lines


def percent(part: float, whole: float) -> str:
    """Return a share as in `12.5%`. Any share of nothing is `0.0%`."""
    return f"{100 * part / whole:.1f}%" if whole else "0.0%"
