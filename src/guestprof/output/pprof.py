"""pprof's gzipped protobuf. The numbers are those of the fields in its profile.proto."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from guestprof.analysis.regrouping import SampleGroup
from guestprof.output.text import printable
from guestprof.profile.model import UNKNOWN, Location, Mapping, Profile

_ALL_BITS = (1 << 64) - 1
_LARGEST = _ALL_BITS >> 1
# pprof has only whole numbers.
_PARTS_OF_A_FRACTION = 1_000_000


def pprof(profile: Profile, sample_groups: Sequence[SampleGroup], comments: Sequence[str]) -> bytes:
    """Names are written as they are, and a stack's ending is not."""
    return gzip.compress(b"".join(_Encoder(profile, sample_groups).fields(comments)), 6, mtime=0)


class _Encoder:
    def __init__(self, profile: Profile, sample_groups: Sequence[SampleGroup]) -> None:
        self._profile, self._groups = profile, sample_groups
        self._strings = {"": 0}
        self._functions: dict[tuple[str, str | None], int] = {}
        self._columns = _columns(profile)

    def fields(self, comments: Sequence[str]) -> Iterator[bytes]:
        profile = self._profile
        for name, unit, _ in self._columns:
            yield _message(1, self._text(1, name), self._text(2, unit))
        yield from map(self._sample, self._groups)
        stacks = {group.stack for group in self._groups}
        used = sorted({index for stack in stacks for index in profile.stacks[stack].locations})
        yield from self._mappings(profile.locations[index] for index in used)
        yield from map(self._location, used)
        for (name, file), number in self._functions.items():
            # With a system name, pprof would cut the arguments off, and so merge overloads.
            yield _message(5, _number(1, number), self._text(2, name), self._text(4, file or ""))
        yield _number(10, round(profile.recording.duration * 1e9))
        name, unit, period = self._columns[-1]
        yield _message(11, self._text(1, name), self._text(2, unit)) + _number(12, round(period))
        yield from (self._text(13, comment) for comment in comments)
        yield self._text(14, self._columns[0][0])
        yield from (_message(6, printable(text).encode()) for text in self._strings)

    def _text(self, field: int, text: str) -> bytes:
        return _number(field, self._strings.setdefault(text, len(self._strings)))

    def _sample(self, group: SampleGroup) -> bytes:
        profile = self._profile
        program, thread = profile.contexts[group.context]
        labels = {
            "cpu": "cpu" not in profile.lacks and str(group.cpu),
            "privilege": "privilege" not in profile.lacks
            and ("user" if group.privilege else "kernel"),
            "idle": bool(group.idle) and "true",
            "program": program,
            "thread": thread,
        }
        values = (round(group.weight * factor) for _, _, factor in self._columns)
        return _message(
            2,
            _message(1, *(_varint(each + 1) for each in profile.stacks[group.stack].locations)),
            _message(2, *map(_varint, values)),
            *(_message(3, self._text(1, k), self._text(2, v)) for k, v in labels.items() if v),
        )

    def _mappings(self, locations: Iterable[Location]) -> Iterator[bytes]:
        """Code of no file needs one too, or pprof would look for a file to name it from."""
        mappings = [*self._profile.mappings, Mapping(UNKNOWN, None, 0)]
        addresses: dict[int, list[int]] = {}
        for location in locations:
            addresses.setdefault(self._mapping_of(location), []).append(_address_of(location))
        for number, inside in sorted(addresses.items()):
            path, build_id, _ = mappings[number - 1]
            yield _message(
                3,
                _number(1, number),
                _number(2, min(inside)),
                _number(3, min(max(inside) + 1, _ALL_BITS)),
                self._text(5, path),
                self._text(6, build_id or ""),
                # It has its functions, files, lines and inlined frames.
                *(_number(field, 1) for field in range(7, 11)),
            )

    def _mapping_of(self, location: Location) -> int:
        return 1 + (len(self._profile.mappings) if location.mapping is None else location.mapping)

    def _location(self, index: int) -> bytes:
        location, functions = self._profile.locations[index], self._functions
        lines = (
            _message(
                4,
                _number(1, functions.setdefault((name, file), len(functions) + 1)),
                _number(2, line),
            )
            for name, file, line, _ in location.frames
        )
        return _message(
            4,
            _number(1, index + 1),
            _number(2, self._mapping_of(location)),
            _number(3, _address_of(location)),
            *lines,
        )


def _address_of(location: Location) -> int:
    """pprof wants a caller's address to lie inside its call."""
    return max(location.address - location.is_return, 0) & _ALL_BITS


def _columns(profile: Profile) -> list[tuple[str, str, float]]:
    """Each value's name and unit, and how many of it a weight of one makes."""
    if profile.unit == "nanoseconds":
        return [("wall", "nanoseconds", 1)]
    if not profile.counts_samples:
        fits = profile.total * _PARTS_OF_A_FRACTION < _LARGEST
        return [("millionths", "count", _PARTS_OF_A_FRACTION) if fits else ("samples", "count", 1)]
    seconds = profile.seconds_per_weight
    return [("samples", "count", 1), *([("cpu", "nanoseconds", seconds * 1e9)] if seconds else [])]


@lru_cache(maxsize=1 << 16)
def _varint(value: int) -> bytes:
    value &= _ALL_BITS
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*data, value))


def _number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value) if value else b""


def _message(field: int, *parts: bytes) -> bytes:
    """Also a string, or packed numbers."""
    content = b"".join(parts)
    return _varint(field << 3 | 2) + _varint(len(content)) + content
