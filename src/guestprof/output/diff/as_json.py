"""The output of `diff --json`. Scripts rely on its keys: add to them, and never change one."""

import json

from guestprof.analysis.diff.change import CONFIDENCE, Change
from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.diff.runs import ComparedRun
from guestprof.output.diff import words


def diff_json(comparison: Comparison, limit: int | None) -> str:
    """Return the JSON text, with the first `limit` functions. None and 0 mean all of them."""
    longest = max(run.profile.recording.duration for run in comparison.runs)

    def fields(change: Change) -> dict[str, object]:
        return {
            "before": _int_if_whole(change.before),
            "after": _int_if_whole(change.after),
            "change": _int_if_whole(change.change),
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
        "verdict": words.conclusion(comparison),
        "exact": comparison.is_exact,
        "confidence": CONFIDENCE,
        "whole": fields(comparison.whole),
        "functions": [
            {
                "name": row.name,
                "self": fields(row.own),
                "total": fields(row.total),
                "file": row.file,
            }
            for row in comparison.functions[: limit or None]
        ],
        "counters": [
            {"name": row.name, "gauge": row.is_gauge, "unit": row.unit, **fields(row.change)}
            for row in comparison.counters
        ],
        "before": list(map(_run_fields, comparison.before)),
        "after": list(map(_run_fields, comparison.after)),
        "notes": [words.basis(comparison), *map(str, words.notes(comparison))],
        "warnings": comparison.warnings,
    }
    return json.dumps(result, indent=2) + "\n"


def _int_if_whole(value: float) -> float:
    """Return a whole number as an int, so that a count is not written as 3.0."""
    return int(value) if value.is_integer() else value


def _run_fields(run: ComparedRun) -> dict[str, object]:
    profile = run.profile
    return {
        "name": run.name,
        "unit": profile.unit,
        "total": profile.total,
        "idle": profile.idle,
        "duration": profile.recording.duration or None,
    }
