"""Where the integers lie in a variable, from its type."""

import difflib
import math
from collections.abc import Sequence
from typing import NamedTuple

from guestprof.binary.types.model import Kind, Member, Type
from guestprof.errors import GuestprofError

# The sizes of integers in bytes, and those that are taken for one where there is no DWARF.
_WIDTHS, _PLAIN_WIDTHS = (1, 2, 4, 8, 16), (1, 2, 4, 8)
_DEEPEST = 64

# The way from a variable to a part of it: names of members and indexes of arrays, as C orders them.
Steps = Sequence[str | int]


class NeedsExpressionError(GuestprofError):
    """The steps lead to no whole integer within the variable, but an expression might read them."""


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
    # The type of each, where the file has one.
    type: Type | None = None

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


def shape_of(kind: Type, name: str, steps: Steps = ()) -> Shape:
    """Follow a type through its arrays and through `steps`, down to an integer.

    Raise GuestprofError if they lead to anything else. `name` is what its message calls the whole.
    """
    offset, arrays, steps_before, wanted = 0, list[tuple[int, int]](), list[int](), list(steps)
    for _ in range(_DEEPEST):
        if kind.kind is Kind.ARRAY:
            length, kind = kind.length, kind.target
            if wanted and isinstance(index := wanted[0], int):
                if index >= length:
                    advice = f"Give an index from 0 to {length - 1}."
                    raise GuestprofError(f"{name} has no element {index}.", advice)
                name, offset = f"{name}[{wanted.pop(0)}]", offset + index * kind.size
            else:
                arrays.append((length, kind.size))
                steps_before.append(len(steps) - len(wanted))
        elif kind.kind is Kind.RECORD:
            name, member = _member(kind, name, wanted)
            offset, kind = offset + member.offset, member.type
        else:
            break
    if not kind.is_scalar or kind.size not in _WIDTHS:
        raise GuestprofError(f"{name} is not an integer.", "Only integers can be counters.")
    if wanted:
        part = "element" if isinstance(wanted[0], int) else "member"
        raise NeedsExpressionError(f"{name} is an integer, and has no {part} {wanted[0]}.")
    return Shape(kind.size, kind.is_signed, offset, tuple(arrays), tuple(steps_before), kind)


def _member(record: Type, name: str, wanted: list[str | int]) -> tuple[str, Member]:
    """Return the member to go into, and its full name.

    That is the first of `wanted`, which is taken off it, or else the one member of a wrapper.
    """
    members = {each.name: each for each in record.filled_members}
    if wanted and wanted[0] in members:
        chosen = str(wanted.pop(0))
        name = f"{name}.{chosen}"
    elif len(members) == 1:  # As atomic types are, in Linux, C++ and Rust.
        (chosen,) = members
    elif not members:
        raise NeedsExpressionError(f"{name} is not an integer.", "Only integers can be counters.")
    elif wanted and isinstance(wanted[0], str):
        nearest = ", ".join(difflib.get_close_matches(wanted[0], members, 5, 0))
        raise NeedsExpressionError(f"{name} has no member {wanted[0]}.", f"Nearest: {nearest}.")
    else:
        shown = ", ".join(f"{name}.{each}" for each in list(members)[:6])
        more = f", and {len(members) - 6} more" if len(members) > 6 else ""
        raise GuestprofError(f"{name} is a structure.", f"Name a member: {shown}{more}.")
    if members[chosen].bit_size:
        raise NeedsExpressionError(f"{name} is a bit field.", "Name one element of each array.")
    return name, members[chosen]
