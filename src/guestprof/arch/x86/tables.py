"""The formats of x86's page tables."""

from guestprof.arch.paging import (
    EntryKind,
    Level,
    Permissions,
    TableFormat,
    bit_range,
    is_clear,
    is_set,
    shifts_of_512,
)

# Physical addresses have at most this many bits.
PHYSICAL_BITS = 52

_PRESENT, _WRITABLE, _USER, _LARGE, _NOT_EXECUTABLE = 1, 2, 4, 0x80, 1 << 63
_PERMISSIONS = Permissions(
    user=is_set(_USER), writable=is_set(_WRITABLE), executable=is_clear(_NOT_EXECUTABLE)
)
_TABLE = EntryKind(*is_set(_PRESENT), address_mask=bit_range(12, PHYSICAL_BITS))
# The largest page has 1 GB.
_LARGEST_PAGE_SHIFT = 30


def _page(flags: int, shift: int) -> EntryKind:
    return EntryKind(
        *is_set(flags),
        address_mask=bit_range(shift, PHYSICAL_BITS),
        page_size=1 << shift,
        permissions=_PERMISSIONS,
    )


def _level(shift: int, entries: int = 512) -> Level:
    if shift == 12:
        return Level(shift, entries, (_page(_PRESENT, shift),))
    if shift <= _LARGEST_PAGE_SHIFT:
        return Level(shift, entries, (_page(_PRESENT | _LARGE, shift), _TABLE))
    return Level(shift, entries, (_TABLE,))


# By the number of levels: 32-bit paging, PAE, and the two formats of long mode.
FORMATS = {
    2: TableFormat((_level(22, entries=1024), _level(12, entries=1024)), entry_size=4),
    3: TableFormat((_level(30, entries=4), _level(21), _level(12)), entry_size=8),
    4: TableFormat(tuple(map(_level, shifts_of_512(4))), entry_size=8),
    5: TableFormat(tuple(map(_level, shifts_of_512(5))), entry_size=8),
}
