"""Keeping names as text in Markdown."""

import re

from guestprof.output.text import printable


def plain(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$@!]", r"\\\g<0>", printable(text))


def code(name: str) -> str:
    """For a table's cell."""
    name = printable(name).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
    return f"{fence} {name} {fence}" if "`" in name else f"`{name}`"
