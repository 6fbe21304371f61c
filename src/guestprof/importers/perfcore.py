"""Reading SerenityOS's perfcore files: JSON events, whose stacks are bare addresses.

Each address is assigned to the program or library that it lies in, as a mapping whose bias is that
object's base address. Function names are looked up in a later stage.
"""

import json
import logging
import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any

from guestprof.errors import GuestprofError
from guestprof.importers.builder import ProfileBuilder, label_for
from guestprof.importers.source import MOST_SKIPS_LOGGED, Source, text_of
from guestprof.notices import FileNotice, Notice
from guestprof.profile.model import KERNEL, USER, Context, Frame, Location, Mapping, Profile

_log = logging.getLogger(__name__)

_START = re.compile(rb'\{\s*"strings"\s*:\s*\[|"events"\s*:\s*\[\s*(?:\]|\{\s*"\w+"\s*:)')
_EVENT = re.compile(r'\{\s*"')
# What a user who is not root gets in place of each address in the kernel.
_HIDDEN_ADDRESS = 0xDEADC0DE
# Where the kernel's part of the address space begins.
_KERNEL_START_64, _KERNEL_START_32 = 0x20_0000_0000, 0xC000_0000
# Time stamps are refused from here on, so that they fit 64 bits as nanoseconds.
_LATEST_MS = 1 << 42
# Lost samples get a warning if they are more than this fraction of those that were kept.
_NOTABLE_LOSS = 0.01

_region_start = itemgetter(0)


@dataclass(eq=False)
class _LoadedObject:
    """A program or library in one process. `base` is the lowest address that it was mapped at."""

    name: str
    base: int
    mapped_bytes: int = 0


class _Process:
    """The address space of one process, as its mmap and munmap events have left it."""

    def __init__(self, program: str | None) -> None:
        self.program = program
        self._objects: dict[str, _LoadedObject] = {}
        # Start, end and owner, in order and with no overlap.
        self._regions: list[tuple[int, int, _LoadedObject]] = []

    def map(self, start: int, end: int, name: str) -> None:
        """Replace what is in a range. A name like `PATH: .text` or `PATH.so` is an object's."""
        self.unmap(start, end)
        path, colon, _ = name.partition(":")
        if start < end and (colon or path.endswith(".so")):
            if path not in self._objects or not self._objects[path].mapped_bytes:
                self._objects[path] = _LoadedObject(path, start)
            owner = self._objects[path]
            owner.base = min(owner.base, start)
            owner.mapped_bytes += end - start
            self._regions.insert(
                bisect_right(self._regions, start, key=_region_start), (start, end, owner)
            )

    def unmap(self, start: int, end: int) -> None:
        """Remove a range, and keep the parts of regions that lie outside it."""
        first = max(bisect_right(self._regions, start, key=_region_start) - 1, 0)
        last = bisect_right(self._regions, end, key=_region_start)
        kept = []
        for low, high, owner in self._regions[first:last]:
            owner.mapped_bytes -= high - low
            for part_start, part_end in (low, min(high, start)), (max(low, end), high):
                if part_start < part_end:
                    owner.mapped_bytes += part_end - part_start
                    kept.append((part_start, part_end, owner))
        self._regions[first:last] = kept

    def object_at(self, address: int) -> _LoadedObject | None:
        index = bisect_right(self._regions, address, key=_region_start) - 1
        if index < 0:
            return None
        _, end, owner = self._regions[index]
        return owner if address < end else None


def is_perfcore(head: bytes) -> bool:
    """Whether the start of a file is perfcore's. speedscope has "events" too, and a "$schema"."""
    return bool(_START.search(head)) and b'"$schema"' not in head


def read_perfcore(source: Source) -> Profile:
    """Return the profile of a perfcore file. Events that are damaged are skipped."""
    events, damaged = _EventReader(source), 0
    for number, event in enumerate(_events_in(text_of(source.whole())), 1):
        try:
            events.take(event)
        except (KeyError, TypeError, ValueError) as error:
            damaged += 1
            if damaged <= MOST_SKIPS_LOGGED:
                reason = _reason_for_skipping(event, error)
                _log.debug("Event %d of %s is skipped: %s.", number, source.name, reason)
    if not events.samples:
        raise GuestprofError(
            f"{source.name} is a perfcore file with no sample that can be read.",
            "Profile with the event type `sample`, and copy the whole file.",
        )
    if damaged:
        which = "1 event" if damaged == 1 else f"{damaged:,} events"
        text = f"{source.name}: skipped {which} that could not be read."
        source.notices.append(FileNotice("perfcore-events-skipped", text, file_name=source.name))
    if events.lost > _NOTABLE_LOSS * len(events.samples):
        text = (
            f"The guest lost {events.lost:,} samples, so code that runs with interrupts off "
            "looks cooler than it is."
        )
        source.notices.append(Notice("perfcore-samples-lost", text))
    return events.profile()


def _reason_for_skipping(event: Any, error: Exception) -> str:
    """Return a clause that says what `_EventReader.take` found wrong with an event."""
    if not isinstance(event, dict):
        return "it is not a JSON object"
    if isinstance(error, KeyError):
        return f"it lacks the key {error}"
    return f"it has a value that cannot be used ({str(error)[:80]})"


def _events_in(text: str) -> Iterator[Any]:
    """Yield each event, or None for one that is damaged.

    If the file is not valid JSON, its events are decoded one by one. No event has an object inside
    it, so each opening brace starts one.
    """
    with suppress(ValueError, RecursionError, TypeError, KeyError):
        if isinstance(events := json.loads(text)["events"], list):
            yield from events
            return
    _log.debug("The perfcore file is not whole JSON, so its events are decoded one by one.")
    starts = [found.start() for found in _EVENT.finditer(text, text.find('"events"') + 1)]
    decode = json.JSONDecoder().raw_decode
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        try:
            yield decode(text[start:end])[0]
        except (ValueError, RecursionError):
            yield None


def _natural_number(value: Any, limit: int = 1 << 64) -> int:
    """Return the value if it is an integer from 0 up to `limit`, and raise ValueError if not."""
    if not isinstance(value, int) or not 0 <= value < limit:
        raise ValueError(value)
    return value


def _checked_text(value: Any) -> str:
    """Return a string with any lone surrogates replaced. Any other value raises TypeError."""
    if not isinstance(value, str):
        raise TypeError(value)
    return value.encode(errors="replace").decode()


# Each frame's address, and the object that it lay in when the sample was taken.
_Stack = tuple[tuple[int, _LoadedObject | None], ...]


class _EventReader:
    """Follows a file's events in order, to know each process's address space at each sample."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._processes: dict[int, _Process] = {}
        self._stacks: dict[_Stack, _Stack] = {}
        self.samples: list[tuple[int, Context, _Stack]] = []
        self.lost = 0

    def take(self, event: Any) -> None:
        """Apply one event. A malformed one raises KeyError, TypeError or ValueError."""
        kind = event["type"]
        if kind in ("process_create", "process_exec"):
            self._processes[_natural_number(event["pid"])] = _Process(
                _checked_text(event["executable"])
            )
        elif kind in ("mmap", "munmap"):
            start, process = _natural_number(event["ptr"]), self._process(event)
            name = _checked_text(event["name"]) if kind == "mmap" else ""
            process.map(start, start + _natural_number(event["size"]), name)
        elif kind == "sample":
            self._sample(event)

    def _process(self, event: Any) -> _Process:
        if (pid := _natural_number(event["pid"])) not in self._processes:
            self._processes[pid] = _Process(None)
        return self._processes[pid]

    def _sample(self, event: Any) -> None:
        process, tid = self._process(event), _natural_number(event["tid"])
        self._source.check_depth(len(event["stack"]))
        addresses = filter(None, map(_natural_number, event["stack"]))
        if not (stack := tuple((each, process.object_at(each)) for each in addresses)):
            raise ValueError("no frames")
        time_ns = _natural_number(event["timestamp"], _LATEST_MS) * 1_000_000
        self.lost += _natural_number(event.get("lost_samples", 0))
        context = Context(process.program, f"{(process.program or '').rpartition('/')[2]}({tid})")
        self.samples.append((time_ns, context, self._stacks.setdefault(stack, stack)))

    def profile(self) -> Profile:
        """Return the profile. Call it after the last event, when each object's base is known."""
        builder = ProfileBuilder("perfcore")
        is_64_bit = any(address >> 32 for stack in self._stacks for address, _ in stack)
        boundary = _KERNEL_START_64 if is_64_bit else _KERNEL_START_32
        _log.debug(
            "The kernel of %s is taken to start at %#x, since %s address has over 32 bits.",
            self._source.name,
            boundary,
            "some" if is_64_bit else "no",
        )

        @cache
        def location(address: int, owner: _LoadedObject | None, *, is_return: bool) -> int:
            is_kernel = address == _HIDDEN_ADDRESS or (address >= boundary and not owner)
            label, mapping = USER, None
            if is_kernel:
                label, mapping = KERNEL, builder.mappings[Mapping(KERNEL, build_id=None, bias=0)]
                if address == _HIDDEN_ADDRESS:
                    address = 0
            elif owner:
                label = label_for(owner.name)
                mapping = builder.mappings[Mapping(owner.name, build_id=None, bias=owner.base)]
            new = Location(address, is_return, mapping, code=None, frames=(Frame(label),))
            return builder.add_location(new, is_kernel=is_kernel)

        numbered = {
            stack: tuple(location(*each, is_return=depth > 0) for depth, each in enumerate(stack))
            for stack in self._stacks
        }
        for time_ns, context, stack in self.samples:
            builder.add_sample(
                numbered[stack], time_ns=time_ns, cpu=0, context=context, is_idle=False
            )
        profile = builder.profile()
        profile.lacks = frozenset(("cpu",))
        return profile
