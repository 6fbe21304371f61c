"""From a row's raw runs to the figures that stand for it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from statistics import fmean, median, stdev
from typing import NamedTuple

from guestprof.bench.model import MB, Row, Run

BLOCK = 4096
PERCENTILES = ("50", "90", "99", "99.9", "99.99")

_IN_MEMORY = ("tmpfs", "ramfs", "rootfs")
_COLD_ENOUGH = 0.9


class Measure(NamedTuple):
    unit: str
    # None for a run that does not tell, as when the clock saw no time pass.
    of: Callable[[Run], float | None]
    is_rate: bool = False


def nearest_rank(ordered: Sequence[float], percent: str) -> float:
    # In whole numbers, since 0.999 * 1000 is not quite 999.
    return ordered[max(-(-round(float(percent) * 100) * len(ordered) // 10_000), 1) - 1]


def _each(unit: str, size: float) -> Measure:
    def of(run: Run) -> float | None:
        # Single operations' own times leave out the checking that is done between them.
        ns, ops = (sum(run.samples), len(run.samples)) if run.samples else (run.ns, run.ops)
        return ns / ops / size if ops and ns else None

    return Measure(unit, of)


def _rate(unit: str) -> Measure:
    return Measure(unit, lambda r: r.bytes / MB / (r.ns / 1e9) if r.ns and r.bytes else None, True)


def _middle(unit: str, size: float) -> Measure:
    def of(run: Run) -> float | None:
        ns = nearest_rank(sorted(run.samples), "50") if run.samples else run.figures.get("p50_ns")
        return ns / size if ns else None

    return Measure(unit, of)


def _failures(run: Run) -> float:
    return sum(count for outcome, count in run.outcomes.items() if outcome != "ok")


_MEASURES = {
    "wake": _each("ns/round trip", 1),
    "fs": _each("us/op", 1e3),
    "cross": _rate("MB/s"),
    "cross rand_read": _each("us/op", 1e3),
    "suite liveness": _middle("ms", 1e6),
    "suite udp": _each("us/round trip", 1e3),
    "net": _rate("MiB/s"),
    "net round_trip": _each("us/round trip", 1e3),
    "net flow": _middle("us", 1e3),
    "time": _each("s", 1e9),
    "probe": Measure("failures", _failures),
}


class Figures:
    def __init__(self, row: Row) -> None:
        self.row, self.name = row, row.name
        self.measure = _MEASURES.get(" ".join(row.key)) or _MEASURES.get(
            row.family, _each("ns/op", 1)
        )
        self.values = [each for each in map(self.measure.of, row.runs) if each is not None]
        self.facts = row.runs[-1].facts if row.runs else {}

    @property
    def is_probe(self) -> bool:
        return self.row.family == "probe"

    @property
    def value(self) -> float | None:
        """The median of the runs. For a probe, all their failures."""
        return (sum if self.is_probe else median)(self.values) if self.values else None

    @property
    def spread(self) -> float | None:
        """Half the distance from the least to the greatest run, as a part of the median."""
        if len(self.values) < 2 or self.is_probe or not self.value:
            return None
        return (max(self.values) - min(self.values)) / 2 / self.value

    @property
    def outcomes(self) -> dict[str, float]:
        total = Counter[str]()
        for run in self.row.runs:
            total.update(run.outcomes)
        return dict(total)

    @cached_property
    def samples(self) -> list[float]:
        return sorted(each for run in self.row.runs for each in run.samples)

    @cached_property
    def more(self) -> dict[str, float]:
        """Further figures, each with its unit in its name."""
        runs, value = self.row.runs, self.value
        found = _medians(run.figures for run in runs)
        if value and self.row.family == "wake":
            found["hop_ns"] = value / 2
        if value and self.row.key == ("net", "round_trip"):
            found["round_trips_per_s"] = 1e6 / value
        if not self.measure.is_rate and (rates := list(filter(None, map(_rate("").of, runs)))):
            found["mb_per_s"] = median(rates)
        if times := self.samples:
            found |= {f"p{each}_ns": nearest_rank(times, each) for each in PERCENTILES}
            found |= {"min_ns": times[0], "max_ns": times[-1], "mean_ns": fmean(times)}
            found["stddev_ns"] = stdev(times) if len(times) > 1 else 0
        return found

    @cached_property
    def counters(self) -> dict[str, float]:
        """For one run: the median of each."""
        found = _medians(run.counters for run in self.row.runs)
        if "reads" in self.facts and self.facts.get("direct") != "yes" and "fetched_bytes" in found:
            blocks = self.row.runs[-1].bytes / BLOCK
            found["cache_misses"] = min(math.ceil(found["fetched_bytes"] / BLOCK), blocks)
            found["cache_hits"] = blocks - found["cache_misses"]
        return found

    @property
    def ops(self) -> float:
        return median(run.ops for run in self.row.runs) if self.row.runs else 0

    @property
    def was_cold(self) -> bool | None:
        """Of reads that were meant to reach a device. None if nothing shows it."""
        if self.facts.get("reads") != "cold":
            return None
        if self.facts.get("file_system") in _IN_MEMORY:
            return False
        fetched = [
            (run.counters[key], run.bytes)
            for run in self.row.runs
            for key in ("fetched_bytes", "device_read_bytes")
            if key in run.counters
        ]
        return all(got >= _COLD_ENOUGH * wanted for got, wanted in fetched) if fetched else None


def _medians(tables: Iterable[dict[str, float]]) -> dict[str, float]:
    columns: dict[str, list[float]] = {}
    for table in tables:
        for key, value in table.items():
            columns.setdefault(key, []).append(value)
    return {key: median(values) for key, values in columns.items()}
