"""Draws a benchmark's report as SVG: ratios, and how single operations' times are distributed."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from typing import NamedTuple

from guestprof.bench.comparing import Comparison
from guestprof.bench.report import BenchReport
from guestprof.bench.summary import RowSummary
from guestprof.output.amounts import duration
from guestprof.output.bench.tables import describe_side, format_number
from guestprof.output.text import printable

# Every plot holds this text, which tells it from a file that must not be replaced.
MARK = "Drawn by guestprof bench"

# In pixels. Charts lie between _LEFT and _RIGHT, with their labels on either side.
_WIDTH, _LEFT, _RIGHT = 900, 190, 730
_ROW_HEIGHT, _CURVE_HEIGHT = 22, 130
_MOST_POINTS, _MOST_TICKS = 400, 9
# An axis reaches this factor beyond its least and its greatest value.
_AXIS_MARGIN = 1.1

_GREY, _GRID_COLOUR, _INK = "#6b7480", "#e2e0da", "#1d232b"
_BASELINE_COLOUR, _MEASURED_COLOUR = _GREY, "#d9730d"
_VERDICT_COLOURS = {"slower": "#c4372c", "faster": "#1f6fb5"}
_STYLE = (
    "text { font: 12px system-ui, 'DejaVu Sans', sans-serif; fill: #1d232b; }"
    ".title { font-weight: 600; } .faint { fill: #5c6570; }"
)


class _Interval(NamedTuple):
    """One row of a chart of ratios: a dot on a bar, with a name before it and a label after it."""

    name: str
    middle: float
    low: float
    high: float
    label: str
    colour: str = _GREY


class _Curve(NamedTuple):
    """The times of one side's single operations, in nanoseconds and in rising order."""

    colour: str
    times: list[float]


class _Picture:
    """An SVG picture that grows downwards. `y` is where the next thing is drawn."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        self.y = 10.0

    def text(self, x: float, y: float, words: str, attributes: str = "") -> None:
        content = escape(printable(words))
        self._parts.append(f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{content}</text>')

    def line(self, points: Sequence[tuple[float, float]], colour: str, width: float = 1) -> None:
        places = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self._parts.append(
            f'<polyline points="{places}" fill="none" stroke="{colour}" stroke-width="{width}"/>'
        )

    def legend(self, colour: str, words: str) -> None:
        self.y += 18
        self.line([(16, self.y - 4), (36, self.y - 4)], colour, width=3)
        self.text(44, self.y, words)

    def title(self, words: str) -> None:
        self.text(16, self.y + 28, words, 'class="title"')
        self.y += 40

    def axis(
        self, least: float, most: float, height: float, label: Callable[[float], str]
    ) -> Callable[[float], float]:
        """Draw a logarithmic grid from `y` down, and return the function from a value to its x."""
        start, end = least / _AXIS_MARGIN, most * _AXIS_MARGIN
        low, high = math.log(start), math.log(end)

        def x_of(value: float) -> float:
            share = (math.log(value) - low) / (high - low)
            return _LEFT + (_RIGHT - _LEFT) * min(max(share, 0), 1)

        for tick in _ticks(start, end):
            x = x_of(tick)
            self.line([(x, self.y), (x, self.y + height)], _GRID_COLOUR)
            self.text(x, self.y + height + 15, label(tick), 'class="faint" text-anchor="middle"')
        return x_of

    def intervals(self, rows: Sequence[_Interval], least: float, most: float) -> None:
        """Draw a chart of ratios, whose axis takes in `least`, `most` and 1."""
        height = _ROW_HEIGHT * len(rows)
        x_of = self.axis(min(least, 1), max(most, 1), height, lambda tick: f"{tick:g}x")
        self.line([(x_of(1), self.y), (x_of(1), self.y + height)], _INK)
        for row in rows:
            y = self.y + _ROW_HEIGHT / 2
            self.text(_LEFT - 10, y + 4, row.name, 'text-anchor="end"')
            self.line([(x_of(row.low), y), (x_of(row.high), y)], row.colour, width=2)
            self._parts.append(
                f'<circle cx="{x_of(row.middle):.1f}" cy="{y}" r="4.5" fill="{row.colour}"/>'
            )
            self.text(_RIGHT + 12, y + 4, row.label)
            self.y += _ROW_HEIGHT
        self.y += 20

    def distributions(self, curves: Sequence[_Curve]) -> None:
        """Draw each curve's cumulative distribution, in one chart."""
        # A logarithmic axis has no 0, so shorter times are drawn as 1 ns.
        ends = [max(each, 1) for _, times in curves for each in (times[0], times[-1])]
        x_of = self.axis(min(ends), max(ends), _CURVE_HEIGHT, lambda ns: duration(ns / 1e9))
        for share in (0, 0.5, 1):
            y = self.y + _CURVE_HEIGHT * (1 - share)
            self.line([(_LEFT, y), (_RIGHT, y)], _GRID_COLOUR)
            self.text(_LEFT - 10, y + 4, f"{share:.0%}", 'class="faint" text-anchor="end"')
        for colour, times in curves:
            ranks = [*range(0, len(times), len(times) // _MOST_POINTS + 1), len(times) - 1]
            points = [
                (x_of(max(times[rank], 1)), self.y + _CURVE_HEIGHT * (1 - done / len(times)))
                for rank in ranks
                for done in (rank, rank + 1)
            ]
            self.line(points, colour, width=2)
        self.y += _CURVE_HEIGHT + 20

    def svg(self) -> str:
        height = self.y + 10
        return "\n".join(
            [
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height:.0f}" '
                f'viewBox="0 0 {_WIDTH} {height:.0f}">',
                f"<desc>{MARK}</desc><style>{_STYLE}</style>",
                '<rect width="100%" height="100%" fill="#fff"/>',
                *self._parts,
                "</svg>\n",
            ]
        )


def _ticks(least: float, most: float) -> list[float]:
    """Return round values for a logarithmic axis, as many as there is room for."""
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    for digits in ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 7, 8, 9), (1, 2, 5), (1,)):
        every = (digit * 10.0**power for power in powers for digit in digits)
        ticks = [each for each in every if least <= each <= most]
        if len(ticks) <= _MOST_TICKS:
            break
    # Even the powers of ten may be too many.
    step = len(ticks) // (_MOST_TICKS + 1) + 1
    return ticks[::step]


def _ratios(comparison: Comparison) -> Iterator[_Interval]:
    """Yield each ranked row's ratio with its confidence interval."""
    for row in comparison.rows:
        if row.ratio:
            yield _Interval(
                name=row.after.name,
                middle=row.ratio,
                low=row.low or row.ratio,
                high=row.high or row.ratio,
                label=f"{format_number(row.ratio)}x, {row.verdict}",
                colour=_VERDICT_COLOURS.get(row.verdict, _GREY),
            )


def _spreads(rows: Iterable[RowSummary]) -> Iterator[_Interval]:
    """Yield each timed row's least and greatest run, relative to its median."""
    for row in rows:
        if row.value and not row.is_probe:
            yield _Interval(
                name=row.name,
                middle=1,
                low=min(row.values) / row.value,
                high=max(row.values) / row.value,
                label=f"{format_number(row.value)} {row.measure.unit}",
            )


def report_svg(report: BenchReport) -> str:
    """Return the picture of `bench --plot`.

    It has a chart of the comparison's ratios, or else of the runs' spreads, and then a chart for
    each row that has timed single operations.
    """
    picture = _Picture()
    sides, comparison = report.results.sides, report.comparison
    colours = [_BASELINE_COLOUR, _MEASURED_COLOUR] if len(sides) > 1 else [_MEASURED_COLOUR]
    for letter, side, colour in zip("AB", sides, colours, strict=False):
        description = describe_side(side)
        picture.legend(colour, f"{letter}: {description}" if comparison else description)

    summaries = [{row.key: RowSummary(row) for row in side.rows} for side in sides]
    measured = summaries[-1]
    if comparison and (rows := list(_ratios(comparison))):
        picture.title("B's cost against A's, with its interval. To the right is slower.")
        middles = [row.middle for row in rows]
        # One wide interval must not squeeze all the rest.
        least = max(min(row.low for row in rows), min(middles) / 2)
        most = min(max(row.high for row in rows), 2 * max(middles))
        picture.intervals(rows, least, most)
    elif rows := list(_spreads(measured.values())):
        picture.title("The least and the greatest run, against the median")
        picture.intervals(rows, min(row.low for row in rows), max(row.high for row in rows))

    for key in measured:
        curves = [
            _Curve(colour, by_key[key].samples)
            for colour, by_key in zip(colours, summaries, strict=True)
            if key in by_key and by_key[key].samples
        ]
        if curves:
            picture.title(f"{key.name}: the share of operations that took at most this long")
            picture.distributions(curves)
    return picture.svg()
