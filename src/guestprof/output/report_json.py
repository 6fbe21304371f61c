"""`report --json`. Scripts rely on these keys: add to them, and never change one."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from guestprof.analysis.functions import FunctionWeight
from guestprof.analysis.neighbours import Neighbours
from guestprof.analysis.quality import derived_notes
from guestprof.output.scale import Scale
from guestprof.profile.model import Profile

_KEYS = {"own": "self", "in_kernel": "kernel"}


def report_json(
    profile: Profile,
    rows: Sequence[FunctionWeight],
    with_idle: bool = False,
    view: Mapping[str, Any] | None = None,
) -> str:
    """`view` has the keys of any view other than the functions."""
    about = profile.recording
    report = {
        "unit": profile.unit,
        "total": profile.total,
        "idle": profile.idle,
        "filtered_out": profile.filtered_out,
        "format": profile.origin,
        "functions": json_rows(rows, Scale.of(profile, with_idle)),
        **(view or {}),
        "spans": [each._asdict() for each in profile.spans],
        "counters": [
            {"name": name, "gauge": is_gauge, "unit": unit, "times_ns": times, "values": values}
            for name, is_gauge, unit, times, values in profile.counters
        ],
        "recording": {
            **about.as_json(),
            "achieved_rate": about.achieved_rate,
            "whole_stacks": profile.whole_share(),
            "notes": [str(note) for note in derived_notes(profile)],
            "files": [{**each._asdict(), "bias": hex(each.bias)} for each in profile.mappings],
        },
    }
    return json.dumps(report, indent=2)


def json_rows(rows: Sequence[NamedTuple], scale: Scale) -> list[dict[str, Any]]:
    return [_row(row._asdict(), scale) for row in rows]


def json_neighbours(found: Neighbours, scale: Scale) -> dict[str, Any]:
    return {
        "function": _row(found.function._asdict(), scale),
        **{
            key: [_row({"name": name, "total": weight}, scale) for name, weight in rows]
            for key, rows in (("callers", found.callers), ("callees", found.callees))
        },
    }


def _row(fields: Mapping[str, Any], scale: Scale) -> dict[str, Any]:
    row: dict[str, Any] = {
        _KEYS.get(key, key): hex(value) if key.endswith("address") and value is not None else value
        for key, value in fields.items()
    }
    for key in [key for key in ("self", "total") if key in row]:
        row[f"{key}_seconds"], row[f"{key}_margin"] = (
            scale.seconds(row[key]),
            scale.margin(row[key]),
        )
    return row
