"""Where the integers lie in a variable, from its type in DWARF."""

import difflib
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from guestprof.binary.container import Container
from guestprof.binary.variable_entries import VariableEntries
from guestprof.errors import GuestprofError

# The sizes of integers in bytes, and those that are taken for one where there is no DWARF.
_WIDTHS, _PLAIN_WIDTHS = (1, 2, 4, 8, 16), (1, 2, 4, 8)

# The values of DW_AT_encoding for integers, which include characters, booleans and addresses.
_SIGNED, _UNSIGNED = (5, 6), (1, 2, 7, 8, 16)
_ALIASES = {
    f"DW_TAG_{name}"
    for name in ("typedef", "const_type", "volatile_type", "atomic_type", "restrict_type")
}
_RECORDS = {"DW_TAG_structure_type", "DW_TAG_class_type", "DW_TAG_union_type"}
_DEEPEST = 64

# The way from a variable to a part of it: names of members and indexes of arrays, as C orders them.
Steps = Sequence[str | int]


class Shape(NamedTuple):
    """Where the integers lie in a variable: one, or those of nested arrays."""

    # The size of each in bytes.
    width: int
    is_signed: bool = False
    # From the variable's start to the first.
    offset: int = 0
    # The length and the stride of each level of array, the outermost first.
    arrays: tuple[tuple[int, int], ...] = ()
    # For each of those levels, how many of the steps that were asked for come before it.
    steps_before: tuple[int, ...] = ()

    @property
    def is_array_in_array(self) -> bool:
        """Whether the integers are in an array that is a member of another array's elements."""
        return len(set(self.steps_before)) > 1

    @property
    def length(self) -> int:
        """How many integers there are."""
        return math.prod(length for length, _ in self.arrays)

    def offset_of(self, index: int) -> int:
        """Return the offset of an integer in the variable. Nested arrays count as one long one."""
        offset = self.offset
        for length, stride in reversed(self.arrays):
            index, place = divmod(index, length)
            offset += place * stride
        return offset


def plain_shape(name: str, size: int, members: Steps) -> Shape:
    """Return the shape of a variable with no DWARF: an unsigned integer, if it has one's size."""
    if size in _PLAIN_WIDTHS and not members:
        return Shape(size)
    if not size:
        raise GuestprofError(
            f"The file gives no size for {name}.", "In assembly, add a `.size` directive for it."
        )
    raise GuestprofError(
        f"{name} is {size:,} bytes long, and the file does not say what they hold.",
        "Build with -g, so that arrays and structures are described.",
    )


class VariableTypes:
    """Reads the types of a file's variables. `sections` are pyelftools' for the file."""

    def __init__(self, source: Container, sections: Sequence[Any]) -> None:
        self._word = source.bits // 8
        self._entries = VariableEntries(source, sections)
        # The type's entry, or None, by a variable's address and size.
        self._found: dict[tuple[int, int], Any] = {}

    def shape(self, name: str, address: int, size: int, members: Steps) -> Shape | None:
        """Return the shape of a variable or of a member, or None if DWARF does not describe it."""
        try:
            if (address, size) not in self._found:
                self._found[address, size] = self._type_at(address, size)
            kind = self._found[address, size]
            return _shape(kind, name, list(members), self._word) if kind else None
        except GuestprofError:
            raise
        except Exception as error:  # pyelftools has no one error for damaged DWARF.
            raise GuestprofError(
                f"The debug information about {name} is damaged.", "Build or copy the file again."
            ) from error

    def _type_at(self, address: int, size: int) -> Any:
        """Return the type of the variable at a link address that has this size, if there is one."""
        if not size:
            return None
        for entry in self._entries.at(address):
            # A guess at where an entry starts may lead anywhere.
            with suppress(Exception):
                if _size(kind := _type_of(entry), self._word) == size:
                    return kind
        return None


def _value(entry: Any, attribute: str) -> Any:
    """Return the value of an entry's attribute, named without DW_AT_, or None."""
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found and found.value


def _type_of(entry: Any) -> Any:
    """Return the type of a variable, member or array element, past typedefs and qualifiers."""
    for _ in range(_DEEPEST):
        links = ("DW_AT_type", "DW_AT_specification", "DW_AT_abstract_origin")
        link = next(each for each in links if each in entry.attributes)
        entry = entry.get_DIE_from_attribute(link)
        if link == "DW_AT_type" and entry.tag not in _ALIASES:
            return entry
    raise ValueError("a type is made of itself")


def _lengths(array: Any) -> list[int]:
    """Return the length of each dimension of an array type, the outermost first."""
    lengths = []
    for level in array.iter_children():
        count, last = _value(level, "count"), _value(level, "upper_bound")
        lengths.append((count or 0) if last is None else last + 1)
    return lengths


def _size(kind: Any, word: int) -> int:
    """Return the size of a type in bytes, or 0 if it is not known. `word` is a pointer's."""
    if kind.tag == "DW_TAG_array_type":
        return math.prod(_lengths(kind)) * _size(_type_of(kind), word)
    size = _value(kind, "byte_size")
    return word if size is None and kind.tag == "DW_TAG_pointer_type" else int(size or 0)


def _members(record: Any, offset: int = 0) -> Iterator[tuple[str, int, Any]]:
    """Yield (name, offset, entry) for each member, with those of bases and nameless members."""
    for entry in record.iter_children():
        if entry.tag in ("DW_TAG_member", "DW_TAG_inheritance") and not _value(
            entry, "declaration"
        ):
            place = _value(entry, "data_member_location") or 0
            if isinstance(place, list):  # DWARF 2 has an expression that adds it.
                place = entry.cu.structs.the_Dwarf_uleb128.parse(bytes(place[1:]))
            if name := _value(entry, "name"):
                yield name.decode(errors="replace"), offset + place, entry
            elif (kind := _type_of(entry)).tag in _RECORDS:
                yield from _members(kind, offset + place)


def _shape(kind: Any, name: str, wanted: list[str | int], word: int) -> Shape:
    """Follow a type through arrays and the `wanted` members and indexes, down to an integer."""
    offset, arrays, steps_before, steps = 0, list[tuple[int, int]](), list[int](), len(wanted)
    for _ in range(_DEEPEST):
        if kind.tag == "DW_TAG_array_type":
            stride = _size(kind, word)
            for length in _lengths(kind):
                stride //= max(length, 1)
                if wanted and isinstance(index := wanted[0], int):
                    if index >= length:
                        advice = f"Give an index from 0 to {length - 1}."
                        raise GuestprofError(f"{name} has no element {index}.", advice)
                    name, offset = f"{name}[{wanted.pop(0)}]", offset + index * stride
                else:
                    arrays.append((length, stride))
                    steps_before.append(steps - len(wanted))
        elif kind.tag in _RECORDS:
            name, place, kind = _member(kind, name, wanted, word)
            offset += place
        elif kind.tag != "DW_TAG_enumeration_type" or "DW_AT_type" not in kind.attributes:
            break
        kind = _type_of(kind)
    encoding, width = _value(kind, "encoding"), _size(kind, word)
    is_address = kind.tag in ("DW_TAG_pointer_type", "DW_TAG_enumeration_type")
    if not (is_address or encoding in _SIGNED + _UNSIGNED) or width not in _WIDTHS:
        raise GuestprofError(f"{name} is not an integer.", "Only integers can be counters.")
    if wanted:
        part = "element" if isinstance(wanted[0], int) else "member"
        raise GuestprofError(f"{name} is an integer, and has no {part} {wanted[0]}.")
    return Shape(
        width,
        is_signed=encoding in _SIGNED,
        offset=offset,
        arrays=tuple(arrays),
        steps_before=tuple(steps_before),
    )


def _member(record: Any, name: str, wanted: list[str | int], word: int) -> tuple[str, int, Any]:
    """Return the full name, the offset and the entry of the member to go into.

    That is the first of `wanted`, which is taken off it, or else the one member of a wrapper.
    """
    members = {
        member: (place, entry)
        for member, place, entry in _members(record)
        if _size(_type_of(entry), word)
    }
    if wanted and wanted[0] in members:
        chosen = str(wanted.pop(0))
        name = f"{name}.{chosen}"
    elif len(members) == 1:  # As atomic types are, in Linux, C++ and Rust.
        (chosen,) = members
    elif not members:
        raise GuestprofError(f"{name} is not an integer.", "Only integers can be counters.")
    elif wanted and isinstance(wanted[0], str):
        nearest = ", ".join(difflib.get_close_matches(wanted[0], members, 5, 0))
        raise GuestprofError(f"{name} has no member {wanted[0]}.", f"Nearest: {nearest}.")
    else:
        shown = ", ".join(f"{name}.{each}" for each in list(members)[:6])
        more = f", and {len(members) - 6} more" if len(members) > 6 else ""
        raise GuestprofError(f"{name} is a structure.", f"Name a member: {shown}{more}.")
    place, entry = members[chosen]
    if _value(entry, "bit_size"):
        raise GuestprofError(f"{name} is a bit field.", "Only whole integers can be counters.")
    return name, place, entry
