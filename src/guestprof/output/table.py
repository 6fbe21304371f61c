"""Laying out tables whose rows have figures, then a name, and then a place such as a file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.output.scale import Scale
from guestprof.output.short_names import short_names
from guestprof.output.text import printable

# A longer name pushes only its own place to the right, and does not widen the column.
_ALIGNED_UP_TO = 44
# On a narrow terminal, a line that wraps is better than a name that says nothing.
_LEAST_ROOM = 28


class Row(NamedTuple):
    """One row of a table, or its heading. `indent` goes before the name, and is never shortened."""

    # Groups of cells. A row may have fewer groups than its heading.
    figures: Sequence[Sequence[str]]
    name: str
    place: str = ""
    indent: str = ""


def aligned(heading: Row, rows: Sequence[Row], width: int | None = None) -> Iterator[str]:
    """Yield the heading, then a line for each row. Names are shortened to fit a `width`."""
    if not any(row.place for row in rows):
        heading = heading._replace(place="")
    rows = [heading, *rows]
    figures = list(_figures(rows))
    short = short_names(_rooms(rows, width - len(figures[0]) - 2)) if width else {}
    names = [row.indent + short.get(name := printable(row.name), name) for row in rows]
    column = max(len(name) for name in names if len(name) <= _ALIGNED_UP_TO)
    for row, numbers, name in zip(rows, figures, names, strict=True):
        line = f"{numbers}  {name:<{column}}  {printable(row.place)}".rstrip()
        if width and len(line) > width:
            line = f"{numbers}  {name}  {printable(row.place)}".rstrip()
        yield line


def _rooms(rows: Sequence[Row], width: int) -> dict[str, int]:
    """Return how many characters each name may take, if it shares `width` with indent and place."""
    rooms: dict[str, int] = {}
    for row in rows:
        place_width = len(row.place) + 2 if row.place else 0
        room = max(width - len(row.indent) - place_width, _LEAST_ROOM)
        name = printable(row.name)
        rooms[name] = min(room, rooms.get(name, room))
    return rooms


def _figures(rows: Sequence[Row]) -> Iterator[str]:
    """Yield each row's figures as text of one length, with two spaces between groups."""
    sizes = [[0] * len(group) for group in rows[0].figures]
    for row in rows:
        for size, group in zip(sizes, row.figures, strict=False):
            size[: len(group)] = map(max, size, map(len, group))
    whole = sum(sum(size) + len(size) + 1 for size in sizes) - 2
    for row in rows:
        groups = (
            " ".join(map(str.rjust, group or [""] * len(size), size))
            for size, group in zip(sizes, row.figures, strict=False)
        )
        yield "  ".join(groups).ljust(whole)


def file_name(path: str | None) -> str:
    """Return the last part of a Unix or Windows path, or nothing for None."""
    return (path or "").replace("\\", "/").rpartition("/")[2]


def table_lines(rows: Sequence[FunctionWeight], whole: int) -> Iterator[str]:
    """Return the table of functions for a live view, whose columns stay put as figures change."""
    scale, digits = Scale(whole), max(len(f"{whole:,}"), len("Total"))
    titles = [[title.rjust(digits), "%".rjust(len("100.0%"))] for title in ("Self", "Total")]
    return aligned(
        Row(titles, "Function", "File"),
        [
            Row([scale.cells(own), scale.cells(total)], name, file_name(file))
            for name, own, total, file in rows
        ],
    )
