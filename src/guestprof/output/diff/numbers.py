"""Formatting a comparison's figures for people to read."""

import math
from typing import NamedTuple

from guestprof.analysis.diff.change import Change, Unjudged
from guestprof.analysis.diff.comparison import Comparison

_TIME_UNITS = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns"))
# Nobody will record more than this many times as long.
_MOST_NEEDED = 1000
# Nor will anybody care to, for a change of less than this fraction.
_WORTH_SETTLING = 0.2


class Cells(NamedTuple):
    """The text of one row of a table, but for its name."""

    before: str
    after: str
    change: str
    relative: str
    interval: str
    verdict: str

    @property
    def figures(self) -> tuple[str, ...]:
        """The cells that hold numbers, and so are aligned to the right."""
        return self.before, self.after, self.change, self.relative, self.interval


class NumberFormat(NamedTuple):
    """One unit and one precision for a whole table, so that its columns line up."""

    # This turns a value from the unit of the comparison into `unit`.
    factor: float
    decimals: int
    unit: str

    def number(self, value: float, sign: str = "") -> str:
        """Return a value without its unit. With a `sign` of "+", positive values get one."""
        value *= self.factor
        if not value:
            return "0"
        if abs(value) < 0.5 * 10**-self.decimals:
            # Rounded to nothing, it would look like a function that is not there.
            return f"{value:{sign}.{min(-math.floor(math.log10(abs(value))), 6)}f}"
        return f"{value:{sign},.{self.decimals}f}"

    def amount(self, value: float, sign: str = "") -> str:
        """Return a value with its unit."""
        space = "" if self.unit == "%" else " "
        return f"{self.number(value, sign)}{space}{self.unit}".rstrip()

    def interval(self, change: Change) -> str:
        """Return an interval such as "-3 to +5", or nothing if the change has none."""
        if change.low is None or change.high is None:
            return ""
        # Nothing can lose more than it had, unless chance hid some of that.
        low = max(change.low, -change.before) if change.high > -change.before else change.low
        return f"{self.number(low, '+')} to {self.number(change.high, '+')}"

    def cells(self, change: Change) -> Cells:
        return Cells(
            before=self.number(change.before),
            after=self.number(change.after),
            change=self.number(change.change, "+"),
            relative=relative(change),
            interval=self.interval(change),
            verdict=verdict_with_advice(change),
        )


def number_format(comparison: Comparison) -> NumberFormat:
    """Return the format for functions' weights. Times get a unit that suits the whole."""
    whole = comparison.whole
    if comparison.basis.unit == "share":
        return NumberFormat(factor=100, decimals=1, unit="%")
    if comparison.basis.unit != "seconds":
        return unscaled_format(whole, comparison.basis.unit, is_mean=comparison.has_repeats)
    largest = max(whole.before, whole.after)
    size, unit = next(
        ((size, unit) for size, unit in _TIME_UNITS if largest >= 100 * size), _TIME_UNITS[-1]
    )
    return NumberFormat(factor=1 / size, decimals=1 if largest / size < 1000 else 0, unit=unit)


def unscaled_format(change: Change, unit: str, *, is_mean: bool) -> NumberFormat:
    """Return a format that keeps the unit, with as many decimals as suit the values' size."""
    values = abs(change.before), abs(change.after)
    is_whole = not is_mean and all(value % 1 == 0 for value in values)
    if is_whole or max(values) >= 1000:
        return NumberFormat(factor=1, decimals=0, unit=unit)
    return NumberFormat(factor=1, decimals=1 if max(values) >= 10 else 3, unit=unit)


def relative(change: Change) -> str:
    """Return a change as a percentage, or as "new" or "gone"."""
    if change.ratio is None:
        return "new" if change.after else ""
    if not change.after:
        return "gone"
    percent = 100 * change.ratio
    if abs(percent) < 0.05:
        return "0%" if change.verdict == "unclear" else f"{percent:+.2g}%"
    # A fall of nearly everything gets a decimal too, so that it is not rounded to -100%.
    decimals = 1 if abs(percent) < 9.95 or -100 < percent < -99 else 0
    return f"{percent:+,.{decimals}f}%"


def times_needed(change: Change) -> int | None:
    """Return `change.needs` rounded up to two figures, or None if it is not worth saying."""
    is_large = change.ratio is None or abs(change.ratio) >= _WORTH_SETTLING
    if change.needs is None or change.needs > _MOST_NEEDED or not is_large:
        return None
    step = 10 if change.needs > 100 else 1
    return step * math.ceil(change.needs / step)


def verdict_with_advice(change: Change) -> str:
    """Return the verdict, and how much longer to record if that would settle it."""
    if isinstance(change, Unjudged):
        return ""
    needed = times_needed(change)
    return f"unclear, needs {needed:,}x" if needed else change.verdict
