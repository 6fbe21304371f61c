"""Plain columns of text."""

from collections.abc import Iterable, Sequence

from guestprof.output.text import printable


def columns(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """A heading that starts with `>` is of a column that lines up on the right."""
    table = [[each.removeprefix(">") for each in heading]]
    table += [[printable(str(cell)) for cell in row] for row in rows]
    forms = [
        f"{'>' if title.startswith('>') else '<'}{max(len(row[at]) for row in table)}"
        for at, title in enumerate(heading)
    ]
    return ["  ".join(map(format, row, forms)).rstrip() for row in table]
