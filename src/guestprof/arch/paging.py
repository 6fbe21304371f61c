"""The walk that all radix page tables share."""

import struct
from collections.abc import Callable
from typing import NamedTuple

from guestprof.machine import Read


class Radix(NamedTuple):
    """The shape of one kind of page table."""

    # (shift, number of entries) for each level, from the root down.
    levels: tuple[tuple[int, int], ...]
    entry_size: int
    # (entry, shift, virtual address) to (physical address, whether that is a page and not a
    # table), or None if not present.
    decode: Callable[[int, int, int], tuple[int, bool] | None]


def levels_of_512(count: int) -> tuple[tuple[int, int], ...]:
    return tuple((12 + 9 * level, 512) for level in reversed(range(count)))


def is_canonical(radix: Radix, address: int, word_bits: int) -> bool:
    """Whether the bits above those that the tables use are all copies of the highest of them."""
    shift, entries = radix.levels[0]
    sign = shift + entries.bit_length() - 2
    return address >> sign in (0, (1 << word_bits - sign) - 1)


def translate(
    radix: Radix, read: Read, root: int, address: int, size: int
) -> list[tuple[int, int]]:
    """Physical pieces of a range, merged where they touch, up to its first unmapped byte."""
    pieces: list[tuple[int, int]] = []
    end = address + size
    while address < end:
        pages, page_size = _walk(radix, read, root, address, end)
        if not pages:
            break
        for page in pages:
            if page is None:
                return pieces
            offset = address & (page_size - 1)
            length = min(page_size - offset, end - address)
            if pieces and sum(pieces[-1]) == page + offset:
                pieces[-1] = (pieces[-1][0], pieces[-1][1] + length)
            else:
                pieces.append((page + offset, length))
            address += length
    return pieces


def _walk(
    radix: Radix, read: Read, table: int, address: int, end: int
) -> tuple[list[int | None], int]:
    """The page at `address`, then as many of the next as one read of the last table gives."""
    levels, entry_size, decode = radix
    for shift, entries in levels[:-1]:
        raw = read(table + (address >> shift) % entries * entry_size, entry_size)
        found = decode(int.from_bytes(raw, "little"), shift, address)
        if found is None:
            return [], 0
        table, is_page = found
        if is_page:
            return [table], 1 << shift
    shift, entries = levels[-1]
    index = (address >> shift) % entries
    count = min(entries - index, ((end - 1) >> shift) - (address >> shift) + 1)
    raw = read(table + index * entry_size, count * entry_size)
    last = struct.unpack_from(f"<{len(raw) // entry_size}{'Q' if entry_size == 8 else 'I'}", raw)
    pages = (decode(entry, shift, address + (n << shift)) for n, entry in enumerate(last))
    return [page[0] if page else None for page in pages], 1 << shift
