"""Writing a profile in pprof's format, which is a gzipped protocol buffer.

The enumerations give the numbers of the fields that we write, from pprof's profile.proto.
"""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from guestprof.analysis.regrouping import SampleGroup
from guestprof.output.text import printable
from guestprof.profile.model import UNKNOWN, Frame, Location, Mapping, Profile

_ALL_BITS = (1 << 64) - 1
_LARGEST = _ALL_BITS >> 1
# pprof has only whole numbers, so weights with fractions are multiplied by this.
_PARTS_OF_A_FRACTION = 1_000_000
# The wire type of a field whose content follows its length. That of a number is 0.
_LENGTH_DELIMITED = 2


class _ProfileField(IntEnum):
    """The numbers of the fields of the message `Profile` in pprof's profile.proto."""

    SAMPLE_TYPE = 1
    SAMPLE = 2
    MAPPING = 3
    LOCATION = 4
    FUNCTION = 5
    STRING_TABLE = 6
    DURATION_NANOS = 10
    PERIOD_TYPE = 11
    PERIOD = 12
    COMMENT = 13
    DEFAULT_SAMPLE_TYPE = 14


class _ValueTypeField(IntEnum):
    TYPE = 1
    UNIT = 2


class _SampleField(IntEnum):
    LOCATION_ID = 1
    VALUE = 2
    LABEL = 3


class _LabelField(IntEnum):
    KEY = 1
    STR = 2


class _MappingField(IntEnum):
    """The numbers of the fields of the message `Mapping`."""

    ID = 1
    MEMORY_START = 2
    MEMORY_LIMIT = 3
    FILENAME = 5
    BUILD_ID = 6
    HAS_FUNCTIONS = 7
    HAS_FILENAMES = 8
    HAS_LINE_NUMBERS = 9
    HAS_INLINE_FRAMES = 10


class _LocationField(IntEnum):
    ID = 1
    MAPPING_ID = 2
    ADDRESS = 3
    LINE = 4


class _LineField(IntEnum):
    FUNCTION_ID = 1
    LINE = 2


class _FunctionField(IntEnum):
    ID = 1
    NAME = 2
    FILENAME = 4


class _Column(NamedTuple):
    """One of the values that each sample has."""

    name: str
    unit: str
    # The value of a sample whose weight is 1.
    per_weight: float


def pprof(profile: Profile, sample_groups: Sequence[SampleGroup], comments: Sequence[str]) -> bytes:
    """Return the content of a pprof file.

    Names are written as they are, and how a stack ended is not: see `regrouping.as_shown`.
    """
    return gzip.compress(b"".join(_Encoder(profile, sample_groups).fields(comments)), 6, mtime=0)


class _Encoder:
    """Encodes one profile, and numbers its strings and functions as it meets them."""

    def __init__(self, profile: Profile, sample_groups: Sequence[SampleGroup]) -> None:
        self._profile, self._groups = profile, sample_groups
        self._strings = {"": 0}
        self._functions: dict[tuple[str, str | None], int] = {}
        self._columns = _columns(profile)

    def fields(self, comments: Sequence[str]) -> Iterator[bytes]:
        """Yield the encoded fields. The strings come last, since the other fields add to them."""
        profile = self._profile
        for column in self._columns:
            yield self._value_type(_ProfileField.SAMPLE_TYPE, column)
        yield from map(self._sample, self._groups)
        stacks = {group.stack for group in self._groups}
        used = sorted({index for stack in stacks for index in profile.stacks[stack].locations})
        yield from self._mappings(profile.locations[index] for index in used)
        yield from map(self._location, used)
        for (name, file), number in self._functions.items():
            # With a system name, pprof would cut the arguments off, and so merge overloads.
            yield _message(
                _ProfileField.FUNCTION,
                _number(_FunctionField.ID, number),
                self._text(_FunctionField.NAME, name),
                self._text(_FunctionField.FILENAME, file or ""),
            )
        yield _number(_ProfileField.DURATION_NANOS, round(profile.recording.duration * 1e9))
        yield self._value_type(_ProfileField.PERIOD_TYPE, self._columns[-1])
        yield _number(_ProfileField.PERIOD, round(self._columns[-1].per_weight))
        yield from (self._text(_ProfileField.COMMENT, comment) for comment in comments)
        yield self._text(_ProfileField.DEFAULT_SAMPLE_TYPE, self._columns[0].name)
        for text in self._strings:
            yield _message(_ProfileField.STRING_TABLE, printable(text).encode())

    def _text(self, field: int, text: str) -> bytes:
        """Encode a field that holds a string, as the string's index in the table."""
        return _number(field, self._strings.setdefault(text, len(self._strings)))

    def _value_type(self, field: int, column: _Column) -> bytes:
        return _message(
            field,
            self._text(_ValueTypeField.TYPE, column.name),
            self._text(_ValueTypeField.UNIT, column.unit),
        )

    def _sample(self, group: SampleGroup) -> bytes:
        ids = (index + 1 for index in self._profile.stacks[group.stack].locations)
        values = (round(group.weight * column.per_weight) for column in self._columns)
        labels = (
            _message(
                _SampleField.LABEL,
                self._text(_LabelField.KEY, key),
                self._text(_LabelField.STR, value),
            )
            for key, value in self._labels(group)
        )
        return _message(
            _ProfileField.SAMPLE,
            _message(_SampleField.LOCATION_ID, *map(_varint, ids)),
            _message(_SampleField.VALUE, *map(_varint, values)),
            *labels,
        )

    def _labels(self, group: SampleGroup) -> Iterator[tuple[str, str]]:
        """Yield the key and value of each thing that is known of a sample, besides its stack."""
        if "cpu" not in self._profile.lacks:
            yield "cpu", str(group.cpu)
        if "privilege" not in self._profile.lacks:
            yield "privilege", "user" if group.privilege else "kernel"
        if group.idle:
            yield "idle", "true"
        context = self._profile.contexts[group.context]
        if context.program:
            yield "program", context.program
        if context.thread:
            yield "thread", context.thread

    def _mappings(self, locations: Iterable[Location]) -> Iterator[bytes]:
        """Yield a mapping for each file that the locations lie in.

        Code of no file gets one too, or pprof would look for a file to name it from.
        """
        mappings = [*self._profile.mappings, Mapping(UNKNOWN, build_id=None, bias=0)]
        addresses: dict[int, list[int]] = {}
        for location in locations:
            addresses.setdefault(self._mapping_id(location), []).append(_address_of(location))
        for number, inside in sorted(addresses.items()):
            mapping = mappings[number - 1]
            yield _message(
                _ProfileField.MAPPING,
                _number(_MappingField.ID, number),
                _number(_MappingField.MEMORY_START, min(inside)),
                _number(_MappingField.MEMORY_LIMIT, min(max(inside) + 1, _ALL_BITS)),
                self._text(_MappingField.FILENAME, mapping.path),
                self._text(_MappingField.BUILD_ID, mapping.build_id or ""),
                _number(_MappingField.HAS_FUNCTIONS, 1),
                _number(_MappingField.HAS_FILENAMES, 1),
                _number(_MappingField.HAS_LINE_NUMBERS, 1),
                _number(_MappingField.HAS_INLINE_FRAMES, 1),
            )

    def _mapping_id(self, location: Location) -> int:
        """Return the ID of a location's mapping. IDs start at 1, and the last is for no file."""
        return 1 + (len(self._profile.mappings) if location.mapping is None else location.mapping)

    def _location(self, index: int) -> bytes:
        location = self._profile.locations[index]
        lines = (
            _message(
                _LocationField.LINE,
                _number(_LineField.FUNCTION_ID, self._function_id(frame)),
                _number(_LineField.LINE, frame.line),
            )
            for frame in location.frames
        )
        return _message(
            _ProfileField.LOCATION,
            _number(_LocationField.ID, index + 1),
            _number(_LocationField.MAPPING_ID, self._mapping_id(location)),
            _number(_LocationField.ADDRESS, _address_of(location)),
            *lines,
        )

    def _function_id(self, frame: Frame) -> int:
        return self._functions.setdefault((frame.function, frame.file), len(self._functions) + 1)


def _address_of(location: Location) -> int:
    """Return the address to write. pprof wants a caller's to lie inside its call instruction."""
    return max(location.address - location.is_return, 0) & _ALL_BITS


def _columns(profile: Profile) -> list[_Column]:
    """Return the values that each of the profile's samples gets. pprof shows the first."""
    if profile.unit == "nanoseconds":
        return [_Column("wall", "nanoseconds", 1)]
    if profile.unit in ("instructions", "events"):
        return [_Column(profile.unit, "count", 1)]
    if not profile.counts_samples and profile.total * _PARTS_OF_A_FRACTION < _LARGEST:
        return [_Column("millionths", "count", _PARTS_OF_A_FRACTION)]
    columns = [_Column("samples", "count", 1)]
    if profile.counts_samples and (seconds := profile.seconds_per_weight):
        columns.append(_Column("cpu", "nanoseconds", seconds * 1e9))
    return columns


@lru_cache(maxsize=1 << 16)
def _varint(value: int) -> bytes:
    """Encode an integer in groups of seven bits, the lowest first."""
    value &= _ALL_BITS
    data = bytearray()
    while value > 0x7F:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*data, value))


def _number(field: int, value: int) -> bytes:
    """Encode a field that holds an integer. Zero is the default, and so is left out."""
    return _varint(field << 3) + _varint(value) if value else b""


def _message(field: int, *parts: bytes) -> bytes:
    """Encode a field that holds a message, a string or packed numbers."""
    content = b"".join(parts)
    return _varint(field << 3 | _LENGTH_DELIMITED) + _varint(len(content)) + content
