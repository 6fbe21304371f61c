"""SerenityOS's perfcore: JSON events, whose stacks are bare addresses.

Each address gets its object here, as a mapping whose bias is the object's base. Names come later.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any

from guestprof.errors import GuestprofError
from guestprof.importers.builder import Builder, label_for
from guestprof.importers.source import Source, text_of
from guestprof.profile.model import KERNEL, USER, Context, Frame, Location, Mapping, Profile

_START = re.compile(rb'\{\s*"strings"\s*:\s*\[|"events"\s*:\s*\[\s*(?:\]|\{\s*"\w+"\s*:)')
_EVENT = re.compile(r'\{\s*"')
# What a user who is not root gets in place of each address in the kernel.
_HIDDEN = 0xDEADC0DE
# Where the kernel's part of the address space begins.
_KERNEL_64, _KERNEL_32 = 0x20_0000_0000, 0xC000_0000
_LATEST_MS = 1 << 42
_NOTABLE_LOSS = 0.01

_start = itemgetter(0)


@dataclass(eq=False)
class _Object:
    name: str
    base: int
    mapped_bytes: int = 0


class _Process:
    def __init__(self, program: str | None) -> None:
        self.program = program
        self._objects: dict[str, _Object] = {}
        # Start, end and owner, in order and with no overlap.
        self._regions: list[tuple[int, int, _Object]] = []

    def map(self, start: int, end: int, name: str) -> None:
        self.unmap(start, end)
        path, colon, _ = name.partition(":")
        if start < end and (colon or path.endswith(".so")):
            if path not in self._objects or not self._objects[path].mapped_bytes:
                self._objects[path] = _Object(path, start)
            owner = self._objects[path]
            owner.base, owner.mapped_bytes = (
                min(owner.base, start),
                owner.mapped_bytes + end - start,
            )
            self._regions.insert(
                bisect_right(self._regions, start, key=_start), (start, end, owner)
            )

    def unmap(self, start: int, end: int) -> None:
        first = max(bisect_right(self._regions, start, key=_start) - 1, 0)
        last = bisect_right(self._regions, end, key=_start)
        kept = []
        for low, high, owner in self._regions[first:last]:
            parts = [(low, min(high, start), owner), (max(low, end), high, owner)]
            parts = [part for part in parts if part[0] < part[1]]
            owner.mapped_bytes -= high - low - sum(part[1] - part[0] for part in parts)
            kept += parts
        self._regions[first:last] = kept

    def object_at(self, address: int) -> _Object | None:
        index = bisect_right(self._regions, address, key=_start) - 1
        return self._regions[index][2] if index >= 0 and address < self._regions[index][1] else None


def is_perfcore(head: bytes) -> bool:
    return bool(_START.search(head)) and b'"$schema"' not in head


def read_perfcore(source: Source) -> Profile:
    events, damaged = _Events(source), 0
    for event in _events_in(text_of(source.whole())):
        try:
            events.take(event)
        except (KeyError, TypeError, ValueError):
            damaged += 1
    if not events.samples:
        raise GuestprofError(
            f"{source.name} is a perfcore file with no sample that can be read.",
            "Profile with the event type `sample`, and copy the whole file.",
        )
    if damaged:
        which = f"{damaged:,} event{'s' * (damaged != 1)}"
        source.warnings.append(f"{source.name}: skipped {which} that could not be read.")
    if events.lost > _NOTABLE_LOSS * len(events.samples):
        source.warnings.append(
            f"The guest lost {events.lost:,} samples, so code that runs with interrupts off "
            "looks cooler than it is."
        )
    return events.profile()


def _events_in(text: str) -> Iterator[Any]:
    """None stands for one that is damaged. They hold no objects, so each starts at a brace."""
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        if isinstance(events := json.loads(text)["events"], list):
            yield from events
            return
    starts = [found.start() for found in _EVENT.finditer(text, text.find('"events"') + 1)]
    decode = json.JSONDecoder().raw_decode
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        try:
            yield decode(text[start:end])[0]
        except (ValueError, RecursionError):
            yield None


def _whole(value: Any, limit: int = 1 << 64) -> int:
    if not isinstance(value, int) or not 0 <= value < limit:
        raise ValueError(value)
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value.encode(errors="replace").decode()


_Stack = tuple[tuple[int, _Object | None], ...]


class _Events:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._processes: dict[int, _Process] = {}
        self._stacks: dict[_Stack, _Stack] = {}
        self.samples: list[tuple[int, Context, _Stack]] = []
        self.lost = 0

    def take(self, event: Any) -> None:
        kind = event["type"]
        if kind in ("process_create", "process_exec"):
            self._processes[_whole(event["pid"])] = _Process(_text(event["executable"]))
        elif kind in ("mmap", "munmap"):
            start, process = _whole(event["ptr"]), self._process(event)
            name = _text(event["name"]) if kind == "mmap" else ""
            process.map(start, start + _whole(event["size"]), name)
        elif kind == "sample":
            self._sample(event)

    def _process(self, event: Any) -> _Process:
        if (pid := _whole(event["pid"])) not in self._processes:
            self._processes[pid] = _Process(None)
        return self._processes[pid]

    def _sample(self, event: Any) -> None:
        process, tid = self._process(event), _whole(event["tid"])
        self._source.check_depth(len(event["stack"]))
        addresses = filter(None, map(_whole, event["stack"]))
        if not (stack := tuple((each, process.object_at(each)) for each in addresses)):
            raise ValueError("no frames")
        time_ns = _whole(event["timestamp"], _LATEST_MS) * 1_000_000
        self.lost += _whole(event.get("lost_samples", 0))
        context = Context(process.program, f"{(process.program or '').rpartition('/')[2]}({tid})")
        self.samples.append((time_ns, context, self._stacks.setdefault(stack, stack)))

    def profile(self) -> Profile:
        """Only now is each object's lowest address known."""
        builder = Builder("perfcore")
        is_wide = any(address >> 32 for stack in self._stacks for address, _ in stack)
        boundary = _KERNEL_64 if is_wide else _KERNEL_32

        @cache
        def location(address: int, owner: _Object | None, is_return: bool) -> int:
            is_kernel = address == _HIDDEN or (address >= boundary and not owner)
            label, mapping = USER, None
            if is_kernel:
                label, mapping = KERNEL, builder.mappings[Mapping(KERNEL, None, 0)]
                address *= address != _HIDDEN
            elif owner:
                label = label_for(owner.name)
                mapping = builder.mappings[Mapping(owner.name, None, owner.base)]
            new = Location(address, is_return, mapping, None, (Frame(label),))
            return builder.add_location(new, is_kernel)

        numbered = {
            stack: tuple(location(*each, depth > 0) for depth, each in enumerate(stack))
            for stack in self._stacks
        }
        for time_ns, context, stack in self.samples:
            builder.add_sample(numbered[stack], time_ns, 0, context, is_idle=False)
        profile = builder.profile()
        profile.lacks = frozenset(("cpu",))
        return profile
