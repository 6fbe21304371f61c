"""How much a file may unpack to if it has to be held in memory as a whole."""

import os
import resource
from contextlib import suppress
from pathlib import Path

from guestprof.errors import GuestprofError

# Reading takes about this many bytes of memory for each byte that is unpacked.
_GROWTH = 4
_CONTAINERS_LIMIT = Path("/sys/fs/cgroup/memory.max")


def largest_unpacked_size() -> int:
    """Return the most bytes that can be unpacked: a quarter of the memory that we may use."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(each)[0] for each in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with suppress(OSError, ValueError):
        limits.append(int(_CONTAINERS_LIMIT.read_text()))
    return min(each for each in limits if each > 0) // _GROWTH


def too_large_error(name: str) -> GuestprofError:
    """Return the error for a file that unpacks to more than that, or has used up the memory."""
    return GuestprofError(
        f"{name} is beyond guestprof's limits: it needs more memory than there is. A file may "
        f"unpack to {largest_unpacked_size() >> 20:,} MiB here, a quarter of the usable memory.",
        "Check that it is the right file, or read it on a machine that has more.",
    )
