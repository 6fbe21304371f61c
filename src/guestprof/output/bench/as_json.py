"""`bench --json`. Scripts rely on these keys: add to them, and never change one."""

import json
from collections.abc import Sequence
from typing import Any

from guestprof.bench.comparing import Comparison, Ratio
from guestprof.bench.summary import Figures
from guestprof.bench.model import Results, Side


def results_json(results: Results, comparison: Comparison | None, warnings: Sequence[str]) -> str:
    content = _side(results.sides[-1]) | {"warnings": list(warnings)}
    if comparison:
        content["baseline"] = _side(results.sides[0])
        content["interleaved"] = results.interleaved
        content["comparison"] = list(map(_ratio, comparison.rows))
    return json.dumps(content, indent=2) + "\n"


def _side(side: Side) -> dict[str, Any]:
    rows = list(map(Figures, side.rows))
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


def _result(row: Figures) -> dict[str, Any]:
    return {
        "name": row.name,
        "value": row.value,
        "unit": row.measure.unit,
        "family": row.row.family,
        "higher_is_better": row.measure.is_rate,
        "values": row.values,
        "spread": row.spread,
        "ops": row.ops,
        "cold": row.was_cold,
        "figures": row.more,
        "facts": row.facts,
        "outcomes": row.outcomes,
        "counters": row.counters,
        "per_op": {k: n / row.ops for k, n in row.counters.items() if row.ops} | row.row.per_op,
    }


def _ratio(row: Ratio) -> dict[str, Any]:
    return {
        "name": row.after.name,
        "unit": row.after.measure.unit,
        "before": row.before.value,
        "after": row.after.value,
        **{key: getattr(row, key) for key in ("ratio", "low", "high", "verdict")},
    }
