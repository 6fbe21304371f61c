"""Two sides, row by row. A ratio is of cost, so more than 1 is always slower."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Literal, NamedTuple

from guestprof.bench.summary import Figures
from guestprof.bench.model import Results, Side
from guestprof.errors import GuestprofError
from guestprof.statistics import confidence_for_each, difference_interval, mean_interval

Verdict = Literal["slower", "faster", "unclear", "not ranked"]

# A check in CI runs often, so one false verdict in twenty would be too many.
CONFIDENCE = 0.99
# Results from different times also differ by how the host was then, which their runs cannot show.
ASSUMED_DRIFT = 0.10
ROUND_TRIPS_AGREE = 1.2

_THROUGHPUTS = (("net", "client_to_server"), ("net", "server_to_client"))
# Facts that make it other work if they differ.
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


class Ratio(NamedTuple):
    before: Figures
    after: Figures
    # Of the geometric means. None for a row that is not ranked.
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    verdict: Verdict = "not ranked"


class Comparison(NamedTuple):
    # Worst first.
    rows: list[Ratio]
    warnings: list[str]


def compare(results: Results) -> Comparison:
    before, after = ({row.key: Figures(row) for row in side.rows} for side in results.sides)
    shared = [key for key in after if key in before and before[key].values and after[key].values]
    if not shared:
        raise GuestprofError(
            f"{' and '.join(side.place for side in results.sides)} have no row in common.",
            "Run the same benchmark on both.",
        )
    timed = [key for key in shared if key[0] != "probe"]
    confidence = confidence_for_each(CONFIDENCE, len(timed))
    ratios = {
        key: _ratio(before[key], after[key], confidence, results.interleaved) for key in timed
    }
    warnings = list(_unlike(list(ratios.values())))
    if (refused := set(_THROUGHPUTS) & set(timed)) and (why := _why_not_ranked(ratios)):
        warnings.append(f"Network throughput is not ranked: {why}")
        ratios |= {key: Ratio(before[key], after[key]) for key in refused}
    if lone := [key[1] for key in before | after if key not in shared]:
        warnings.append(f"Only one side has figures for {', '.join(lone)}.")
    rows = sorted(ratios.values(), key=lambda row: -(row.ratio or 0))
    return Comparison(
        rows + [Ratio(before[k], after[k]) for k in shared if k not in timed], warnings
    )


def _ratio(before: Figures, after: Figures, confidence: float, interleaved: bool) -> Ratio:
    sign = -1 if before.measure.is_rate else 1
    old, new = ([sign * math.log(value) for value in side.values] for side in (before, after))
    if min(len(old), len(new)) < 2:
        return Ratio(before, after, math.exp(fmean(new) - fmean(old)), verdict="unclear")
    if interleaved and len(old) == len(new):
        middle, low, high = mean_interval(
            [b - a for a, b in zip(old, new, strict=True)], confidence
        )
    else:
        middle, low, high = difference_interval(old, new, confidence)
    reach = min(math.hypot(high - middle, 0 if interleaved else math.log1p(ASSUMED_DRIFT)), 50)
    low, high = middle - reach, middle + reach
    verdict: Verdict = "slower" if low > 0 else "faster" if high < 0 else "unclear"
    return Ratio(before, after, math.exp(middle), math.exp(low), math.exp(high), verdict)


def _why_not_ranked(ratios: dict[tuple[str, str], Ratio]) -> str | None:
    gauge = ratios.get(("net", "round_trip"))
    if not gauge or not gauge.ratio:
        return "that needs both sides' round trips, which show whether the host was alike."
    if max(gauge.ratio, 1 / gauge.ratio) <= ROUND_TRIPS_AGREE:
        return None
    return (
        f"the round trips disagree ({gauge.before.value:,.1f} and {gauge.after.value:,.1f} us), so "
        "the host or the path differed between the runs, and throughput would say more about that "
        "than about the systems."
    )


def _unlike(rows: list[Ratio]) -> Iterator[str]:
    for fact, words in _FACTS.items():
        pairs = {r.after.name: (r.before.facts.get(fact), r.after.facts.get(fact)) for r in rows}
        if unlike := {
            name: pair for name, pair in pairs.items() if all(pair) and pair[0] != pair[1]
        }:
            one, other = next(iter(unlike.values()))
            yield f"The sides differ in {words} ({one} against {other}): {', '.join(unlike)}."
    if names := [
        r.after.name for r in rows if {r.before.was_cold, r.after.was_cold} == {True, False}
    ]:
        yield f"Only one side's reads were cold: {', '.join(names)}."


def regressions(comparison: Comparison, limit: float) -> list[Ratio]:
    """Rows that are clearly slower, by more than `limit`."""
    return [r for r in comparison.rows if r.verdict == "slower" and (r.ratio or 0) > 1 + limit]


def failed_probes(side: Side) -> list[str]:
    return [row.name for row in side.rows if row.family == "probe" and Figures(row).value]
