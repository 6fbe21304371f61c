"""Appending to a recording as it grows, so that whatever has been flushed always opens."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from guestprof.errors import GuestprofError
from guestprof.files import cannot_write, check_writable, replace_file, write_all
from guestprof.profile import format
from guestprof.profile.model import (
    Circumstances,
    CodeSample,
    Context,
    CounterSeries,
    Ending,
    Location,
    Mapping,
    Phase,
    SpanStatistics,
    Unit,
)

# New stacks never stop coming. One that is forgotten is only written again.
_MOST_NODES_REMEMBERED = 1 << 17


def previous_of(path: Path) -> Path:
    return path.with_name(path.name + ".old")


def check_destination(path: Path) -> None:
    """Fail before the guest is touched, and never replace anything but a recording."""
    try:
        if path.is_file() or path.is_dir():
            with path.open("rb") as file:
                if not format.MAGIC.startswith(file.read(len(format.MAGIC))):
                    raise GuestprofError(
                        f"{path} exists and is not a recording.", "Choose another name with -o."
                    )
    except OSError as error:
        raise cannot_write(path, error) from error
    check_writable(path)


def replace_unless_recording(path: Path, content: bytes) -> None:
    """For what is made from a recording, which can be made again."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(format.MAGIC)) == format.MAGIC:
                    raise GuestprofError(
                        f"{path} is a recording, and would be lost.", "Name another file to write."
                    )
    replace_file(path, content)


class RecordingWriter:
    """The file is made at the first flush that has samples, so a failed start replaces nothing."""

    wants_lines = True
    # Whether a program's addresses are wanted as each process has them.
    is_exact = False

    def __init__(self, path: Path, unit: Unit = "samples") -> None:
        self.path, self._unit = path, unit
        self.samples = 0
        self._descriptor: int | None = None
        self._counts = {"mappings": 0, "code": 0, "strings": 1, "locations": 0, "contexts": 1}
        self._new: dict[str, list[object]] = {name: [] for name in self._counts}
        self._strings: dict[str | None, int] = {None: 0}
        self._nodes: dict[int, int] = {}
        self._node_count = 0
        self._new_nodes: list[tuple[int, int]] = []
        self._new_samples: list[tuple[int, ...]] = []
        self._new_chunks: list[bytes] = []
        self._last_time_us = 0

    def _define(self, table: str, row: object) -> int:
        self._new[table].append(row)
        self._counts[table] += 1
        return self._counts[table] - 1

    def add_mapping(self, mapping: Mapping) -> int:
        return self._define("mappings", {**mapping._asdict(), "bias": hex(mapping.bias)})

    def add_code(self, code: CodeSample) -> int:
        return self._define("code", [hex(code.address), code.data.hex()])

    def add_location(self, location: Location, is_user: bool = False) -> int:
        address, is_return, mapping, code, frames = location
        number = self._string
        rows = [[number(f.function), number(f.file), f.line, number(f.home)] for f in frames]
        return self._define(
            "locations", [hex(address), int(is_return), mapping, code, rows, int(is_user)]
        )

    def _string(self, text: str | None) -> int:
        if text not in self._strings:
            self._strings[text] = self._define("strings", text)
        return self._strings[text]

    def add_context(self, context: Context) -> int:
        """Number 0 is there from the start, and says nothing."""
        return self._define("contexts", context)

    def add_phases(self, phases: Sequence[Phase]) -> None:
        self._new_chunks.append(_json_chunk(format.PHASES, phases))

    def add_counters(self, readings: Sequence[CounterSeries]) -> None:
        """Readings go on from any earlier ones of the same name."""
        self._new_chunks.append(_json_chunk(format.COUNTERS, readings))

    def set_spans(self, spans: Sequence[SpanStatistics]) -> None:
        self._new_chunks.append(_json_chunk(format.SPANS, spans))

    def add_stack(self, locations: Sequence[int], ending: Ending) -> int:
        """Stacks share their outer frames, as nodes of one tree with a root for each ending."""
        nodes, node = self._nodes, -1 - ending
        if len(nodes) > _MOST_NODES_REMEMBERED:
            nodes.clear()
        for location in reversed(locations):
            parent, key = node, node << 32 | location
            node = nodes.get(key, -1)
            if node < 0:
                node = nodes[key] = self._node_count
                self._node_count += 1
                self._new_nodes.append((parent, location))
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
        self._new_samples.append((gap, cpu, privilege, idle, space, stack, context, weight))
        self.samples += 1

    def flush(self, circumstances: Circumstances) -> None:
        chunks = []
        if any(self._new.values()):
            chunks.append(_json_chunk(format.DEFINITIONS, self._new))
        for kind, rows in ((format.NODES, self._new_nodes), (format.SAMPLES, self._new_samples)):
            if rows:
                chunks.append(format.pack_chunk(kind, format.pack_table(np.array(rows, np.int64))))
        if self.samples:
            info = _json_chunk(format.INFO, {**circumstances.as_json(), "unit": self._unit})
            self._append(b"".join([info, *chunks, *self._new_chunks]))
            self._new = {name: [] for name in self._counts}
            self._new_nodes, self._new_samples, self._new_chunks = [], [], []

    def _append(self, data: bytes) -> None:
        try:
            if self._descriptor is None:
                if self.path.is_file() and self.path.stat().st_size:
                    self.path.replace(previous_of(self.path))
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
                data = format.HEADER + data
            write_all(self._descriptor, data)
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _json_chunk(kind: bytes, value: object) -> bytes:
    return format.pack_chunk(kind, json.dumps(value, separators=(",", ":")).encode())
