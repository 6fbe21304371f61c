"""A comparison's figures, as people read them."""

import math
from typing import NamedTuple

from guestprof.analysis.diff.comparison import Change, Comparison

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
# Nobody will record this many times as long, or care to for so small a change.
_MOST_NEEDED, _WORTH_SETTLING = 1000, 0.2


class Figures(NamedTuple):
    """One unit and one precision for a whole table, so that its columns line up."""

    factor: float
    decimals: int
    unit: str

    def number(self, value: float, sign: str = "") -> str:
        value *= self.factor
        if not value:
            return "0"
        if abs(value) < 0.5 * 10**-self.decimals:
            # Rounded to nothing, it would look like a function that is not there.
            return f"{value:{sign}.{min(-math.floor(math.log10(abs(value))), 6)}f}"
        return f"{value:{sign},.{self.decimals}f}"

    def amount(self, value: float, sign: str = "") -> str:
        return f"{self.number(value, sign)}{' ' * (self.unit != '%')}{self.unit}".rstrip()

    def interval(self, change: Change) -> str:
        if change.low is None or change.high is None:
            return ""
        # Nothing can lose more than it had, unless chance hid some of that.
        low = max(change.low, -change.before) if change.high > -change.before else change.low
        return f"{self.number(low, '+')} to {self.number(change.high, '+')}"

    def cells(self, change: Change) -> list[str]:
        return [
            self.number(change.before),
            self.number(change.after),
            self.number(change.change, "+"),
            relative(change),
            self.interval(change),
            verdict_with_advice(change),
        ]


def figures_of(comparison: Comparison) -> Figures:
    whole = comparison.whole
    if comparison.basis.unit == "share":
        return Figures(100, 1, "%")
    if comparison.basis.unit == "samples":
        return plain_figures(whole, "samples", comparison.has_repeats)
    largest = max(whole.before, whole.after)
    size, unit = next((each for each in _TIME_UNITS if largest >= 100 * each[0]), _TIME_UNITS[-1])
    return Figures(1 / size, int(largest / size < 1000), unit)


def plain_figures(change: Change, unit: str, is_mean: bool) -> Figures:
    values = abs(change.before), abs(change.after)
    is_whole = not is_mean and all(value % 1 == 0 for value in values)
    return Figures(1, 0 if is_whole or max(values) >= 1000 else 1 if max(values) >= 10 else 3, unit)


def relative(change: Change) -> str:
    if change.ratio is None:
        return "new" if change.after else ""
    if not change.after:
        return "gone"
    percent = 100 * change.ratio
    if abs(percent) < 0.05:
        return "0%"
    return f"{percent:+,.{int(abs(percent) < 9.95 or -100 < percent < -99)}f}%"


def times_needed(change: Change) -> int | None:
    """Rounded up to two figures, if it is worth saying."""
    is_large = change.ratio is None or abs(change.ratio) >= _WORTH_SETTLING
    if change.needs is None or change.needs > _MOST_NEEDED or not is_large:
        return None
    step = 10 if change.needs > 100 else 1
    return step * math.ceil(change.needs / step)


def verdict_with_advice(change: Change) -> str:
    needed = times_needed(change)
    return f"unclear, needs {needed:,}x" if needed else change.verdict
