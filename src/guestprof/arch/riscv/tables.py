"""The formats of RISC-V's page tables."""

from guestprof.arch.paging import (
    EntryKind,
    Level,
    Permissions,
    TableFormat,
    bit_range,
    is_set,
    shifts_of_512,
)

_VALID, _READ, _WRITE, _EXECUTE, _USER = 1, 2, 4, 8, 0x10
_PERMISSIONS = Permissions(user=is_set(_USER), writable=is_set(_WRITE), executable=is_set(_EXECUTE))
# An entry has the number of a 4 KB frame from its bit 10 on, which is the address shifted by 2.
_FRAME, _FRAME_TO_ADDRESS = bit_range(10, 54), 2
_TABLE = EntryKind(
    mask=_VALID | _READ | _WRITE | _EXECUTE,
    value=_VALID,
    address_mask=_FRAME,
    address_shift=_FRAME_TO_ADDRESS,
)


def _level(shift: int, entries: int = 512) -> Level:
    """Return a level. An entry with any of the three rights is a page's, at any level."""
    pages = tuple(
        EntryKind(
            *is_set(_VALID | right),
            address_mask=_FRAME,
            address_shift=_FRAME_TO_ADDRESS,
            page_size=1 << shift,
            permissions=_PERMISSIONS,
        )
        for right in (_READ, _EXECUTE, _WRITE)
    )
    return Level(shift, entries, pages if shift == 12 else (_TABLE, *pages))


# By the mode in `satp`: Sv32, Sv39, Sv48 and Sv57.
FORMATS = {
    1: TableFormat((_level(22, entries=1024), _level(12, entries=1024)), entry_size=4),
    8: TableFormat(tuple(map(_level, shifts_of_512(3))), entry_size=8),
    9: TableFormat(tuple(map(_level, shifts_of_512(4))), entry_size=8),
    10: TableFormat(tuple(map(_level, shifts_of_512(5))), entry_size=8),
}
