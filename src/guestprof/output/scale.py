"""Turning a weight into its share of a profile, that share's margin of error, and its time."""

import math
from typing import NamedTuple

from guestprof.output.amounts import count, duration
from guestprof.output.text import percent
from guestprof.profile.model import Profile, Unit

# Standard errors to each side, for 95%.
_Z = 1.959964


class Scale(NamedTuple):
    """What is needed to show the weights of one profile. Shares are of `whole`."""

    whole: float
    unit: Unit = "samples"
    seconds_per_weight: float | None = None
    has_margins: bool = False

    @classmethod
    def of(cls, profile: Profile, with_idle: bool) -> "Scale":
        """Return a profile's scale. Idle samples are part of the whole only if `with_idle`."""
        whole = profile.total - (0 if with_idle else profile.idle)
        return cls(whole, profile.unit, profile.seconds_per_weight, profile.counts_samples)

    def seconds(self, weight: float) -> float | None:
        """Return the time that a weight stands for, or None if weights stand for no time."""
        return None if self.seconds_per_weight is None else weight * self.seconds_per_weight

    def margin(self, weight: float) -> float | None:
        """Return the 95% margin of error of a weight's share, or None if weights are no samples.

        It reaches to the further end of Wilson's interval, which also holds near 0 and 1.
        """
        if not (self.has_margins and self.whole):
            return None
        share, pull = weight / self.whole, _Z * _Z / self.whole
        reach = math.sqrt(pull * max(share * (1 - share), 0) + pull * pull / 4)
        return (reach + pull * abs(0.5 - share)) / (1 + pull)

    def headings(self, title: str) -> list[str]:
        """Return the headings of the columns that `cells` fills."""
        headings = [title, "%"]
        if self.has_margins:
            headings.append("±")
        if self._has_time_column:
            headings.append("Time")
        return headings

    def cells(self, weight: float) -> list[str]:
        """Return a weight and its share as text, then its margin and its time if it has them."""
        cells = [self.plain(weight), percent(weight, self.whole)]
        if self.has_margins:
            # Rounded up, since no share is exact.
            cells.append(f"±{math.ceil(1000 * (self.margin(weight) or 0)) / 10:.1f}")
        if self._has_time_column:
            cells.append(duration(self.seconds(weight) or 0))
        return cells

    def plain(self, weight: float) -> str:
        """Return a weight alone as text: a count, or a time if it is in nanoseconds."""
        return duration(weight / 1e9) if self.unit == "nanoseconds" else count(weight)

    @property
    def _has_time_column(self) -> bool:
        return self.unit == "samples" and self.seconds_per_weight is not None
