"""Escaping text and names, so that Markdown shows them as they are."""

import re

from guestprof.output.text import printable


def plain(text: str) -> str:
    """Return text with a backslash before each character that Markdown could act on."""
    return re.sub(r"[\\`*_\[\]<>|&~$@!]", r"\\\g<0>", printable(text))


def code(name: str) -> str:
    """Return a name as a code span that is safe in a table's cell."""
    name = printable(name).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"{fence} {name} {fence}" if "`" in name else f"`{name}`"
