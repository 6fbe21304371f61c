"""The entries of an ELF symbol table. They are read with numpy, since a kernel has some 150,000."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# The types of symbols.
NO_TYPE, OBJECT, FUNCTION, FILE, THREAD_LOCAL, INDIRECT_FUNCTION = 0, 1, 2, 4, 6, 10
_LOCAL_BINDING, _WEAK_BINDING = 0, 2

_ENTRY = {
    32: np.dtype(
        {
            "names": ["name", "address", "size", "info", "other", "section"],
            "formats": ["<u4", "<u4", "<u4", "u1", "u1", "<u2"],
        }
    ),
    64: np.dtype(
        {
            "names": ["name", "info", "other", "section", "address", "size"],
            "formats": ["<u4", "u1", "u1", "<u2", "<u8", "<u8"],
        }
    ),
}


class Columns(NamedTuple):
    """A symbol table as arrays, each of which has one element for each symbol."""

    # An offset in the table of strings.
    name: NDArray[Any]
    address: NDArray[Any]
    size: NDArray[Any]
    kind: NDArray[Any]
    # The index of the section that it lies in.
    section: NDArray[Any]
    is_local: NDArray[np.bool_]
    is_weak: NDArray[np.bool_]
    # For a local symbol, the offset of its source file's name. For any other it is zero.
    file: NDArray[Any]


def columns(table: bytes, bits: int) -> Columns:
    """Split the content of a symbol table into columns."""
    entries = _entries(table, bits)
    name, kind, is_local = (
        entries["name"],
        entries["info"] & 15,
        entries["info"] >> 4 == _LOCAL_BINDING,
    )
    # A symbol of the type FILE precedes the local symbols of its file.
    last_file = np.maximum.accumulate(np.where(kind == FILE, np.arange(len(kind)), 0))
    return Columns(
        name=name,
        address=entries["address"],
        size=entries["size"],
        kind=kind,
        section=entries["section"],
        is_local=is_local,
        is_weak=entries["info"] >> 4 == _WEAK_BINDING,
        file=np.where(is_local, name[last_file], 0),
    )


def move_symbols(table: bytes, bits: int, section_addresses: list[int]) -> bytes:
    """Return an unlinked file's table with each section's address added to those of its symbols."""
    entries = _entries(table, bits).copy()
    # The last start is for symbols that lie in no section.
    starts = np.array([*section_addresses, 0]).astype(entries["address"].dtype)
    entries["address"] += starts[np.minimum(entries["section"], len(section_addresses))]
    return entries.tobytes()


def symbol_addresses(table: bytes, bits: int) -> list[int]:
    """Return the address of every symbol, by its index."""
    addresses: list[int] = _entries(table, bits)["address"].tolist()
    return addresses


def _entries(table: bytes, bits: int) -> NDArray[Any]:
    return np.frombuffer(table, _ENTRY[bits], len(table) // _ENTRY[bits].itemsize)
