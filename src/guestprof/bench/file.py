"""Writes and reads the results file of `bench -o`, which docs/benchmark-formats.md describes.

Version 1 is fixed. Its keys are spelled out here, so that the model is free to change.
"""

import json
import math
import re
from collections.abc import Callable
from typing import Any, TypeVar

from guestprof.bench.model import Results, Row, Run, Side
from guestprof.errors import GuestprofError
from guestprof.notices import Notice

FORMAT, VERSION = "guestprof-bench", 1
# Every results file holds these bytes.
MARK = f'"{FORMAT}"'.encode()

T = TypeVar("T")

_START = re.compile(rb'\s*\{.*"format"\s*:\s*"guestprof-bench"', re.DOTALL)
# A greater number is taken for damage, because arithmetic on it could overflow.
_LARGEST = 1e30
_DAMAGE = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)


def results_text(results: Results) -> str:
    """Return the content of a results file."""
    content = {
        "format": FORMAT,
        "version": VERSION,
        "interleaved": results.interleaved,
        "sides": [_encode_side(side) for side in results.sides],
    }
    return json.dumps(content) + "\n"


def _encode_side(side: Side) -> dict[str, Any]:
    return {
        "place": side.place,
        "started": side.started,
        "system": side.system,
        "rows": [_encode_row(row) for row in side.rows],
        "warnings": [str(notice) for notice in side.notices],
    }


def _encode_row(row: Row) -> dict[str, Any]:
    return {
        "family": row.family,
        "name": row.name,
        "runs": [_encode_run(run) for run in row.runs],
        "skipped": row.skipped,
        "per_op": row.per_op,
    }


def _encode_run(run: Run) -> dict[str, Any]:
    return {
        "ops": run.ops,
        "ns": run.ns,
        "bytes": run.bytes,
        "facts": run.facts,
        "figures": run.figures,
        "outcomes": run.outcomes,
        "counters": run.counters,
        "samples": run.samples,
    }


def is_results_file(head: bytes) -> bool:
    """Return whether a file that begins with these bytes is a results file."""
    return _START.match(head) is not None


def parse_results(data: bytes, name: str) -> Results:
    """Return the results in a results file, which errors call `name`. Unknown keys are ignored."""
    try:
        content = json.loads(data)
        if content["version"] > VERSION:
            raise GuestprofError(
                f"{name} has format version {content['version']}, and this release reads up to "
                f"{VERSION}.",
                "Upgrade guestprof.",
            )
        sides = _list(content["sides"], _decode_side)
        if len(sides) not in (1, 2):
            raise ValueError("sides")
        return Results(sides, interleaved=bool(content["interleaved"]))
    except _DAMAGE as error:
        raise GuestprofError(
            f"{name} is a results file, but is damaged ({error!r:.60}).", "Copy it again."
        ) from error


def _decode_side(side: Any) -> Side:
    return Side(
        place=_text(side["place"]),
        started=_text(side["started"]),
        system=_table(side["system"], _text),
        rows=_list(side["rows"], _decode_row),
        # The file keeps a notice's sentences, and not its code.
        notices=[Notice("saved-warning", text) for text in _list(side["warnings"], _text)],
    )


def _decode_row(row: Any) -> Row:
    return Row(
        family=_text(row["family"]),
        name=_text(row["name"]),
        runs=_list(row["runs"], _decode_run),
        skipped=None if row["skipped"] is None else _text(row["skipped"]),
        per_op=_table(row["per_op"], lambda value: None if value is None else _number(value)),
    )


def _decode_run(run: Any) -> Run:
    return Run(
        ops=_amount(run["ops"]),
        ns=_amount(run["ns"]),
        bytes=_amount(run["bytes"]),
        facts=_table(run["facts"], _text),
        figures=_table(run["figures"], _amount),
        outcomes=_table(run["outcomes"], _amount),
        counters=_table(run["counters"], _amount),
        samples=_list(run["samples"], _amount),
    )


# Each function below returns a value of the kind that it names, or raises one of _DAMAGE.


def _text(value: Any) -> str:
    """Return a string that can be printed: JSON allows lone surrogates, which are replaced."""
    return str.encode(value, errors="replace").decode()


def _number(value: Any) -> float:
    if not (math.isfinite(value) and abs(value) < _LARGEST):
        raise ValueError(value)
    return value if type(value) is int else float(value)


def _amount(value: Any) -> float:
    """Return a number that is not negative."""
    if value < 0:
        raise ValueError(value)
    return _number(value)


def _list(values: Any, decode: Callable[[Any], T]) -> list[T]:
    if not isinstance(values, list):
        raise TypeError("not a list")
    return list(map(decode, values))


def _table(values: Any, decode: Callable[[Any], T]) -> dict[str, T]:
    return {_text(key): decode(value) for key, value in values.items()}
