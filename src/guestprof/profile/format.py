"""The bytes of a recording file. docs/recording-format.md describes them."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from guestprof.memory_limit import largest_unpacked_size
from guestprof.profile import version1
from guestprof.profile.model import Column, Ending

MAGIC = b"guestprof\r\n\x1a"
VERSION = 1
HEADER = MAGIC + struct.pack("<I", VERSION)

INFO, DEFINITIONS, NODES, SAMPLES = b"INFO", b"DEFS", b"NODE", b"SMPL"
PHASES, COUNTERS, SPANS = b"PHAS", b"CNTR", b"SPAN"
MODES, ENDS, HOST = b"MODE", b"ENDS", b"HOST"
BASES, CALLS, LOCKS, WAITS = b"BASE", b"CALL", b"LOCK", b"WAIT"
COUNTS = b"INSN"
# Microseconds, innermost node, context, whether the thread was ready, and nanoseconds of weight.
WAIT_COLUMNS = 5

LARGEST_CHUNK = 1 << 30

ROOT_OF_ENDING = {
    Ending.WHOLE: version1.WHOLE_ROOT,
    Ending.TRUNCATED: version1.TRUNCATED_ROOT,
    Ending.NOT_WALKED: version1.NOT_WALKED_ROOT,
}

_CHUNK_HEAD = struct.Struct("<4sII")


class DamagedChunkError(ValueError):
    """The file is cut short or corrupt from here on."""


def pack_chunk(kind: bytes, content: bytes) -> bytes:
    """Return a chunk: its kind, length and checksum, and then its content, compressed."""
    packed = zlib.compress(content)
    return _CHUNK_HEAD.pack(kind, len(packed), zlib.crc32(packed, zlib.crc32(kind))) + packed


def unpack_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the kind and content of each chunk of a whole file, until one is damaged.

    Raises MemoryError as soon as they add up to more than can be read.
    """
    at, room = len(HEADER), largest_unpacked_size()
    while at < len(data):
        if at + _CHUNK_HEAD.size > len(data):
            raise DamagedChunkError
        kind, size, checksum = _CHUNK_HEAD.unpack_from(data, at)
        at += _CHUNK_HEAD.size + size
        packed = data[at - size : at]
        if len(packed) < size or zlib.crc32(packed, zlib.crc32(kind)) != checksum:
            raise DamagedChunkError
        inflater = zlib.decompressobj()
        content = inflater.decompress(packed, min(room + 1, LARGEST_CHUNK))
        if (room := room - len(content)) < 0:
            raise MemoryError
        if not inflater.eof:
            raise DamagedChunkError
        yield kind, content


def pack_table(rows: Column) -> bytes:
    """Return rows of integers by column and by byte, which puts the zeros together for zlib."""
    columns = np.ascontiguousarray(rows.T, "<i8")
    return columns.view(np.uint8).reshape(len(columns), -1, 8).transpose(0, 2, 1).tobytes()


def unpack_table(content: bytes, width: int) -> Column:
    """Return what `pack_table` packed, as an array with one row for each of `width` columns."""
    planes = np.frombuffer(content, np.uint8).reshape(width, 8, -1)
    return np.ascontiguousarray(planes.transpose(0, 2, 1)).view("<i8").reshape(width, -1)
