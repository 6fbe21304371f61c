"""Arm's long descriptors: the page tables of aarch64, and of 32-bit Arm with LPAE."""

from functools import lru_cache

from guestprof.arch.paging import (
    EntryKind,
    Level,
    Permissions,
    TableFormat,
    bit_range,
    is_clear,
    is_set,
)

# An entry holds so many bits of a physical address in one piece.
PHYSICAL_BITS = 48

# The low two bits give an entry's type. One code means a table above the last level, and a page
# in it. A block is a large page, and the last level has none.
_TYPE, _BLOCK, _TABLE_OR_PAGE = 0b11, 0b01, 0b11
# The bits AP[1], AP[2] and UXN.
_PERMISSIONS = Permissions(
    user=is_set(1 << 6), writable=is_clear(1 << 7), executable=is_clear(1 << 54)
)


def _page(type_code: int, shift: int) -> EntryKind:
    return EntryKind(
        mask=_TYPE,
        value=type_code,
        address_mask=bit_range(shift, PHYSICAL_BITS),
        page_size=1 << shift,
        permissions=_PERMISSIONS,
    )


@lru_cache(maxsize=64)
def long_descriptors(address_bits: int, page_bits: int) -> TableFormat:
    """Return the format for virtual addresses of this width, and pages of `1 << page_bits`."""
    # A table fills one page with entries of eight bytes. The root may be shorter.
    index_bits = page_bits - 3
    table = EntryKind(_TYPE, _TABLE_OR_PAGE, address_mask=bit_range(page_bits, PHYSICAL_BITS))
    levels = []
    for shift in reversed(range(page_bits, address_bits, index_bits)):
        is_last = shift == page_bits
        kinds = (_page(_TABLE_OR_PAGE, shift),) if is_last else (table, _page(_BLOCK, shift))
        levels.append(Level(shift, 1 << min(index_bits, address_bits - shift), kinds))
    return TableFormat(tuple(levels), entry_size=8)
