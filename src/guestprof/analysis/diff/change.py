"""The change of one quantity between the two sides of a comparison, and the verdict on it."""

from typing import Literal, NamedTuple

Verdict = Literal["more", "less", "unclear"]

# The probability that no verdict in a whole comparison is due to chance.
CONFIDENCE = 0.95


class Change(NamedTuple):
    """A quantity before and after. With several runs a side, the two values are means."""

    before: float
    after: float
    # The confidence interval of `change`. Both are None if nothing shows how much a run varies.
    low: float | None = None
    high: float | None = None
    # How many times as many samples would probably settle an unclear change of this size.
    needs: float | None = None

    @property
    def change(self) -> float:
        """The value after, minus the value before."""
        return self.after - self.before

    @property
    def ratio(self) -> float | None:
        """The change as a fraction of the value before, or None if that was zero."""
        return self.change / self.before if self.before else None

    @property
    def verdict(self) -> Verdict:
        """The direction of the change if its interval excludes zero, and otherwise "unclear"."""
        if self.low is not None and self.low > 0:
            return "more"
        return "less" if self.high is not None and self.high < 0 else "unclear"


class Unjudged(Change):
    """The change of something that is no code, such as `[truncated]`, and so gets no verdict."""

    @property
    def verdict(self) -> Verdict:
        return "unclear"


def by_importance(change: Change) -> tuple[bool, float]:
    """Return a sort key that puts clear changes first, and then the largest."""
    return change.verdict == "unclear", -abs(change.change)
