"""A type of C, C++ or Rust, as far as reading a value needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple


class Kind(Enum):
    """What a type is. Typedefs and qualifiers have been looked through."""

    INTEGER = auto()
    ENUM = auto()
    POINTER = auto()
    ARRAY = auto()
    # A structure, class or union.
    RECORD = auto()
    # `void`, a function, a floating-point number, or a type that the file does not describe.
    OTHER = auto()


class Member(NamedTuple):
    """A member of a record. Those of its bases and of nameless members count as its own."""

    name: str
    offset: int
    type: "Type"
    # For a bit field: its width, and how many bits above the byte at `offset` it starts.
    bit_size: int = 0
    bit_offset: int = 0
    # Whether it is one variant of a Rust enum, and so may not be what the bytes hold now.
    is_variant: bool = False


@dataclass(eq=False)
class Type:
    """One type. What it is made of is read when first asked for, as a kernel has many."""

    kind: Kind
    name: str
    # In bytes. It is zero where that is not known.
    size: int = 0
    is_signed: bool = False
    # The number of an array's elements.
    length: int = 0
    # False for a record that the file only declares.
    is_complete: bool = True
    read_target: Callable[[], "Type"] | None = None
    read_members: Callable[[], list[Member]] = list
    read_enumerators: Callable[[], dict[str, int]] = dict

    @cached_property
    def target(self) -> "Type":
        """What a pointer points to, or an array's element."""
        return self.read_target() if self.read_target else VOID

    @cached_property
    def members(self) -> dict[str, Member]:
        """A record's members by name."""
        return {each.name: each for each in self.read_members()}

    @cached_property
    def enumerators(self) -> dict[str, int]:
        """An enum's values by name."""
        return self.read_enumerators()

    @property
    def is_scalar(self) -> bool:
        return self.kind in (Kind.INTEGER, Kind.ENUM, Kind.POINTER)

    @property
    def filled_members(self) -> list[Member]:
        """The members that take up room and are always there."""
        return [each for each in self.members.values() if each.type.size and not each.is_variant]

    @property
    def wrapped(self) -> Member | None:
        """The one member of a wrapper, such as an atomic type or a smart pointer."""
        members = self.filled_members
        return members[0] if len(members) == 1 else None

    def enumerator_for(self, number: int) -> str | None:
        """Return the name of an enum's value, if it has one."""
        modulus = 1 << 8 * self.size
        names = (name for name, each in self.enumerators.items() if (each - number) % modulus == 0)
        return next(names, None)

    def __str__(self) -> str:
        if self.kind is Kind.POINTER:
            return f"pointer to {self.target.name or self.target.kind.name.lower()}"
        if self.kind is Kind.ARRAY:
            return f"array of {self.target}"
        return self.name or f"a nameless {self.kind.name.lower()}"


VOID = Type(Kind.OTHER, "void")


def integer(size: int, *, is_signed: bool) -> Type:
    """Return the integer type of `size` bytes."""
    return Type(Kind.INTEGER, f"{'' if is_signed else 'u'}int{8 * size}_t", size, is_signed)


def pointer_to(target: Type, size: int) -> Type:
    return Type(Kind.POINTER, "", size, read_target=lambda: target)


def array_of(element: Type, length: int) -> Type:
    return Type(Kind.ARRAY, "", element.size * length, length=length, read_target=lambda: element)
