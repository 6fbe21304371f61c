"""What a weight means in one profile: its share, the margin of that, and its time."""

import math
from typing import NamedTuple

from guestprof.output.amounts import count, duration
from guestprof.output.text import percent
from guestprof.profile.model import Profile, Unit

# Standard errors to each side, for 95%.
_Z = 1.959964


class Scale(NamedTuple):
    whole: float
    unit: Unit = "samples"
    seconds_per_weight: float | None = None
    has_margins: bool = False

    @classmethod
    def of(cls, profile: Profile, with_idle: bool) -> "Scale":
        whole = profile.total - (0 if with_idle else profile.idle)
        return cls(whole, profile.unit, profile.seconds_per_weight, profile.counts_samples)

    def seconds(self, weight: float) -> float | None:
        return None if self.seconds_per_weight is None else weight * self.seconds_per_weight

    def margin(self, weight: float) -> float | None:
        """From the share to the further end of Wilson's interval, which also holds near 0 and 1."""
        if not (self.has_margins and self.whole):
            return None
        share, pull = weight / self.whole, _Z * _Z / self.whole
        reach = math.sqrt(pull * max(share * (1 - share), 0) + pull * pull / 4)
        return (reach + pull * abs(0.5 - share)) / (1 + pull)

    def headings(self, title: str) -> list[str]:
        return [title, "%", *["±"] * self.has_margins, *["Time"] * self._has_time_column]

    def cells(self, weight: float) -> list[str]:
        cells = [self.plain(weight), percent(weight, self.whole)]
        if self.has_margins:
            # Rounded up, since no share is exact.
            cells.append(f"±{math.ceil(1000 * (self.margin(weight) or 0)) / 10:.1f}")
        if self._has_time_column:
            cells.append(duration(self.seconds(weight) or 0))
        return cells

    def plain(self, weight: float) -> str:
        return duration(weight / 1e9) if self.unit == "nanoseconds" else count(weight)

    @property
    def _has_time_column(self) -> bool:
        return self.unit == "samples" and self.seconds_per_weight is not None
