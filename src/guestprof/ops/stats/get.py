"""The operation of `stats get`, which reads counters once."""

from dataclasses import dataclass
from typing import NamedTuple

from guestprof.counters.model import Reading, Value
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notice, Notify
from guestprof.ops.common import STATS_AFTER_LAUNCH_S
from guestprof.ops.stats.sources import CounterOptions, open_counters


@dataclass(frozen=True, kw_only=True)
class GetOptions(CounterOptions):
    """Which counters to read, and when."""

    # The text to wait for on the console of a launched guest.
    start_on: str | None = None
    # How many seconds to wait then. None is a few for a launched guest with no `start_on`, else 0.
    after: float | None = None
    # The most seconds to wait for `start_on`.
    start_timeout: float | None = None


class Values(NamedTuple):
    """A reading, in which some counters may have failed though others did not."""

    reading: Reading
    # The error of the first counter that could not be read.
    failure: GuestprofError | None
    # One for each other reason why a counter could not be read.
    warnings: list[Notice]

    @property
    def has_any(self) -> bool:
        return any(isinstance(each, Value) for each in self.reading.values())


def get(options: GetOptions, notify: Notify) -> Values:
    """Return the counters' values now. A guest that was launched for it is ended afterwards."""
    start_on, after, command = options.start_on, options.after, options.sources.target.command
    if start_on is not None and not (start_on and command):
        raise UsageError("--start-on needs some text, and a command after `--`.")
    if after is None:
        after = STATS_AFTER_LAUNCH_S if command and not start_on else 0
    with open_counters(
        options, "get", notify, start_on=start_on, after=after, start_timeout=options.start_timeout
    ) as counters:
        reading = counters.with_symbols(counters.read())
    failures = [each for each in reading.values() if isinstance(each, GuestprofError)]
    other_causes = list(dict.fromkeys(each.cause for each in failures))[1:]
    warnings = [Notice("counter-unread", cause) for cause in other_causes]
    return Values(reading, failures[0] if failures else None, warnings)
