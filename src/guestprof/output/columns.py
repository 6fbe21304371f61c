"""Laying out rows of text in plain columns."""

from collections.abc import Iterable, Sequence

from guestprof.output.text import printable


def columns(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Return the heading and the rows as aligned lines.

    A column is aligned to the right if its heading starts with `>`, which is not shown.
    """
    table = [[each.removeprefix(">") for each in heading]]
    table += [[printable(str(cell)) for cell in row] for row in rows]
    forms = [
        f"{'>' if title.startswith('>') else '<'}{max(len(row[at]) for row in table)}"
        for at, title in enumerate(heading)
    ]
    return ["  ".join(map(format, row, forms)).rstrip() for row in table]
