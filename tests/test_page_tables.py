"""Page tables are described by plain data, and tables that are built by hand translate rightly."""

import random
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guestprof.arch import cpu_named
from guestprof.machine import Paging

KB, MB, GB = 1 << 10, 1 << 20, 1 << 30
ROOT, FRAME = 0x10_0000, 2 * GB
LPAE, GRANULE_64K, GRANULE_16K = 1 << 31, 1 << 14, 2 << 14


def flags(bits):
    return lambda address: address | bits


def riscv(bits):
    return lambda address: address >> 2 | bits


# The CPU, its `Paging.scheme`, an entry's size, and the makers of a table's and of a page's entry.
# Then the shift of each level that is passed, and the size of the page at the last of them.
CASES = {
    "x86 two levels": ("i386", 2, 4, flags(1), flags(1), (22, 12), 4 * KB),
    "x86 4 MB": ("i386", 2, 4, None, flags(0x81), (22,), 4 * MB),
    "x86 PAE 2 MB": ("i386", 3, 8, flags(1), flags(0x81), (30, 21), 2 * MB),
    # In the last level, bit 7 is a cache attribute. In a large page's entry, that is bit 12.
    "x86 four levels": ("x86_64", 4, 8, flags(1), flags(0x81), (39, 30, 21, 12), 4 * KB),
    "x86 1 GB": ("x86_64", 4, 8, flags(1), flags(1 << 63 | 0x1081), (39, 30), GB),
    "x86 five levels": ("x86_64", 5, 8, flags(1), flags(1), (48, 39, 30, 21, 12), 4 * KB),
    "aarch64 4 KB": ("aarch64", 16, 8, flags(3), flags(1 << 54 | 3), (39, 30, 21, 12), 4 * KB),
    "aarch64 block": ("aarch64", 25, 8, flags(3), flags(0x401), (30, 21), 2 * MB),
    "aarch64 16 KB": ("aarch64", GRANULE_16K | 17, 8, flags(3), flags(3), (36, 25, 14), 16 * KB),
    "aarch64 64 KB": ("aarch64", GRANULE_64K | 22, 8, flags(3), flags(3), (29, 16), 64 * KB),
    "LPAE": ("arm", LPAE, 8, flags(3), flags(3), (30, 21, 12), 4 * KB),
    "section": ("arm", 0, 4, None, flags(0xC02), (20,), MB),
    "supersection": ("arm", 0, 4, None, flags(1 << 18 | 2), (20,), 16 * MB),
    "large page": ("arm", 0, 4, flags(1), flags(1 << 15 | 1), (20, 12), 64 * KB),
    "small page": ("arm", 0, 4, flags(1), flags(3), (20, 12), 4 * KB),
    "Sv32": ("riscv32", 1, 4, riscv(1), riscv(3), (22, 12), 4 * KB),
    "Sv39 2 MB": ("riscv64", 8, 8, riscv(1), riscv(9), (30, 21), 2 * MB),
    "Sv48": ("riscv64", 9, 8, riscv(1), riscv(7), (39, 30, 21, 12), 4 * KB),
    "Sv57": ("riscv64", 10, 8, riscv(1), riscv(15), (48, 39, 30, 21, 12), 4 * KB),
}


def is_plain(value):
    if isinstance(value, tuple):
        return all(map(is_plain, value))
    return type(value) is int and 0 <= value < 1 << 64


@pytest.mark.parametrize("case", CASES)
def test_a_format_is_tuples_of_unsigned_words(case):
    name, scheme, *_ = CASES[case]
    assert is_plain(cpu_named(name).page_tables(Paging(scheme, ROOT), 0))


@given(st.integers(0, 2**32))
def test_an_address_leads_to_its_place_in_its_page_and_an_empty_entry_to_nothing(seed):
    for case, (name, scheme, size, table_entry, page_entry, shifts, page_size) in CASES.items():
        address = random.Random(seed).randrange(4 * GB)
        entries, table, above = {}, ROOT, 64
        for shift in shifts:
            slot = table + (address % (1 << above) >> shift) * size
            table, above = table + MB, shift
            entries[slot] = page_entry(FRAME) if shift == shifts[-1] else table_entry(table)

        def read(at, length, entries=entries, size=size):
            words = [entries.get(each, 0) for each in range(at, at + length, size)]
            return struct.pack(f"<{len(words)}{'Q' if size == 8 else 'I'}", *words)

        cpu, space, covered = cpu_named(name), Paging(scheme, ROOT), 1 << shifts[-1]
        expected = [(FRAME + address % page_size, covered - address % covered)]
        assert cpu.translate(read, space, address, 2 * covered) == expected, case
        assert cpu.translate(read, space, address ^ covered, 1) == [], case
