"""Keeping names from guests and files as plain text."""


def printable(text: str) -> str:
    """Control characters are spelled out, so that a name cannot drive a terminal or break XML."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def percent(part: float, whole: float) -> str:
    return f"{100 * part / whole:.1f}%" if whole else "0.0%"
