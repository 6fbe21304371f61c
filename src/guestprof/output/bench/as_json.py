"""Writes a benchmark's report as JSON. Scripts rely on its keys: add to them, and change none."""

import json
from typing import Any

from guestprof.bench.comparing import RowComparison
from guestprof.bench.model import Side
from guestprof.bench.report import BenchReport
from guestprof.bench.summary import RowSummary


def report_json(report: BenchReport) -> str:
    """Return what `bench --json` prints, which docs/benchmark-formats.md describes."""
    results = report.results
    content = _side(results.sides[-1]) | {"warnings": [str(each) for each in report.warnings]}
    if report.comparison:
        content["baseline"] = _side(results.sides[0])
        content["interleaved"] = results.interleaved
        content["comparison"] = [_compared_row(row) for row in report.comparison.rows]
    return json.dumps(content, indent=2) + "\n"


def _side(side: Side) -> dict[str, Any]:
    rows = [RowSummary(row) for row in side.rows]
    return {
        "place": side.place,
        "started": side.started,
        "system": side.system,
        "results": [_result(row) for row in rows if row.values],
        "skipped": [
            {"name": row.name, "reason": row.row.skipped or "too quick for the clock"}
            for row in rows
            if not row.values
        ],
    }


def _result(row: RowSummary) -> dict[str, Any]:
    ops = row.ops
    agents_per_op = {name: count / ops for name, count in row.counters.items()} if ops else {}
    return {
        "name": row.name,
        "value": row.value,
        "unit": row.measure.unit,
        "family": row.row.family,
        "higher_is_better": row.measure.is_rate,
        "values": row.values,
        "spread": row.spread,
        "ops": ops,
        "cold": row.was_cold,
        "figures": row.figures,
        "facts": row.facts,
        "outcomes": row.outcomes,
        "counters": row.counters,
        "per_op": agents_per_op | row.row.per_op,
    }


def _compared_row(row: RowComparison) -> dict[str, Any]:
    return {
        "name": row.after.name,
        "unit": row.after.measure.unit,
        "before": row.before.value,
        "after": row.after.value,
        "ratio": row.ratio,
        "low": row.low,
        "high": row.high,
        "verdict": row.verdict,
    }
