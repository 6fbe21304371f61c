"""The walk that all radix page tables share."""

import struct
from collections.abc import Callable, Iterator
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from guestprof.machine import Read

# A survey must end soon, whatever the tables hold.
_MOST_TABLES, _MOST_PAGES = 256, 1 << 15
# Many tables in a row are a heap's. Any code is at their ends.
_TABLES_AT_EACH_END = 8


class Use(IntEnum):
    """What user mode may do with a page."""

    # Nothing, or only read and write it.
    OTHER = 0
    CONSTANTS = 1
    CODE = 2
    WRITABLE_CODE = 3


def use_of(is_users: int, is_writable: int, is_executable: int) -> Use:
    if not is_users:
        return Use.OTHER
    if is_executable:
        return Use.WRITABLE_CODE if is_writable else Use.CODE
    return Use.OTHER if is_writable else Use.CONSTANTS


class Radix(NamedTuple):
    """The shape of one kind of page table."""

    # (shift, number of entries) for each level, from the root down.
    levels: tuple[tuple[int, int], ...]
    entry_size: int
    # (entry, shift, virtual address) to (physical address, whether that is a page and not a
    # table), or None if not present.
    decode: Callable[[int, int, int], tuple[int, bool] | None]
    # Of a page's entry and its shift.
    use: Callable[[int, int], Use]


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
    levels, entry_size, decode, _ = radix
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
    last = _entries(raw, entry_size)
    pages = (decode(entry, shift, address + (n << shift)) for n, entry in enumerate(last))
    return [page[0] if page else None for page in pages], 1 << shift


def _entries(raw: bytes, size: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(raw) // size}{'Q' if size == 8 else 'I'}", raw)


def use_at(radix: Radix, read: Read, table: int, address: int) -> Use | None:
    for shift, entries in radix.levels:
        raw = read(table + (address >> shift) % entries * radix.entry_size, radix.entry_size)
        entry = int.from_bytes(raw, "little")
        if not (found := radix.decode(entry, shift, address)):
            break
        table, is_page = found
        if is_page:
            return radix.use(entry, shift)
    return None


def user_runs(radix: Radix, read: Read, root: int, end: int) -> list[tuple[int, int, Use]]:
    """(start, end, use) of the code and constants that user mode has below `end`, in order."""
    runs: list[tuple[int, int, Use]] = []
    tables_left, pages_left = _MOST_TABLES, _MOST_PAGES

    def visit(table: int, level: int, base: int) -> None:
        nonlocal tables_left, pages_left
        tables_left -= 1
        shift, count = radix.levels[level]
        count = min(count, -(base - end >> shift))
        entries = _entries(read(table, count * radix.entry_size), radix.entry_size)
        present = [index for index, entry in enumerate(entries) if entry]
        is_last = level == len(radix.levels) - 1
        pages_left -= len(present)
        for index in present if is_last else _ends_of_rows(present):
            start, entry = base + (index << shift), entries[index]
            use = radix.use(entry, shift)
            if (is_last and not use) or not (found := radix.decode(entry, shift, start)):
                continue
            if not found[1]:
                if tables_left > 0 and pages_left > 0:
                    visit(found[0], level + 1, start)
            elif runs and runs[-1][1:] == (start, use):
                runs[-1] = runs[-1][0], start + (1 << shift), use
            elif use:
                runs.append((start, start + (1 << shift), use))

    visit(root, 0, 0)
    return runs


def _ends_of_rows(indexes: list[int]) -> Iterator[int]:
    for _, group in groupby(enumerate(indexes), key=lambda each: each[1] - each[0]):
        row = [index for _, index in group]
        del row[_TABLES_AT_EACH_END:-_TABLES_AT_EACH_END]
        yield from row
