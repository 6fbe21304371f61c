"""Arm's short descriptors: the page tables of 32-bit Arm without LPAE."""

from functools import cache

from guestprof.arch.paging import (
    BitTest,
    EntryKind,
    Level,
    Permissions,
    TableFormat,
    bit_range,
    is_clear,
    is_set,
)

# Tests of an entry's type. A supersection is a section with bit 18 set.
_TABLE = _LARGE_PAGE = BitTest(mask=0b11, value=0b01)
_SECTION = _SMALL_PAGE = is_set(0b10)
_SUPERSECTION = is_set(0b10 | 1 << 18)


def _page(test: BitTest, size_bits: int, *, ap0: int, ap2: int, xn: int) -> EntryKind:
    """Return a kind of page, given the numbers of its bits AP[0], AP[2] and XN.

    AP[1], which admits user mode, follows AP[0]. Writing needs AP[0] set and AP[2] clear.
    """
    return EntryKind(
        *test,
        address_mask=bit_range(size_bits, 32),
        page_size=1 << size_bits,
        permissions=Permissions(
            user=is_set(1 << ap0 + 1),
            writable=BitTest(mask=1 << ap0 | 1 << ap2, value=1 << ap0),
            executable=is_clear(1 << xn),
        ),
    )


# A supersection or a large page stands in sixteen entries in a row.
_FIRST_LEVEL_KINDS = (
    EntryKind(*_TABLE, address_mask=bit_range(10, 32)),
    _page(_SUPERSECTION, size_bits=24, ap0=10, ap2=15, xn=4),
    _page(_SECTION, size_bits=20, ap0=10, ap2=15, xn=4),
)
_SECOND_LEVEL_KINDS = (
    _page(_SMALL_PAGE, size_bits=12, ap0=4, ap2=9, xn=0),
    _page(_LARGE_PAGE, size_bits=16, ap0=4, ap2=9, xn=15),
)


@cache
def short_descriptors(address_bits: int) -> TableFormat:
    """Return the format for virtual addresses of this width, which sets the root's length."""
    first = Level(shift=20, entries=1 << address_bits - 20, kinds=_FIRST_LEVEL_KINDS)
    second = Level(shift=12, entries=256, kinds=_SECOND_LEVEL_KINDS)
    return TableFormat((first, second), entry_size=4)
