"""Telling the library where a recording ends, in the form that `library/plugin.c` reads."""

import struct
from collections.abc import Mapping
from pathlib import Path

from guestprof.errors import UnavailableError
from guestprof.vmm.qemu.inside import SOCKET

_FILE = f"{SOCKET}-stops"
_STOP = struct.Struct("=QQ32s")
_MOST_STOPS = 64


def write_stops(folder: Path, entries: Mapping[int, bytes]) -> None:
    """Leave the addresses, each with the first bytes of its code, for a guest that has not run."""
    if len(entries) > _MOST_STOPS:
        raise UnavailableError(
            f"{len(entries)} functions have that name, and --stop-at takes at most {_MOST_STOPS}.",
            "Give one address.",
        )
    rows = (_STOP.pack(address, len(code), code) for address, code in entries.items())
    (folder / _FILE).write_bytes(b"".join(rows))


def read_stops(folder: Path) -> dict[int, bytes]:
    """Return what `write_stops` has left, which is nothing for a recording without such an end."""
    rows = (folder / _FILE).read_bytes() if (folder / _FILE).exists() else b""
    return {address: code[:size] for address, size, code in _STOP.iter_unpack(rows)}
