"""Reduces a row's raw runs to the value and the further figures that stand for it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from statistics import fmean, median, stdev
from typing import NamedTuple

from guestprof.bench.model import MB, Row, Run

PERCENTILES = ("50", "90", "99", "99.9", "99.99")

# Cache hits and misses are counted in blocks of this many bytes.
_BLOCK = 4096
_FILE_SYSTEMS_IN_MEMORY = ("tmpfs", "ramfs", "rootfs")
# Reads were cold if at least this share of their bytes came from a device.
_COLD_ENOUGH = 0.9


class Measure(NamedTuple):
    """How a row's value is computed from a run, and its unit."""

    unit: str
    # It returns None for a run that gives no value, as when the clock saw no time pass.
    of: Callable[[Run], float | None]
    # Whether more is better. Otherwise the value is a cost.
    is_rate: bool = False


def nearest_rank(ordered: Sequence[float], percent: str) -> float:
    """Return a percentile of sorted values, by the nearest-rank method."""
    # The rank is rounded up in whole numbers, since 0.999 * 1000 is not quite 999.
    per_10_000 = round(float(percent) * 100)
    rank = (per_10_000 * len(ordered) + 9_999) // 10_000
    return ordered[max(rank, 1) - 1]


def _mean_time(unit: str, ns_per_unit: float) -> Measure:
    """Return the measure that is the mean time of one operation."""

    def of(run: Run) -> float | None:
        # Single operations' own times leave out the checking that is done between them.
        ns, ops = (sum(run.samples), len(run.samples)) if run.samples else (run.ns, run.ops)
        return ns / ops / ns_per_unit if ops and ns else None

    return Measure(unit, of)


def _median_time(unit: str, ns_per_unit: float) -> Measure:
    """Return the measure that is the median time of one operation."""

    def of(run: Run) -> float | None:
        ns = nearest_rank(sorted(run.samples), "50") if run.samples else run.figures.get("p50_ns")
        return ns / ns_per_unit if ns else None

    return Measure(unit, of)


def _mb_per_s(run: Run) -> float | None:
    return run.bytes / MB / (run.ns / 1e9) if run.ns and run.bytes else None


def _failures(run: Run) -> float:
    return sum(count for outcome, count in run.outcomes.items() if outcome != "ok")


# A row's own measure comes first, then its family's, and then the usual one.
_ROW_MEASURES: dict[tuple[str, str], Measure] = {
    ("cross", "rand_read"): _mean_time("us/op", 1e3),
    ("suite", "liveness"): _median_time("ms", 1e6),
    ("suite", "udp"): _mean_time("us/round trip", 1e3),
    ("net", "round_trip"): _mean_time("us/round trip", 1e3),
    ("net", "flow"): _median_time("us", 1e3),
}
_FAMILY_MEASURES = {
    "wake": _mean_time("ns/round trip", 1),
    "fs": _mean_time("us/op", 1e3),
    "cross": Measure("MB/s", _mb_per_s, is_rate=True),
    "net": Measure("MiB/s", _mb_per_s, is_rate=True),
    "time": _mean_time("s", 1e9),
    "probe": Measure("failures", _failures),
}
_USUAL_MEASURE = _mean_time("ns/op", 1)


class RowSummary:
    """The statistics of one row over all of its runs."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.name = row.name
        self.measure = _ROW_MEASURES.get(row.key, _FAMILY_MEASURES.get(row.family, _USUAL_MEASURE))
        # The value of each run that gives one, in the measure's unit.
        self.values = [each for each in map(self.measure.of, row.runs) if each is not None]
        self.facts = row.runs[-1].facts if row.runs else {}

    @property
    def is_probe(self) -> bool:
        return self.row.family == "probe"

    @property
    def value(self) -> float | None:
        """The median of the runs' values, or for a probe their sum. None if there are none."""
        if not self.values:
            return None
        return sum(self.values) if self.is_probe else median(self.values)

    @property
    def spread(self) -> float | None:
        """Half the range of the runs' values, as a share of their median."""
        if len(self.values) < 2 or self.is_probe or not self.value:
            return None
        return (max(self.values) - min(self.values)) / 2 / self.value

    @property
    def outcomes(self) -> dict[str, float]:
        """How often each outcome of a probe occurred, in all runs together."""
        total = Counter[str]()
        for run in self.row.runs:
            total.update(run.outcomes)
        return dict(total)

    @cached_property
    def samples(self) -> list[float]:
        """The times of the single operations of all runs, in nanoseconds and in rising order."""
        return sorted(each for run in self.row.runs for each in run.samples)

    @cached_property
    def figures(self) -> dict[str, float]:
        """The medians of the runs' own figures, and derived ones. Each name ends with its unit."""
        runs, value = self.row.runs, self.value
        found = _medians(run.figures for run in runs)
        if value and self.row.family == "wake":
            found["hop_ns"] = value / 2
        if value and self.row.key == ("net", "round_trip"):
            found["round_trips_per_s"] = 1e6 / value
        if not self.measure.is_rate and (rates := list(filter(None, map(_mb_per_s, runs)))):
            found["mb_per_s"] = median(rates)
        if times := self.samples:
            found |= {f"p{each}_ns": nearest_rank(times, each) for each in PERCENTILES}
            found |= {"min_ns": times[0], "max_ns": times[-1], "mean_ns": fmean(times)}
            found["stddev_ns"] = stdev(times) if len(times) > 1 else 0
        return found

    @cached_property
    def counters(self) -> dict[str, float]:
        """Each counter's median growth in one run, and the cache's hits and misses for reads."""
        found = _medians(run.counters for run in self.row.runs)
        if "reads" in self.facts and self.facts.get("direct") != "yes" and "fetched_bytes" in found:
            blocks = self.row.runs[-1].bytes / _BLOCK
            found["cache_misses"] = min(math.ceil(found["fetched_bytes"] / _BLOCK), blocks)
            found["cache_hits"] = blocks - found["cache_misses"]
        return found

    @property
    def ops(self) -> float:
        """The median number of operations in one run."""
        return median(run.ops for run in self.row.runs) if self.row.runs else 0

    @property
    def was_cold(self) -> bool | None:
        """Whether reads that were meant to reach a device did so.

        It is None if the row has no such reads, or if no counter shows where they came from.
        """
        if self.facts.get("reads") != "cold":
            return None
        if self.facts.get("file_system") in _FILE_SYSTEMS_IN_MEMORY:
            return False
        were_cold = [
            run.counters[key] >= _COLD_ENOUGH * run.bytes
            for run in self.row.runs
            for key in ("fetched_bytes", "device_read_bytes")
            if key in run.counters
        ]
        return all(were_cold) if were_cold else None


def _medians(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return each key's median over the tables that have that key."""
    columns: dict[str, list[float]] = {}
    for table in tables:
        for key, value in table.items():
            columns.setdefault(key, []).append(value)
    return {key: median(values) for key, values in columns.items()}
