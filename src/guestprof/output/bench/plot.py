"""An SVG picture of ratios, and of how single operations' times are distributed."""

import math
from collections.abc import Callable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from guestprof.bench.comparing import Comparison
from guestprof.bench.summary import Figures
from guestprof.bench.model import Results
from guestprof.output.amounts import duration
from guestprof.output.bench.tables import describe, figure
from guestprof.output.text import printable

MARK = "Drawn by guestprof bench"

_WIDTH, _LEFT, _RIGHT, _ROW, _CURVE = 900, 190, 730, 22, 130
_MOST_POINTS, _MOST_TICKS = 400, 9
_SIDES = ("#6b7480", "#d9730d")
_VERDICTS = {"slower": "#c4372c", "faster": "#1f6fb5"}
_SHEET = (
    "text { font: 12px system-ui, 'DejaVu Sans', sans-serif; fill: #1d232b; }"
    ".title { font-weight: 600; } .faint { fill: #5c6570; }"
)


class _Mark(NamedTuple):
    name: str
    middle: float
    low: float
    high: float
    words: str
    colour: str = _SIDES[0]


class _Picture:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.y = 10.0

    def text(self, x: float, y: float, words: str, more: str = "") -> None:
        self.parts.append(f'<text x="{x:.1f}" y="{y:.1f}" {more}>{escape(printable(words))}</text>')

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> None:
        places = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.parts.append(
            f'<polyline points="{places}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        )

    def title(self, words: str) -> None:
        self.text(16, self.y + 28, words, 'class="title"')
        self.y += 40

    def axis(
        self, least: float, most: float, height: float, label: Callable[[float], str]
    ) -> Callable[[float], float]:
        """Draws a logarithmic grid from `y` down. Returns where a value lies on it."""
        low, high = math.log(least / 1.1), math.log(most * 1.1)

        def place(value: float) -> float:
            share = (math.log(value) - low) / (high - low)
            return _LEFT + (_RIGHT - _LEFT) * min(max(share, 0), 1)

        for tick in _ticks(least / 1.1, most * 1.1):
            self.line([(place(tick), self.y), (place(tick), self.y + height)], "#e2e0da")
            where = place(tick), self.y + height + 15
            self.text(*where, label(tick), 'class="faint" text-anchor="middle"')
        return place

    def marks(self, marks: Sequence[_Mark], least: float, most: float) -> None:
        height = _ROW * len(marks)
        place = self.axis(min(least, 1), max(most, 1), height, lambda tick: f"{tick:g}x")
        self.line([(place(1), self.y), (place(1), self.y + height)], "#1d232b")
        for name, middle, low, high, words, colour in marks:
            y = self.y + _ROW / 2
            self.text(_LEFT - 10, y + 4, name, 'text-anchor="end"')
            self.line([(place(low), y), (place(high), y)], colour, 2)
            self.parts.append(
                f'<circle cx="{place(middle):.1f}" cy="{y}" r="4.5" fill="{colour}"/>'
            )
            self.text(_RIGHT + 12, y + 4, words)
            self.y += _ROW
        self.y += 20

    def curves(self, rows: Sequence[tuple[str, list[float]]]) -> None:
        every = [max(each, 1) for _, times in rows for each in (times[0], times[-1])]
        place = self.axis(min(every), max(every), _CURVE, lambda ns: duration(ns / 1e9))
        for share in (0, 0.5, 1):
            y = self.y + _CURVE * (1 - share)
            self.line([(_LEFT, y), (_RIGHT, y)], "#e2e0da")
            self.text(_LEFT - 10, y + 4, f"{share:.0%}", 'class="faint" text-anchor="end"')
        for colour, times in rows:
            ranks = [*range(0, len(times), len(times) // _MOST_POINTS + 1), len(times) - 1]
            points = [
                (place(max(times[rank], 1)), self.y + _CURVE * (1 - done / len(times)))
                for rank in ranks
                for done in (rank, rank + 1)
            ]
            self.line(points, colour, 2)
        self.y += _CURVE + 20


def _ticks(least: float, most: float) -> list[float]:
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    for digits in ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9), (1, 2, 5), (1,)):
        every = (digit * 10.0**power for power in powers for digit in digits)
        if len(ticks := [each for each in every if least <= each <= most]) <= _MOST_TICKS:
            break
    return ticks[:: len(ticks) // (_MOST_TICKS + 1) + 1]


def _ratios(comparison: Comparison) -> Iterator[_Mark]:
    for _, row, ratio, low, high, verdict in comparison.rows:
        if ratio:
            words, colour = f"{figure(ratio)}x, {verdict}", _VERDICTS.get(verdict, _SIDES[0])
            yield _Mark(row.name, ratio, low or ratio, high or ratio, words, colour)


def _spreads(rows: Sequence[Figures]) -> Iterator[_Mark]:
    for row in rows:
        if row.value and not row.is_probe:
            ends = min(row.values) / row.value, max(row.values) / row.value
            yield _Mark(row.name, 1, *ends, f"{figure(row.value)} {row.measure.unit}")


def plot(results: Results, comparison: Comparison | None) -> str:
    picture, colours = _Picture(), _SIDES[-len(results.sides) :]
    sides = [{row.key: Figures(row) for row in side.rows} for side in results.sides]
    for letter, side, colour in zip("AB", results.sides, colours, strict=False):
        picture.y += 18
        picture.line([(16, picture.y - 4), (36, picture.y - 4)], colour, 3)
        picture.text(44, picture.y, f"{letter}: " * bool(comparison) + describe(side))
    if comparison and (marks := list(_ratios(comparison))):
        picture.title("B's cost against A's, with its interval. To the right is slower.")
        middles = [each.middle for each in marks]
        # One wide interval must not squeeze all the rest.
        least = max(min(each.low for each in marks), min(middles) / 2)
        picture.marks(marks, least, min(max(each.high for each in marks), 2 * max(middles)))
    elif marks := list(_spreads(list(sides[-1].values()))):
        picture.title("The least and the greatest run, against the median")
        picture.marks(marks, min(each.low for each in marks), max(each.high for each in marks))
    for key in sides[-1]:
        pairs = zip(colours, sides, strict=True)
        if rows := [
            (c, side[key].samples) for c, side in pairs if key in side and side[key].samples
        ]:
            picture.title(f"{key[1]}: the share of operations that took at most this long")
            picture.curves(rows)
    height = picture.y + 10
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height:.0f}" '
            f'viewBox="0 0 {_WIDTH} {height:.0f}">',
            f"<desc>{MARK}</desc><style>{_SHEET}</style>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *picture.parts,
            "</svg>\n",
        ]
    )
