"""The JSON of `report --json`. Scripts rely on its keys: add to them, and never change one."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, assert_never

from guestprof.analysis.quality import derived_notes
from guestprof.analysis.report import (
    AddressView,
    CallersView,
    FunctionView,
    LineView,
    LockView,
    ModuleView,
    OwnerView,
    RealFunctionView,
    Report,
    StackEndView,
    TreeView,
    View,
)
from guestprof.output.scale import Scale

# A row's keys are the names of its fields, except for these.
_KEY_OF_FIELD = {"own": "self", "in_kernel": "kernel"}
# These are written as hex strings, since many readers of JSON round numbers of over 53 bits.
_ADDRESS_FIELDS = ("address", "link_address")


def report_json(report: Report) -> str:
    """Return a report as one JSON object. Make the report with `ViewOptions.with_functions`."""
    profile = report.profile
    scale = Scale.of(profile, report.with_idle)
    document = {
        "unit": profile.unit,
        "total": profile.total,
        "idle": profile.idle,
        "filtered_out": profile.filtered_out,
        "format": profile.origin,
        "functions": _rows(report.functions, scale),
        **_view_keys(report.view, scale),
        "spans": [each._asdict() for each in profile.spans],
        "counters": [
            {
                "name": series.name,
                "gauge": series.is_gauge,
                "unit": series.unit,
                "times_ns": series.times_ns,
                "values": series.values,
            }
            for series in profile.counters
        ],
        "recording": {
            **profile.recording.as_json(),
            "achieved_rate": profile.recording.achieved_rate,
            "whole_stacks": profile.whole_share(),
            "notes": [str(note) for note in derived_notes(profile)],
            "files": [{**each._asdict(), "bias": hex(each.bias)} for each in profile.mappings],
        },
    }
    if report.host is not None:
        document["host"] = _rows(report.host, scale)
    return json.dumps(document, indent=2) + "\n"


def _view_keys(view: View, scale: Scale) -> dict[str, Any]:
    """Return the keys that a view adds to those that every report has."""
    match view:
        case FunctionView() | RealFunctionView():
            return {}
        case TreeView():
            return {"inverted" if view.is_inverted else "tree": _rows(view.rows, scale)}
        case CallersView():
            return {
                "function": _row(view.neighbours.function, scale),
                "callers": _rows(view.neighbours.callers, scale),
                "callees": _rows(view.neighbours.callees, scale),
            }
        case LineView():
            return {"lines": _rows(view.rows, scale)}
        case AddressView():
            return {"addresses": _rows(view.rows, scale)}
        case ModuleView():
            return {"modules": _rows(view.rows, scale)}
        case OwnerView():
            return {f"{view.kind}s": _rows(view.rows, scale)}
        case StackEndView():
            return {"stack_ends": _rows(view.rows, scale)}
        case LockView():
            rows = (
                _row(each, scale) | {"callers": _rows(each.callers, scale)} for each in view.rows
            )
            return {"locks": list(rows)}
        case _:
            assert_never(view)


def _rows(rows: Sequence[NamedTuple], scale: Scale) -> list[dict[str, Any]]:
    return [_row(row, scale) for row in rows]


def _row(row: NamedTuple, scale: Scale) -> dict[str, Any]:
    """Return a row's fields, and for each of its weights the seconds and the margin of error."""
    keys = {_KEY_OF_FIELD.get(name, name): value for name, value in row._asdict().items()}
    for name in _ADDRESS_FIELDS:
        if keys.get(name) is not None:
            keys[name] = hex(keys[name])
    for name in ("self", "total"):
        if name in keys:
            keys[f"{name}_seconds"] = scale.seconds(keys[name])
            keys[f"{name}_margin"] = scale.margin(keys[name])
    return keys
