"""Tables: figures on the left, then a name, then where that is."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.output.scale import Scale
from guestprof.output.short_names import short_names
from guestprof.output.text import printable

# Longer names push their own place to the right, and not everyone's.
_ALIGNED_UP_TO = 44
# On a narrow terminal, a line that wraps is better than a name that says nothing.
_LEAST_ROOM = 28


class Row(NamedTuple):
    # Groups of cells. A row may have fewer groups than its heading.
    figures: Sequence[Sequence[str]]
    name: str
    place: str = ""
    indent: str = ""


def aligned(heading: Row, rows: Sequence[Row], width: int | None = None) -> Iterator[str]:
    """The heading, then a line for each row. Names are shortened if there is a `width` to fit."""
    if not any(row.place for row in rows):
        heading = heading._replace(place="")
    rows = [heading, *rows]
    figures = list(_figures(rows))
    rooms: dict[str, int] = {}
    for row in rows if width else ():
        left = (width or 0) - len(figures[0]) - 2 - len(row.indent)
        room = max(left - (len(row.place) + 2) * bool(row.place), _LEAST_ROOM)
        name = printable(row.name)
        rooms[name] = min(room, rooms.get(name, room))
    short = short_names(rooms)
    names = [row.indent + short.get(name := printable(row.name), name) for row in rows]
    column = max(len(name) for name in names if len(name) <= _ALIGNED_UP_TO)
    for row, numbers, name in zip(rows, figures, names, strict=True):
        line = f"{numbers}  {name:<{column}}  {printable(row.place)}".rstrip()
        if width and len(line) > width:
            line = f"{numbers}  {name}  {printable(row.place)}".rstrip()
        yield line


def _figures(rows: Sequence[Row]) -> Iterator[str]:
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
    return (path or "").replace("\\", "/").rpartition("/")[2]


def table_lines(rows: Sequence[FunctionWeight], whole: int) -> Iterator[str]:
    """For a live view, whose columns must stay where they are as the figures change."""
    scale, digits = Scale(whole), max(len(f"{whole:,}"), len("Total"))
    titles = [[title.rjust(digits), "%".rjust(len("100.0%"))] for title in ("Self", "Total")]
    return aligned(
        Row(titles, "Function", "File"),
        [
            Row([scale.cells(own), scale.cells(total)], name, file_name(file))
            for name, own, total, file in rows
        ],
    )
