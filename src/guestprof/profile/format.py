"""The bytes of a recording file. docs/recording-format.md describes them."""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from guestprof.profile.model import Column

MAGIC = b"guestprof\r\n\x1a"
VERSION = 1
HEADER = MAGIC + struct.pack("<I", VERSION)

INFO, DEFINITIONS, NODES, SAMPLES = b"INFO", b"DEFS", b"NODE", b"SMPL"
PHASES, COUNTERS, SPANS = b"PHAS", b"CNTR", b"SPAN"

LARGEST_CHUNK = 1 << 30

_CHUNK_HEAD = struct.Struct("<4sII")


class DamagedChunkError(ValueError):
    """The file is cut short or corrupt from here on."""


def pack_chunk(kind: bytes, content: bytes) -> bytes:
    packed = zlib.compress(content)
    return _CHUNK_HEAD.pack(kind, len(packed), zlib.crc32(packed, zlib.crc32(kind))) + packed


def unpack_chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    at = len(HEADER)
    while at < len(data):
        if at + _CHUNK_HEAD.size > len(data):
            raise DamagedChunkError
        kind, size, checksum = _CHUNK_HEAD.unpack_from(data, at)
        at += _CHUNK_HEAD.size + size
        packed = data[at - size : at]
        if len(packed) < size or zlib.crc32(packed, zlib.crc32(kind)) != checksum:
            raise DamagedChunkError
        inflater = zlib.decompressobj()
        content = inflater.decompress(packed, LARGEST_CHUNK)
        if not inflater.eof:
            raise DamagedChunkError
        yield kind, content


def pack_table(rows: Column) -> bytes:
    """Column by column and byte by byte, which puts the many zeros together for zlib."""
    columns = np.ascontiguousarray(rows.T, "<i8")
    return columns.view(np.uint8).reshape(len(columns), -1, 8).transpose(0, 2, 1).tobytes()


def unpack_table(content: bytes, width: int) -> Column:
    """The result has a row for each column."""
    planes = np.frombuffer(content, np.uint8).reshape(width, 8, -1)
    return np.ascontiguousarray(planes.transpose(0, 2, 1)).view("<i8").reshape(width, -1)
