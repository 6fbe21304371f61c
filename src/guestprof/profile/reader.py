"""Reading a recording. Every reference in it is checked here, so that the views can trust it."""

import json
import math
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import fields
from typing import Any, TypeVar, get_args

import numpy as np

from guestprof.errors import GuestprofError
from guestprof.notices import FileNotice, Level, Notice
from guestprof.profile import format, version1
from guestprof.profile.exact_counts import Counts, with_exact_counts
from guestprof.profile.model import (
    Circumstances,
    CodeSample,
    Column,
    Context,
    CounterSeries,
    Frame,
    Location,
    Lock,
    Mapping,
    Phase,
    Profile,
    Samples,
    SpanStatistics,
    Stack,
    Unit,
    Waits,
)

T = TypeVar("T")

_ENDING_OF_ROOT = {root: ending for ending, root in format.ROOT_OF_ENDING.items()}
_UNITS: dict[str, Unit] = {each: each for each in get_args(Unit)}


def read_recording(data: bytes, name: str) -> Profile:
    """Return the profile in a file's content. `name` is for messages.

    A damaged file is read up to the damage, and the profile gets a notice that says so.
    """
    if len(data) < len(format.HEADER) or not data.startswith(format.MAGIC):
        kind = (
            "empty" if not data else "an ELF file" if data[:4] == b"\x7fELF" else "something else"
        )
        raise GuestprofError(
            f"{name} is not a guestprof recording: it is {kind}.",
            "Make one with `guestprof record`.",
        )
    version = int.from_bytes(data[len(format.MAGIC) : len(format.HEADER)], "little")
    if version > format.VERSION:
        raise GuestprofError(
            f"{name} has format version {version}, and this release reads up to {format.VERSION}.",
            "Upgrade guestprof.",
        )
    # Unpacking is far quicker than reading, so a file that is too large is refused by this pass.
    with suppress(ValueError, zlib.error):
        deque(format.unpack_chunks(data), maxlen=0)
    loader, is_damaged = _Loader(), False
    try:
        for chunk in format.unpack_chunks(data):
            loader.take(*chunk)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, zlib.error):
        is_damaged = True
    profile = loader.profile()
    if not len(profile.samples.stack):
        raise GuestprofError(f"{name} is damaged before its first sample.", "Record again.")
    if is_damaged:
        warning = f"{name} is cut short or damaged; only the samples before that point were read."
        profile.recording.notices.append(FileNotice("file-damaged", warning, file_name=name))
    elif profile.recording.ended_by is None:
        warning = f"{name} was never finished, so it may lack its last second."
        profile.recording.notices.append(FileNotice("file-unfinished", warning, file_name=name))
    return profile


def _expect(value: Any, kind: type[T]) -> T:
    """Return a value from JSON, after checking that it is of this type."""
    if not isinstance(value, kind):
        raise TypeError(kind)
    if isinstance(value, str):
        value.encode()  # JSON can spell half a surrogate pair, which nothing could print.
    return value


def _optional_text(value: Any) -> str | None:
    return None if value is None else _expect(value, str)


def _number(value: Any) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return value if isinstance(value, int) else float(value)


def _named_integers(row: Any) -> list[Any]:
    """Return a row of a name and integers, after checking that it is one."""
    name, *numbers = row
    return [_expect(name, str), *(_expect(each, int) for each in numbers)]


def _index(value: Any, table: list[Any]) -> int | None:
    if value is not None and not 0 <= _expect(value, int) < len(table):
        raise IndexError(value)
    return None if value is None else int(value)


def _frames(rows: Any, strings: list[str | None]) -> tuple[Frame, ...]:
    if not rows or any(min(function, file, home) < 0 for function, file, _, home in rows):
        raise ValueError("a location has no frames")
    return tuple(
        Frame(_expect(strings[function], str), strings[file], _expect(line, int), strings[home])
        for function, file, line, home in rows
    )


def _circumstances(values: Any) -> Circumstances:
    """Return the circumstances in an INFO chunk. Keys from a later release are passed over."""
    result = Circumstances()
    for name in {field.name for field in fields(result)} & set(_expect(values, dict)) - {"notices"}:
        default, value = getattr(result, name), values[name]
        if isinstance(default, float):
            value = float(value)
        setattr(
            result,
            name,
            _optional_text(value) if default is None else _expect(value, type(default)),
        )
    result.notices = _notices(values)
    if "biased" not in values:
        result.biased = version1.was_biased(result.accelerator, result.engine)
    return result


def _notices(info: Any) -> list[Notice]:
    if "notices" not in info:
        sentences = (_expect(each, str) for each in info.get("warnings", ()))
        return [version1.notice_from_sentence(each) for each in sentences]
    return [
        Notice(
            _expect(row["code"], str),
            _expect(row["text"], str),
            _expect(row["remedy"], str),
            Level(row["level"]),
        )
        for row in info["notices"]
    ]


class _Loader:
    """Builds a profile from a file's chunks. A malformed one raises, and earlier ones stand."""

    def __init__(self) -> None:
        self._strings: list[str | None] = [None]
        self._circumstances = Circumstances()
        self._mappings: list[Mapping] = []
        self._code: list[CodeSample] = []
        self._locations: list[Location] = []
        self._in_kernel: set[int] = set()
        self._reasons: dict[int, str] = {}
        self._in_16_bits: set[int] = set()
        self._unit: Unit = "samples"
        self._contexts = [Context()]
        self._phases: list[Phase] = []
        self._counters: dict[str, CounterSeries] = {}
        self._spans: list[SpanStatistics] = []
        self._host_activities: list[str] = []
        self._host: list[int] = []
        self._bases: list[Column] = []
        self._base_count = 0
        self._indirect_calls: set[int] = set()
        self._locks: list[Lock] = []
        self._spins: dict[int, int] = {}
        self._waits: list[Column] = []
        self._counts: Counts | None = None
        self._sample_count = 0
        self._nodes: list[tuple[int, int]] = []
        self._samples: list[Column] = [np.zeros((version1.SAMPLE_COLUMNS, 0), np.int64)]

    def take(self, kind: bytes, content: bytes) -> None:
        """Take in one chunk. Kinds from a later release are passed over."""
        if kind == format.INFO:
            info = json.loads(content)
            self._circumstances, self._unit = (
                _circumstances(info),
                _UNITS[info.get("unit", "samples")],
            )
        elif kind == format.PHASES:
            rows = map(_named_integers, json.loads(content))
            self._phases += [Phase(name, start, end) for name, start, end in rows]
        elif kind == format.SPANS:
            self._spans = [
                SpanStatistics(name, calls, total_ns=total, p50_ns=p50, p99_ns=p99, max_ns=longest)
                for name, calls, total, p50, p99, longest in map(
                    _named_integers, json.loads(content)
                )
            ]
        elif kind == format.ENDS:
            rows = json.loads(content)
            self._reasons |= {_expect(node, int): _expect(reason, str) for node, reason in rows}
        elif kind == format.MODES:
            addresses = _expect(json.loads(content), dict).get("16", ())
            self._in_16_bits.update(int(each, 16) for each in addresses)
        elif kind == format.HOST:
            self._note_host(json.loads(content))
        elif kind == format.BASES:
            if self._base_count != self._sample_count:
                raise ValueError("samples and their stack bases are out of step")
            self._bases.append(format.unpack_table(content, 1)[0])
            self._base_count += len(self._bases[-1])
        elif kind == format.CALLS:
            locations = _expect(json.loads(content), dict).get("indirect", ())
            self._indirect_calls.update(_expect(each, int) for each in locations)
        elif kind == format.LOCKS:
            self._note_locks(json.loads(content))
        elif kind == format.WAITS:
            table = format.unpack_table(content, format.WAIT_COLUMNS)
            _, node, context, is_ready, weight = table
            _require((node >= 0) & (node < len(self._nodes)) & (weight >= 0))
            _require((context >= 0) & (context < len(self._contexts)) & (is_ready >> 1 == 0))
            self._waits.append(table)
        elif kind == format.COUNTS:
            counts = Counts(*format.unpack_table(content, len(Counts._fields)))
            _require((counts.location >= 0) & (counts.location < len(self._locations)))
            _require((counts.amount > 0) & (counts.amount.sum(dtype=float) < 2.0**62))
            self._counts = counts
        elif kind == format.COUNTERS:
            self._count(json.loads(content))
        elif kind == format.DEFINITIONS:
            self._define(json.loads(content))
        elif kind == format.NODES:
            parents, locations = format.unpack_table(content, version1.NODE_COLUMNS)
            numbers = len(self._nodes) + np.arange(len(parents))
            _require((parents >= min(_ENDING_OF_ROOT)) & (parents < numbers))
            _require((locations >= 0) & (locations < len(self._locations)))
            self._nodes += zip(parents.tolist(), locations.tolist(), strict=True)
        elif kind == format.SAMPLES:
            table = format.unpack_table(content, version1.SAMPLE_COLUMNS)
            new = version1.SampleRow[Column](*table)
            _require((new.node >= 0) & (new.node < len(self._nodes)) & (new.weight >= 0))
            _require((new.context >= 0) & (new.context < len(self._contexts)))
            count = self._sample_count + len(new.node)
            if self._host_activities and len(self._host) < count:
                raise ValueError("a sample lacks its host activity")
            if self._bases and self._base_count != count:
                raise ValueError("samples and their stack bases are out of step")
            self._samples.append(table)
            self._sample_count = count

    def _note_host(self, new: Any) -> None:
        activities = self._host_activities or [""]
        activities = activities + [_expect(each, str) for each in new["activities"]]
        numbers = [_expect(each, int) for each in new["samples"]]
        if len(self._host) < self._sample_count:
            raise ValueError("a sample lacks its host activity")
        if numbers and not 0 <= min(numbers) <= max(numbers) < len(activities):
            raise IndexError("a reference leads nowhere")
        self._host_activities = activities
        self._host += numbers

    def _note_locks(self, new: Any) -> None:
        self._locks += [Lock(int(at, 16), _optional_text(name)) for at, name in new["locks"]]
        spins = {_expect(sample, int): _expect(lock, int) for sample, lock in new["samples"]}
        for sample, lock in spins.items():
            if not (0 <= sample < self._sample_count and 0 < lock <= len(self._locks)):
                raise IndexError("a reference leads nowhere")
        self._spins |= spins

    def _all_waits(self) -> Waits | None:
        if not self._waits:
            return None
        microseconds, node, *others = np.concatenate(self._waits, axis=1)
        leaves, numbers = np.unique(node, return_inverse=True)
        return Waits(list(map(self._stack, leaves.tolist())), microseconds * 1000, numbers, *others)

    def _define(self, new: Any) -> None:
        for row in new["mappings"]:
            build_id = _optional_text(row["build_id"])
            self._mappings.append(
                Mapping(_expect(row["path"], str), build_id, int(row["bias"], 16))
            )
        self._code += (CodeSample(int(at, 16), bytes.fromhex(data)) for at, data in new["code"])
        self._strings += [_expect(each, str) for each in new["strings"]]
        for address, is_return, mapping, code, rows, is_user in new["locations"]:
            frames = _frames(rows, self._strings)
            if not is_user:
                self._in_kernel.add(len(self._locations))
            references = _index(mapping, self._mappings), _index(code, self._code)
            self._locations.append(Location(int(address, 16), bool(is_return), *references, frames))
        self._contexts += [Context(*map(_optional_text, row)) for row in new["contexts"]]

    def _count(self, rows: Any) -> None:
        for name, is_gauge, unit, times, values in rows:
            readings = [(_expect(at, int), _number(v)) for at, v in zip(times, values, strict=True)]
            empty = CounterSeries(_expect(name, str), bool(is_gauge), _expect(unit, str), [], [])
            # A variable is known for a gauge only once it has fallen.
            series = self._counters.get(name, empty)._replace(is_gauge=empty.is_gauge)
            self._counters[name] = series
            series.times_ns.extend(at for at, _ in readings)
            series.values.extend(value for _, value in readings)

    def profile(self) -> Profile:
        stored = version1.SampleRow[Column](*np.concatenate(self._samples, axis=1))
        leaves, stack_indexes = np.unique(stored.node, return_inverse=True)
        lock = np.zeros_like(stored.weight)
        lock[list(self._spins)] = list(self._spins.values())
        samples = Samples(
            lock=lock,
            time_ns=np.cumsum(stored.microseconds_since_previous) * 1000,
            cpu=stored.cpu,
            privilege=stored.privilege,
            idle=stored.idle,
            space=stored.space,
            stack=stack_indexes,
            context=stored.context,
            weight=stored.weight,
            host=np.array(self._host[: self._sample_count], np.int64)
            if self._host_activities
            else np.zeros_like(stored.weight),
            stack_base=np.concatenate(self._bases)[: self._sample_count]
            if self._bases
            else np.zeros_like(stored.weight),
        )
        profile = Profile(
            samples=samples,
            stacks=[self._stack(node) for node in leaves.tolist()],
            locations=self._locations,
            mappings=self._mappings,
            code=self._code,
            recording=self._circumstances,
            unit=self._unit,
            contexts=self._contexts,
            phases=self._phases,
            counters=list(self._counters.values()),
            spans=self._spans,
            kernel_locations=frozenset(self._in_kernel),
            in_16_bits=frozenset(self._in_16_bits),
            host_activities=self._host_activities,
            locks=self._locks,
            waits=self._all_waits(),
            indirect_calls=frozenset(self._indirect_calls),
        )
        has_counts = self._counts and len(self._counts.amount) and self._sample_count
        return with_exact_counts(profile, self._counts) if self._counts and has_counts else profile

    def _stack(self, node: int) -> Stack:
        locations, root = [], node
        while node >= 0:
            root = node
            node, location = self._nodes[node]
            locations.append(location)
        return Stack(tuple(locations), _ENDING_OF_ROOT[node], self._reasons.get(root, ""))


def _require(conditions: Any) -> None:
    if not conditions.all():
        raise IndexError("a reference leads nowhere")
