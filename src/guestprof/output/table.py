"""Laying out tables whose rows have figures, then a name, and then a place such as a file."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.output.scale import Scale
from guestprof.output.short_names import LEAST_ROOM, short_names
from guestprof.output.text import printable

# A longer name pushes only its own place to the right, and does not widen the column.
_ALIGNED_UP_TO, _USUAL_PLACE = 44, 14
_HAS_LINE = re.compile(r":\d+$")
# Figures give way until names have this much room. A group keeps its weight and its share.
_WANTED_ROOM, _LEAST_CELLS = 32, 2


class Row(NamedTuple):
    """One row of a table, or its heading. `indent` goes before the name, and is never shortened."""

    # Groups of cells. A row may have fewer groups than its heading.
    figures: Sequence[Sequence[str]]
    name: str
    place: str = ""
    indent: str = ""


def aligned(heading: Row, rows: Sequence[Row], width: int | None = None) -> Iterator[str]:
    """Yield the heading, then a line for each row.

    To fit a `width`, each group's last figures give way, then a row's place, and last its name.
    """
    if not any(row.place for row in rows):
        heading = heading._replace(place="")
    rows = [heading, *rows]
    figures = list(_figures(rows))
    needed = max(len(f"{row.indent}{row.name}  {row.place}".rstrip()) for row in rows)
    for group in reversed(range(len(heading.figures))):
        if width and width - len(figures[0]) - 2 < min(needed, _WANTED_ROOM):
            rows = [_with_fewer_cells(row, group) for row in rows]
            figures = list(_figures(rows))
    room = width - len(figures[0]) - 2 if width else None
    short = short_names(_rooms(rows, room)) if room is not None else {}
    names = [row.indent + short.get(name := printable(row.name), name) for row in rows]
    places = [printable(row.place) for row in rows]
    for_places = min(max(map(len, places)) + 2, _USUAL_PLACE)
    widest = _ALIGNED_UP_TO if room is None else min(_ALIGNED_UP_TO, room - for_places)
    column = max((len(name) for name in names if len(name) <= widest), default=0)
    for numbers, name, place in zip(figures, names, places, strict=True):
        # A place that is too long for its column ends at the right edge instead.
        to_edge = min(column, room - len(place) - 2) if room else column
        forms = [f"{numbers}  {name:<{max(to_edge, 0)}}  {place}"]
        if not _HAS_LINE.search(place):
            forms.append(f"{numbers}  {name}")
        yield next(
            (each for each in map(str.rstrip, forms) if len(each) <= (width or len(each))),
            forms[-1],
        )


def _with_fewer_cells(row: Row, group: int) -> Row:
    figures = [each[:_LEAST_CELLS] if at == group else each for at, each in enumerate(row.figures)]
    return row._replace(figures=figures)


def _rooms(rows: Sequence[Row], width: int) -> dict[str, int]:
    """Return how many characters each name may take. Only a place with a line keeps its room."""
    rooms: dict[str, int] = {}
    for row in rows:
        place_width = len(row.place) + 2 if _HAS_LINE.search(row.place) else 0
        room = max(width - len(row.indent) - place_width, LEAST_ROOM)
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


def table_lines(rows: Sequence[FunctionWeight], whole: int, width: int | None) -> Iterator[str]:
    """Return the table of functions for a live view, whose columns stay put as figures change."""
    scale, digits = Scale(whole), max(len(f"{whole:,}"), len("Total"))
    titles = [[title.rjust(digits), "%".rjust(len("100.0%"))] for title in ("Self", "Total")]
    return aligned(
        Row(titles, "Function", "File"),
        [
            Row([scale.cells(own), scale.cells(total)], name, file_name(file))
            for name, own, total, file in rows
        ],
        width,
    )
