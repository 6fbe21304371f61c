"""Turning the pieces of a profile into the bytes of a recording, as they come."""

import json
from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from guestprof.profile import format, version1
from guestprof.profile.model import (
    Circumstances,
    CodeSample,
    Context,
    CounterSeries,
    Ending,
    Location,
    Lock,
    Mapping,
    Phase,
    SpanStatistics,
    Unit,
)
from guestprof.profile.sink import Sink

# New stacks never stop coming. One that is forgotten is only written again.
_MOST_NODES_REMEMBERED = 1 << 17
_WITHOUT_TOP_BIT = (1 << 63) - 1


class RecordingEncoder(Sink):
    """What the file sink and the memory sink share. Each says where the bytes go.

    Nothing is put out before the first flush that has samples. From then on, all that has been put
    out is a recording that opens.
    """

    def __init__(self, unit: Unit = "samples") -> None:
        self.samples = 0
        self._unit, self._has_header = unit, False
        # How many things of each kind are defined. String 0 and context 0 are so from the start.
        self._counts = {"mappings": 0, "code": 0, "strings": 1, "locations": 0, "contexts": 1}
        self._strings: dict[str | None, int] = {None: 0}
        # Each node's number, by its parent and location packed into one integer.
        self._nodes: dict[int, int] = {}
        self._node_count = 0
        self._last_time_us = 0
        self._kinds_of_root: dict[tuple[Ending, str], int] = {}
        self._in_16_bits: set[int] = set()
        self._host_numbers = {"": 0}
        # What the next flush is to put out.
        self._new_activities: list[str] = []
        self._new_host: list[int] = []
        self._new_bases: list[int] = []
        self._new_indirect_calls: list[int] = []
        self._lock_count = 0
        self._new_locks: list[tuple[str, str | None]] = []
        self._new_spins: list[tuple[int, int]] = []
        self._new_waits: list[tuple[int, ...]] = []
        self._new_counts: list[tuple[int, ...]] = []
        self._new_ends: list[tuple[int, str]] = []
        self._new_in_16_bits: list[str] = []
        self._new: dict[str, list[object]] = {name: [] for name in self._counts}
        self._new_nodes: list[tuple[int, int]] = []
        self._new_samples: list[version1.SampleRow[int]] = []
        self._new_chunks: list[bytes] = []

    @abstractmethod
    def _append(self, data: bytes) -> None:
        """Put out the next bytes of the recording."""

    def _define(self, table: str, row: object) -> int:
        self._new[table].append(row)
        self._counts[table] += 1
        return self._counts[table] - 1

    def add_mapping(self, mapping: Mapping) -> int:
        return self._define(
            "mappings",
            {"path": mapping.path, "build_id": mapping.build_id, "bias": hex(mapping.bias)},
        )

    def add_code(self, code: CodeSample) -> int:
        return self._define("code", [hex(code.address), code.data.hex()])

    def add_location(self, location: Location, is_user: bool = False) -> int:
        address, is_return = hex(location.address), int(location.is_return)
        number = self._string
        rows = [
            [number(f.function), number(f.file), f.line, number(f.home)] for f in location.frames
        ]
        return self._define(
            "locations", [address, is_return, location.mapping, location.code, rows, int(is_user)]
        )

    def _string(self, text: str | None) -> int:
        if text not in self._strings:
            self._strings[text] = self._define("strings", text)
        return self._strings[text]

    def add_context(self, context: Context) -> int:
        return self._define("contexts", [context.program, context.thread])

    def note_16_bit(self, address: int) -> None:
        if address not in self._in_16_bits:
            self._in_16_bits.add(address)
            self._new_in_16_bits.append(hex(address))

    def note_host(self, activity: str) -> None:
        if activity not in self._host_numbers:
            self._host_numbers[activity] = len(self._host_numbers)
            self._new_activities.append(activity)
        self._new_host.append(self._host_numbers[activity])

    def note_stack_base(self, base: int) -> None:
        self._new_bases.append(base & _WITHOUT_TOP_BIT)

    def note_indirect_call(self, location: int) -> None:
        self._new_indirect_calls.append(location)

    def add_lock(self, lock: Lock) -> int:
        self._new_locks.append((hex(lock.address), lock.name))
        self._lock_count += 1
        return self._lock_count

    def note_lock(self, lock: int) -> None:
        self._new_spins.append((self.samples, lock))

    def add_wait(
        self, time_ns: int, stack: int, context: int, is_ready: bool, weight_ns: int
    ) -> None:
        self._new_waits.append((time_ns // 1000, stack, context, is_ready, weight_ns))

    def add_count(self, location: int, time_ns: int, cpu: int, privilege: int, count: int) -> None:
        self._new_counts.append((location, time_ns, cpu, privilege, count))

    def add_phases(self, phases: Sequence[Phase]) -> None:
        rows = [[each.name, each.start_ns, each.end_ns] for each in phases]
        self._new_chunks.append(_json_chunk(format.PHASES, rows))

    def add_counters(self, readings: Sequence[CounterSeries]) -> None:
        rows = [[c.name, c.is_gauge, c.unit, c.times_ns, c.values] for c in readings]
        self._new_chunks.append(_json_chunk(format.COUNTERS, rows))

    def set_spans(self, spans: Sequence[SpanStatistics]) -> None:
        """Store the statistics of a trace, in place of any earlier ones."""
        rows = [[s.name, s.calls, s.total_ns, s.p50_ns, s.p99_ns, s.max_ns] for s in spans]
        self._new_chunks.append(_json_chunk(format.SPANS, rows))

    def add_stack(self, locations: Sequence[int], ending: Ending, reason: str = "") -> int:
        """Return the stack's innermost node, in one tree that has a root for each ending."""
        nodes, node = self._nodes, format.ROOT_OF_ENDING[ending]
        if len(nodes) > _MOST_NODES_REMEMBERED:
            nodes.clear()
        # Stacks that end at one place for different reasons have different roots.
        kind = self._kinds_of_root.setdefault((ending, reason), -1 - len(self._kinds_of_root))
        for location in reversed(locations):
            parent, key = node, (node if node >= 0 else kind) << 32 | location
            node = nodes.get(key, -1)
            if node < 0:
                node = nodes[key] = self._node_count
                self._node_count += 1
                self._new_nodes.append((parent, location))
                if parent < 0 and reason:
                    self._new_ends.append((node, reason))
        return node

    def add_sample(
        self,
        time_ns: int,
        cpu: int,
        privilege: int,
        idle: bool,
        space: int,
        stack: int,
        context: int = 0,
        weight: int = 1,
    ) -> None:
        gap = time_ns // 1000 - self._last_time_us
        self._last_time_us += gap
        row = version1.SampleRow(gap, cpu, privilege, idle, space, stack, context, weight)
        self._new_samples.append(row)
        self.samples += 1

    def flush(self, circumstances: Circumstances) -> None:
        if not self.samples:
            return
        parts = [] if self._has_header else [format.HEADER]
        parts.append(_json_chunk(format.INFO, {**circumstances.as_json(), "unit": self._unit}))
        if any(self._new.values()):
            parts.append(_json_chunk(format.DEFINITIONS, self._new))
        if self._new_host:
            # This comes before its samples, so that a file that is cut short has none without it.
            host = {"activities": self._new_activities, "samples": self._new_host}
            parts.append(_json_chunk(format.HOST, host))
            self._new_activities, self._new_host = [], []
        for kind, rows in (
            (format.NODES, self._new_nodes),
            (format.BASES, self._new_bases),
            (format.SAMPLES, self._new_samples),
            (format.WAITS, self._new_waits),
            (format.COUNTS, self._new_counts),
        ):
            if rows:
                table = np.array(rows, np.int64).reshape(len(rows), -1)
                parts.append(format.pack_chunk(kind, format.pack_table(table)))
        if self._new_indirect_calls:
            parts.append(_json_chunk(format.CALLS, {"indirect": self._new_indirect_calls}))
            self._new_indirect_calls = []
        if self._new_spins:
            locks = {"locks": self._new_locks, "samples": self._new_spins}
            parts.append(_json_chunk(format.LOCKS, locks))
            self._new_locks, self._new_spins = [], []
        if self._new_ends:
            parts.append(_json_chunk(format.ENDS, self._new_ends))
            self._new_ends = []
        if self._new_in_16_bits:
            parts.append(_json_chunk(format.MODES, {"16": self._new_in_16_bits}))
            self._new_in_16_bits = []
        self._append(b"".join([*parts, *self._new_chunks]))
        self._has_header, self._new_waits, self._new_counts = True, [], []
        self._new = {name: [] for name in self._counts}
        self._new_nodes, self._new_bases, self._new_samples, self._new_chunks = [], [], [], []


def _json_chunk(kind: bytes, value: object) -> bytes:
    return format.pack_chunk(kind, json.dumps(value, separators=(",", ":")).encode())
