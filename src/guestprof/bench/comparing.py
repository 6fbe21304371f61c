"""Compares two sides row by row. A ratio is one of costs, so more than 1 is always slower."""

import logging
import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Literal, NamedTuple

from guestprof.bench.model import Results, RowKey
from guestprof.bench.summary import RowSummary
from guestprof.errors import GuestprofError
from guestprof.notices import Notice
from guestprof.statistics import confidence_for_each, difference_interval, mean_interval

_logger = logging.getLogger(__name__)

Verdict = Literal["slower", "faster", "unclear", "not ranked"]

# The confidence that all intervals of a comparison hold together. A check in CI runs often, so one
# false verdict in twenty would be too many.
CONFIDENCE = 0.99
# Sides that did not take turns were measured at different times, so the host's speed may have
# drifted between them. Their runs cannot show that, so this much is allowed for it.
ASSUMED_DRIFT = 0.10

# Network throughput is ranked only if the sides' round trips are within this ratio of each other.
_ROUND_TRIPS_AGREE = 1.2
_ROUND_TRIP = RowKey("net", "round_trip")
_THROUGHPUTS = (RowKey("net", "client_to_server"), RowKey("net", "server_to_client"))
# The greatest half-width of an interval of logarithms. It keeps `math.exp` from overflowing.
_WIDEST_LOG_INTERVAL = 50
# Sides that differ in one of these facts did different work. Each has its words for the warning.
_FACTS = {
    "direct": "whether O_DIRECT was to be had",
    "fsync": "whether fsync is in the time",
    "mechanism": "mechanism",
    "placement": "placement",
    "streams": "the number of streams",
    "buffer": "buffer size",
    "flow_bytes": "the size of a flow",
    "peer": "peer",
    "command": "command",
}


class RowComparison(NamedTuple):
    """One row on both sides, and the verdict on the second side."""

    before: RowSummary
    after: RowSummary
    # The ratio of the geometric means of cost, after to before. None if the row is not ranked.
    ratio: float | None = None
    # The ends of the ratio's confidence interval, which needs two runs or more on each side.
    low: float | None = None
    high: float | None = None
    verdict: Verdict = "not ranked"


class Comparison(NamedTuple):
    """The rows that two sides share, worst first, and the reasons to doubt the comparison."""

    rows: list[RowComparison]
    notices: list[Notice]


def compare(results: Results) -> Comparison:
    """Compare the two sides of `results`. Raises if no row has a value on both."""
    before, after = ({row.key: RowSummary(row) for row in side.rows} for side in results.sides)
    shared = [key for key in after if key in before and before[key].values and after[key].values]
    if not shared:
        raise GuestprofError(
            f"{' and '.join(side.place for side in results.sides)} have no row in common.",
            "Run the same benchmark on both.",
        )
    timed = [key for key in shared if not after[key].is_probe]
    confidence = confidence_for_each(CONFIDENCE, len(timed))
    _logger.debug(
        "%d row(s) are compared, each at %.3f%% confidence, as sides that %s.",
        len(timed),
        100 * confidence,
        "took turns" if results.interleaved else "did not take turns",
    )
    compared = {
        key: _compare_row(before[key], after[key], confidence, interleaved=results.interleaved)
        for key in timed
    }
    notices = list(_differences_in_work(list(compared.values())))
    throughputs = [key for key in _THROUGHPUTS if key in compared]
    if throughputs and (reason := _why_throughput_is_not_ranked(compared.get(_ROUND_TRIP))):
        text = f"Network throughput is not ranked: {reason}"
        notices.append(Notice("throughput-not-ranked", text))
        compared |= {key: RowComparison(before[key], after[key]) for key in throughputs}
    if unshared := [key.name for key in before | after if key not in shared]:
        text = f"Only one side has figures for {', '.join(unshared)}."
        notices.append(Notice("rows-on-one-side", text))
    rows = sorted(compared.values(), key=lambda row: -(row.ratio or 0))
    probes = [RowComparison(before[key], after[key]) for key in shared if key not in timed]
    return Comparison(rows + probes, notices)


def _compare_row(
    before: RowSummary, after: RowSummary, confidence: float, *, interleaved: bool
) -> RowComparison:
    """Compare the logarithms of a row's costs, in pairs if the sides took turns."""
    sign = -1 if before.measure.is_rate else 1
    old, new = ([sign * math.log(value) for value in side.values] for side in (before, after))
    if min(len(old), len(new)) < 2:
        ratio = math.exp(fmean(new) - fmean(old))
        return RowComparison(before, after, ratio=ratio, verdict="unclear")
    if interleaved and len(old) == len(new):
        differences = [b - a for a, b in zip(old, new, strict=True)]
        middle, low, high = mean_interval(differences, confidence)
    else:
        middle, low, high = difference_interval(old, new, confidence)
    drift = 0 if interleaved else math.log1p(ASSUMED_DRIFT)
    half_width = min(math.hypot(high - middle, drift), _WIDEST_LOG_INTERVAL)
    low, high = middle - half_width, middle + half_width
    verdict: Verdict = "slower" if low > 0 else "faster" if high < 0 else "unclear"
    return RowComparison(
        before,
        after,
        ratio=math.exp(middle),
        low=math.exp(low),
        high=math.exp(high),
        verdict=verdict,
    )


def _why_throughput_is_not_ranked(round_trip: RowComparison | None) -> str | None:
    """Return the end of the sentence that says why, or None if throughput can be ranked."""
    if not round_trip or not round_trip.ratio:
        return "that needs both sides' round trips, which show whether the host was alike."
    if max(round_trip.ratio, 1 / round_trip.ratio) <= _ROUND_TRIPS_AGREE:
        return None
    before, after = round_trip.before.value, round_trip.after.value
    return (
        f"the round trips disagree ({before:,.1f} and {after:,.1f} us), so "
        "the host or the path differed between the runs, and throughput would say more about that "
        "than about the systems."
    )


def _differences_in_work(rows: Sequence[RowComparison]) -> Iterator[Notice]:
    """Yield a warning for each way in which the two sides did not do the same work."""
    for fact, words in _FACTS.items():
        pairs = {
            row.after.name: (row.before.facts.get(fact), row.after.facts.get(fact)) for row in rows
        }
        differing = {name: (a, b) for name, (a, b) in pairs.items() if a and b and a != b}
        if differing:
            one, other = next(iter(differing.values()))
            yield Notice(
                "work-differs",
                f"The sides differ in {words} ({one} against {other}): {', '.join(differing)}.",
            )
    names = [
        row.after.name for row in rows if {row.before.was_cold, row.after.was_cold} == {True, False}
    ]
    if names:
        yield Notice("cold-on-one-side", f"Only one side's reads were cold: {', '.join(names)}.")
