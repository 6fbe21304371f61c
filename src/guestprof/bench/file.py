"""The results file, and console logs. docs/benchmark-formats.md describes both."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from guestprof.bench.lines import LineReader, failure_of
from guestprof.bench.model import Results, Row, Run, Side
from guestprof.bench.motor import MotorReader
from guestprof.errors import GuestprofError
from guestprof.importers.source import Source, text_of

FORMAT, VERSION = "guestprof-bench", 1

T = TypeVar("T")

_OURS = re.compile(rb'\s*\{.*"format"\s*:\s*"guestprof-bench"', re.DOTALL)
_LONGEST_LINE = 4096
_LARGEST = 1e30


def results_text(results: Results) -> str:
    content = {"interleaved": results.interleaved, "sides": list(map(asdict, results.sides))}
    return json.dumps({"format": FORMAT, "version": VERSION, **content}) + "\n"


def read_results(read: Callable[[int], bytes], name: str) -> Results:
    """From a results file, or a log with the agent's lines or those of Motor OS's tools."""
    source = Source(read, name)
    if _OURS.match(source.head):
        return _from_json(source.whole(), name)
    side = Side(name)
    ours, motor = LineReader(side), MotorReader(side)
    for _, data in source.lines():
        line = text_of(data[-_LONGEST_LINE:])
        if not (message := ours.feed(line)):
            motor.feed(re.sub(r"\x1b\[[0-9;]*m", "", line))
        elif message.kind in ("error", "usage"):
            side.warnings.append(failure_of(message, name).cause)
    if ours.damaged:
        side.warnings.append(f"{name}: {ours.damaged:,} of the agent's lines were damaged.")
    if not side.rows:
        raise GuestprofError(
            f"{name} holds no benchmark results. {' '.join(side.warnings[:1])}".strip(),
            "Give a file of `bench -o`, or a log of the agent or of Motor OS's benchmarks.",
        )
    side.warnings += map(str, source.all_notices())
    return Results([side])


def _from_json(data: bytes, name: str) -> Results:
    """Keys of a later release are passed over."""
    try:
        content = json.loads(data)
        if content["version"] > VERSION:
            raise GuestprofError(
                f"{name} has format version {content['version']}, and this release reads up to "
                f"{VERSION}.",
                "Upgrade guestprof.",
            )
        sides = _list(content["sides"], _side)
        if len(sides) not in (1, 2):
            raise ValueError("sides")
        return Results(sides, bool(content["interleaved"]))
    except (
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
        OverflowError,
    ) as error:
        raise GuestprofError(
            f"{name} is a results file, but is damaged ({error!r:.60}).", "Copy it again."
        ) from error


def _text(value: Any) -> str:
    return str.encode(value, errors="replace").decode()


def _number(value: Any) -> float:
    if not (math.isfinite(value) and abs(value) < _LARGEST):
        raise ValueError(value)
    return value if type(value) is int else float(value)


def _amount(value: Any) -> float:
    if value < 0:
        raise ValueError(value)
    return _number(value)


def _list(values: Any, each: Callable[[Any], T]) -> list[T]:
    if not isinstance(values, list):
        raise TypeError("not a list")
    return list(map(each, values))


def _table(values: Any, each: Callable[[Any], T]) -> dict[str, T]:
    return {_text(key): each(value) for key, value in values.items()}


def _side(side: Any) -> Side:
    return Side(
        _text(side["place"]),
        _text(side["started"]),
        _table(side["system"], _text),
        _list(side["rows"], _row),
        _list(side["warnings"], _text),
    )


def _row(row: Any) -> Row:
    return Row(
        _text(row["family"]),
        _text(row["name"]),
        _list(row["runs"], _run),
        None if row["skipped"] is None else _text(row["skipped"]),
        _table(row["per_op"], lambda value: None if value is None else _number(value)),
    )


def _run(run: Any) -> Run:
    return Run(
        _amount(run["ops"]),
        _amount(run["ns"]),
        _amount(run["bytes"]),
        _table(run["facts"], _text),
        _table(run["figures"], _amount),
        _table(run["outcomes"], _amount),
        _table(run["counters"], _amount),
        _list(run["samples"], _amount),
    )
