"""Weights beside source lines and instructions."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from guestprof.analysis.listing import ListedInstruction
from guestprof.analysis.places import LineWeight
from guestprof.output.scale import Scale
from guestprof.output.table import Row, aligned, file_name
from guestprof.output.text import percent
from guestprof.profile.model import Frame

_GAP = Row([], "...")
# From this share of the function, a line stands out.
_HOT = 0.05
_TEXT_COLUMN = 44


class Annotated(NamedTuple):
    text: str
    is_hot: bool


class Annotator:
    """Shares are of the function's `total`. Only `context` lines round each weight are shown."""

    def __init__(self, scale: Scale, total: float, context: int | None) -> None:
        self._scale, self._total, self._context = scale, total, context

    def source(self, rows: Sequence[LineWeight], text: Sequence[str]) -> list[Annotated]:
        """Of one file. Without its `text`, the lines' numbers stand alone."""
        weights = {row.line: row for row in rows}
        shown = []
        for number in self._near(weights, range(1, len(text) + 1), default=8):
            row, figures = weights.get(number or -1), self._figures(0, 0)
            if number is None:
                shown.append((_GAP, 0))
                continue
            if row:
                figures = self._figures(row.own, row.total)
            line = text[number - 1].expandtabs() if 0 < number <= len(text) else ""
            shown.append((Row([*figures, [str(number or "?")]], line), row.total if row else 0))
        return self._table("Line", "Source", shown)

    def instructions(
        self, rows: Sequence[ListedInstruction], functions: Collection[str]
    ) -> list[Annotated]:
        shown, last_place = [], ""
        sampled = [index for index, row in enumerate(rows) if row.total]
        for index in self._near(sampled, range(len(rows)), default=12):
            if index is None:
                shown.append((_GAP, 0))
                last_place = ""
                continue
            address, text, frames, own, total = rows[index]
            place = _place(frames, functions)
            text = f"{text:<{_TEXT_COLUMN}}  {place * (place != last_place)}".rstrip()
            shown.append((Row([*self._figures(own, total), [f"{address:x}"]], text), total))
            last_place = place
        return self._table("Address", "Instruction", shown)

    def _near(self, marked: Collection[int], whole: range, default: int) -> Iterator[int | None]:
        """In order, with None where some are left out between."""
        reach = default if self._context is None else self._context
        last = None
        for mark in sorted(marked):
            start = max(mark - reach, whole.start, whole.start if last is None else last + 1)
            for each in sorted({*range(start, min(mark + reach + 1, whole.stop)), mark}):
                if last is None or each > last:
                    if last is not None and each > last + 1 and whole:
                        yield None
                    yield (last := each)

    def _figures(self, own: float, total: float) -> list[list[str]]:
        return [
            [self._scale.plain(each), percent(each, self._total)] if each else []
            for each in (own, total)
        ]

    def _table(self, key: str, title: str, rows: Sequence[tuple[Row, int]]) -> list[Annotated]:
        heading = Row([["Self", "%"], ["Total", "%"], [key]], title)
        lines = aligned(heading, [row for row, _ in rows])
        hot = [False, *(weight >= _HOT * self._total for _, weight in rows)]
        return list(map(Annotated, lines, hot))


def _place(frames: Sequence[Frame], functions: Collection[str]) -> str:
    """The function's own line, and what was inlined there."""
    ours = next((frame for frame in frames if frame.function in functions), frames[-1])
    line = f"{file_name(ours.file)}:{ours.line}" if ours.line else ""
    return line + f", in {frames[0].function}" * (frames[0] is not ours)
