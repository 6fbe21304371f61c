"""A description of page tables as plain data, and the walks that follow it.

A `TableFormat` is made of integers and tuples alone, so that a walker in another language can be
handed the same description. To translate an address, start with the root table and do this at
each level:

1. Read the little-endian entry whose index is `(address >> shift) % entries`.
2. Take the first of the level's kinds for which `entry & mask == value`. If there is none, the
   address is not mapped.
3. Work out `base = (entry & address_mask) << address_shift`. If the kind's `page_size` is zero,
   that is the next level's table. Otherwise the result is `base + address % page_size`.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from guestprof.machine import Read

# Limits on one call of `user_runs`, which must end soon whatever the tables hold.
_MOST_TABLES, _MOST_PAGES = 256, 1 << 15
# Many tables in a row map a heap, and any code lies at their ends. So many are visited at each.
_TABLES_AT_EACH_END = 8


class Use(IntEnum):
    """What user mode may do with a page."""

    # Nothing, or only read and write it.
    OTHER = 0
    CONSTANTS = 1
    CODE = 2
    WRITABLE_CODE = 3


class BitTest(NamedTuple):
    """A test that an entry passes if `entry & mask == value`."""

    mask: int
    value: int


NEVER = BitTest(mask=0, value=1)


def is_set(bits: int) -> BitTest:
    """Return the test that all of these bits are ones."""
    return BitTest(bits, bits)


def is_clear(bits: int) -> BitTest:
    """Return the test that all of these bits are zeros."""
    return BitTest(bits, 0)


class Permissions(NamedTuple):
    """The tests that tell a page's permissions from its own entry.

    Limits that the entries of the tables above it impose are not taken into account.
    """

    user: BitTest
    writable: BitTest
    executable: BitTest


class EntryKind(NamedTuple):
    """One kind of entry in a table: how to recognise it, and what it points to."""

    # An entry is of this kind if `entry & mask == value`.
    mask: int
    value: int
    # It points to the physical address `(entry & address_mask) << address_shift`.
    address_mask: int
    address_shift: int = 0
    # Zero if that is a table of the next level, which the last level never has. A page may be
    # larger than what one entry of its level covers, and then stands in several entries in a row.
    page_size: int = 0
    permissions: Permissions = Permissions(NEVER, NEVER, NEVER)


class Level(NamedTuple):
    """One level of tables. Each entry covers `1 << shift` bytes of virtual addresses."""

    shift: int
    entries: int
    # The first that matches counts. An entry that matches none is not present.
    kinds: tuple[EntryKind, ...]


class TableFormat(NamedTuple):
    """One format of page tables, such as x86's four levels or RISC-V's Sv39."""

    # From the root down.
    levels: tuple[Level, ...]
    # In bytes: 4 or 8.
    entry_size: int


def bit_range(low: int, end: int) -> int:
    """Return the mask of the bits from `low` up to, but not including, `end`."""
    return (1 << end) - 1 >> low << low


def shifts_of_512(count: int) -> range:
    """Return the shifts, from the root down, of `count` levels of 512 entries over 4 KB pages."""
    return range(12 + 9 * (count - 1), 11, -9)


def is_canonical(tables: TableFormat, address: int, word_bits: int) -> bool:
    """Return whether the bits above those that the tables use are all copies of the highest."""
    top = tables.levels[0]
    sign = top.shift + top.entries.bit_length() - 2
    return address >> sign in (0, (1 << word_bits - sign) - 1)


def translate(
    tables: TableFormat, read: Read, root: int, address: int, size: int
) -> list[tuple[int, int]]:
    """Return the (physical address, size) pieces of a range, up to its first unmapped byte.

    Pieces that touch are merged. This runs while a vCPU is held, so it makes few calls.
    """
    pieces: list[tuple[int, int]] = []
    end, piece_end = address + size, -1
    while address < end:
        level, entries = _walk(tables, read, root, address, end)
        if not entries:
            break
        covered, kinds = 1 << level.shift, level.kinds
        for entry in entries:
            for kind in kinds:
                if entry & kind.mask == kind.value:
                    break
            else:
                return pieces
            start = ((entry & kind.address_mask) << kind.address_shift) + address % kind.page_size
            length = min(covered - address % covered, end - address)
            if start == piece_end:
                merged_start, merged_length = pieces[-1]
                pieces[-1] = (merged_start, merged_length + length)
            else:
                pieces.append((start, length))
            piece_end = start + length
            address += length
    return pieces


def _walk(
    tables: TableFormat, read: Read, table: int, address: int, end: int
) -> tuple[Level, tuple[int, ...]]:
    """Follow the tables down for `address`, and return the level at which they end, with entries.

    The first entry is the one for `address`, and is a page's or not present. At the last level,
    those that follow it in its table and cover addresses below `end` come along in the same read.
    """
    levels, entry_size = tables
    for level in levels[:-1]:
        raw = read(table + (address >> level.shift) % level.entries * entry_size, entry_size)
        entry = int.from_bytes(raw, "little")
        for kind in level.kinds:
            if entry & kind.mask == kind.value:
                break
        else:
            return level, ()
        if kind.page_size:
            return level, (entry,)
        table = (entry & kind.address_mask) << kind.address_shift
    level = levels[-1]
    first, last = address >> level.shift, (end - 1) >> level.shift
    index = first % level.entries
    count = min(level.entries - index, last - first + 1)
    return level, _unpack(read(table + index * entry_size, count * entry_size), entry_size)


def _unpack(raw: bytes, entry_size: int) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(raw) // entry_size}{'Q' if entry_size == 8 else 'I'}", raw)


def _kind_of(entry: int, level: Level) -> EntryKind | None:
    for kind in level.kinds:
        if entry & kind.mask == kind.value:
            return kind
    return None


def _use_of(entry: int, permissions: Permissions) -> Use:
    user, writable, executable = permissions
    if entry & user.mask != user.value:
        return Use.OTHER
    is_writable = entry & writable.mask == writable.value
    if entry & executable.mask == executable.value:
        return Use.WRITABLE_CODE if is_writable else Use.CODE
    return Use.OTHER if is_writable else Use.CONSTANTS


def use_at(tables: TableFormat, read: Read, root: int, address: int) -> Use | None:
    """Return what user mode may do with the page at an address, or None if it is not mapped."""
    levels, entry_size = tables
    table = root
    for level in levels:
        raw = read(table + (address >> level.shift) % level.entries * entry_size, entry_size)
        entry = int.from_bytes(raw, "little")
        if not (kind := _kind_of(entry, level)):
            break
        if kind.page_size:
            return _use_of(entry, kind.permissions)
        table = (entry & kind.address_mask) << kind.address_shift
    return None


def user_runs(tables: TableFormat, read: Read, root: int, end: int) -> list[tuple[int, int, Use]]:
    """Return (start, end, use) of the code and constants that user mode has below `end`, in order.

    The search is bounded, so it may leave out part of a very large address space.
    """
    runs: list[tuple[int, int, Use]] = []
    tables_left, pages_left = _MOST_TABLES, _MOST_PAGES

    def visit(table: int, depth: int, base: int) -> None:
        nonlocal tables_left, pages_left
        tables_left -= 1
        level = tables.levels[depth]
        covered = 1 << level.shift
        count = min(level.entries, (end - base + covered - 1) // covered)
        entries = _unpack(read(table, count * tables.entry_size), tables.entry_size)
        present = [index for index, entry in enumerate(entries) if entry]
        is_last = depth == len(tables.levels) - 1
        pages_left -= len(present)
        for index in present if is_last else _ends_of_rows(present):
            start, entry = base + index * covered, entries[index]
            if not (kind := _kind_of(entry, level)):
                continue
            if not kind.page_size:
                if tables_left > 0 and pages_left > 0:
                    visit((entry & kind.address_mask) << kind.address_shift, depth + 1, start)
            elif use := _use_of(entry, kind.permissions):
                if runs:
                    last_start, last_end, last_use = runs[-1]
                    if last_end == start and last_use is use:
                        runs[-1] = (last_start, start + covered, use)
                        continue
                runs.append((start, start + covered, use))

    visit(root, 0, 0)
    return runs


def last_pages(tables: TableFormat, read: Read, root: int, count: int) -> list[int]:
    """Return the physical addresses of the small pages at the end of what a root table maps."""
    table = root
    for level in tables.levels:
        entries = _unpack(read(table, level.entries * tables.entry_size), tables.entry_size)
        last = [entry for entry in entries if entry][-count:]
        found = [
            ((entry & kind.address_mask) << kind.address_shift, kind.page_size)
            for entry in last
            if (kind := _kind_of(entry, level))
        ]
        if level is tables.levels[-1]:
            return [address for address, _ in found]
        if not found or found[-1][1]:
            break
        table = found[-1][0]
    return []


def _ends_of_rows(indexes: list[int]) -> Iterator[int]:
    """Yield the indexes, but for the middle of each long row of consecutive ones."""
    for _, group in groupby(enumerate(indexes), key=lambda each: each[1] - each[0]):
        row = [index for _, index in group]
        del row[_TABLES_AT_EACH_END:-_TABLES_AT_EACH_END]
        yield from row
