"""When to sample."""

import random


class Clock:
    """Gives deadlines with random gaps, so that no period of the guest's falls in step.

    A gap is uniform between a half and one and a half periods. Each deadline follows from the one
    before and not from when its sample was taken, so the time that sampling takes costs no rate.
    """

    # A hiccup shorter than this is made up for. Making up for a long one would bunch samples.
    _CATCH_UP_NS = 2_000_000
    # No host wakes a sleeper more promptly than this every time.
    _ON_TIME_NS = 500_000

    def __init__(self, rate: float, generator: random.Random | None = None) -> None:
        self._period = 1e9 / rate
        self._random = (generator or random.Random()).random
        # The next deadline, in nanoseconds on the clock that `now` is from.
        self.due = 0
        # Samples taken more than a period after their time.
        self.late = 0
        # Samples never taken, because we had fallen too far behind.
        self.missed = 0

    def restart(self, now: int) -> None:
        """Set the first deadline, at a random point of the coming period."""
        self.due = now + int(self._period * self._random())

    def tick(self, now: int) -> None:
        """Note that a sample is being taken now, and set the next deadline."""
        delay = now - self.due
        if delay > max(self._period, self._ON_TIME_NS):
            self.late += 1
            if delay > self._CATCH_UP_NS:
                self.missed += int(delay / self._period)
                self.due = now
        self.due += int(self._period * (0.5 + self._random()))
