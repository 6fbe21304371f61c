"""`diff --json`. Scripts rely on these keys: add to them, and never change one."""

import json

from guestprof.analysis.diff.comparison import CONFIDENCE, Change, Comparison, Run
from guestprof.output.diff import words


def diff_json(comparison: Comparison, limit: int | None) -> str:
    longest = max(run.profile.recording.duration for run in comparison.runs)

    def of(change: Change) -> dict[str, object]:
        return {
            "before": _tidy(change.before),
            "after": _tidy(change.after),
            "change": _tidy(change.change),
            "relative": change.ratio,
            "low": change.low,
            "high": change.high,
            "verdict": change.verdict,
            "needs_times": change.needs,
            "needs_seconds": change.needs * longest if change.needs and longest else None,
        }

    result = {
        "unit": comparison.basis.unit,
        "equal": comparison.basis.equal,
        "scaled_to": comparison.basis.scaled_to,
        "confidence": CONFIDENCE,
        "whole": of(comparison.whole),
        "functions": [
            {"name": row.name, "self": of(row.own), "total": of(row.total), "file": row.file}
            for row in comparison.functions[: limit or None]
        ],
        "counters": [
            {"name": row.name, "gauge": row.is_gauge, "unit": row.unit, **of(row.change)}
            for row in comparison.counters
        ],
        "before": list(map(_run, comparison.before)),
        "after": list(map(_run, comparison.after)),
        "notes": [words.basis(comparison), *words.notes(comparison)],
        "warnings": [*words.warnings(comparison), *words.own_doubts(comparison)],
    }
    return json.dumps(result, indent=2) + "\n"


def _tidy(value: float) -> float:
    """Counts stay whole numbers."""
    return int(value) if value.is_integer() else value


def _run(run: Run) -> dict[str, object]:
    profile = run.profile
    return {
        "name": run.name,
        "unit": profile.unit,
        "total": profile.total,
        "idle": profile.idle,
        "duration": profile.recording.duration or None,
    }
