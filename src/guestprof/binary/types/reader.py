"""Making `Type`s of a file's DWARF entries."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import TypeVar

from guestprof.binary.container import Container
from guestprof.binary.cursor import Cursor
from guestprof.binary.dwarf_units.units import Attribute, Unit
from guestprof.binary.types.model import VOID, Kind, Member, Type, array_of
from guestprof.binary.types.nodes import NAMED_TYPES, RECORDS, Node, TypeTag
from guestprof.binary.types.search import OP_PLUS, EntrySearch
from guestprof.errors import GuestprofError

_Result = TypeVar("_Result")

# The values of DW_AT_encoding for integers, which include characters, booleans and addresses.
_SIGNED, _UNSIGNED = (5, 6), (1, 2, 7, 8, 16)
_ALIASES = (TypeTag.TYPEDEF, TypeTag.CONST, TypeTag.VOLATILE, TypeTag.ATOMIC, TypeTag.RESTRICT)
_POINTERS = (TypeTag.POINTER, TypeTag.REFERENCE, TypeTag.RVALUE_REFERENCE)
_KEYWORD_TAGS = {
    "struct": (TypeTag.STRUCTURE, TypeTag.CLASS),
    "class": (TypeTag.STRUCTURE, TypeTag.CLASS),
    "union": (TypeTag.UNION,),
    "enum": (TypeTag.ENUMERATION,),
}
# A type that is made of itself ends in RecursionError.
_DAMAGE = (ValueError, LookupError, OverflowError, RecursionError)


class Types:
    """The types of one file. A name may have the last few parts of its scope, as in `mm::Page`."""

    def __init__(self, source: Container) -> None:
        self._path = source.path
        self._search = EntrySearch(source)
        self._made: dict[tuple[Unit, int], Type] = {}
        self.of_variable = cache(self._of_variable)
        self.named = cache(self._named)
        self.enumerator = cache(self._enumerator)

    @property
    def word(self) -> int:
        """The size of a pointer."""
        with self._reporting_damage():
            return self._search.word

    @property
    def has_any(self) -> bool:
        with self._reporting_damage():
            return self._search.has_types

    def _of_variable(self, address: int, size: int) -> Type | None:
        """Return the type of the variable at a link address that has this size, if there is one."""
        with self._reporting_damage():
            for node in self._search.variables_at(address) if size else ():
                # A guess at where an entry starts may lead anywhere.
                with suppress(*_DAMAGE):
                    if (found := self._type_of(node)).size == size:
                        return found
        return None

    def _named(self, name: str, keyword: str = "") -> Type | None:
        """Return the type with a name. `keyword` is `struct`, `class`, `union`, `enum` or empty."""
        with self._reporting_damage():
            *scope, last = split_path(name)
            nodes = self._search.definitions(last, _KEYWORD_TAGS.get(keyword, NAMED_TYPES))
            node = self._chosen(name, scope, ((each, self._search.scope(each)) for each in nodes))
            return self._type(node) if node else None

    def _enumerator(self, name: str) -> tuple[int, Type] | None:
        """Return the value and the type of an enumerator."""
        with self._reporting_damage():
            *scope, last = split_path(name)
            nodes = self._search.definitions(last, (TypeTag.ENUMERATOR,))
            # C++ lets the name of a plain enum be left out.
            scopes = ((each, self._search.scope(each)) for each in nodes)
            node = self._chosen(name, scope, scopes, may_skip_last=True)
            if not node or not (parent := self._search.parent(node)):
                return None
            enum = self._type(parent)
            return enum.enumerators[last], enum

    def _chosen(
        self,
        name: str,
        wanted: list[str],
        candidates: Iterator[tuple[Node, list[str]]],
        *,
        may_skip_last: bool = False,
    ) -> Node | None:
        """Return the candidate with just this scope, or else the only one whose scope ends so."""
        partly: dict[str, Node] = {}
        for node, scope in candidates:
            # Other units are not searched for a better one, which would take long in a kernel.
            if partly and node.unit is not next(iter(partly.values())).unit:
                break
            if scope == wanted:
                return node
            for each in (scope, scope[:-1]) if may_skip_last else (scope,):
                if each[len(each) - len(wanted) :] == wanted:
                    partly.setdefault("::".join([*scope, node.name]), node)
        if len(partly) > 1:
            raise GuestprofError(
                f"{name} may mean several things.", f"Choose one: {', '.join(list(partly)[:6])}."
            )
        return next(iter(partly.values()), None)

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            raise GuestprofError(
                f"The debug information of {self._path.name} is damaged.",
                "Build or copy the file again.",
            ) from error

    def _later(self, read: Callable[[Node], _Result], node: Node) -> Callable[[], _Result]:
        """Return a function that reads more of a type, and reports damage as such."""
        return self._reporting_damage()(partial(read, node))

    def _type_of(self, node: Node) -> Type:
        """Return the type that an entry refers to, as a variable or a pointer does."""
        if target := node.linked(Attribute.TYPE):
            return self._type(target)
        origin = node.linked(Attribute.SPECIFICATION) or node.linked(Attribute.ABSTRACT_ORIGIN)
        return self._type_of(origin) if origin else VOID

    def _type(self, node: Node) -> Type:
        if (key := (node.unit, node.offset)) not in self._made:
            self._made[key] = self._new_type(node)
        return self._made[key]

    def _new_type(self, node: Node) -> Type:
        size, encoding = node.number(Attribute.BYTE_SIZE) or 0, node.number(Attribute.ENCODING)
        if node.tag in _ALIASES:
            return self._type_of(node)
        if node.tag in _POINTERS:
            target = self._later(self._type_of, node)
            return Type(Kind.POINTER, "", size or node.unit.address_size, read_target=target)
        if node.tag == TypeTag.ARRAY:
            made = self._type_of(node)
            for level in reversed(list(node.children(TypeTag.SUBRANGE))):
                made = array_of(made, _length(level))
            return made
        if node.tag in RECORDS and node.is_declaration:
            return self._defined(node)
        if node.tag in RECORDS:
            members = self._later(lambda each: list(self._members(each)), node)
            return Type(Kind.RECORD, node.name, size, read_members=members)
        if node.tag == TypeTag.ENUMERATION:
            base = self._type_of(node)
            is_signed = base.is_signed or encoding in _SIGNED
            values = self._later(_enumerators, node)
            return Type(Kind.ENUM, node.name, size or base.size, is_signed, read_enumerators=values)
        if node.tag == TypeTag.BASE and encoding in _SIGNED + _UNSIGNED:
            return Type(Kind.INTEGER, node.name, size, encoding in _SIGNED)
        return Type(Kind.OTHER, node.name or "a function", size)

    def _defined(self, declaration: Node) -> Type:
        """Return a record that one unit only declares, as another defines it."""
        if declaration.name:
            scope = self._search.scope(declaration)
            for node in self._search.definitions(declaration.name, RECORDS):
                if self._search.scope(node) == scope:
                    return self._type(node)
        return Type(Kind.RECORD, declaration.name, is_complete=False)

    def _members(self, record: Node, *, is_variant: bool = False) -> Iterator[Member]:
        for node in record.children(TypeTag.MEMBER, TypeTag.INHERITANCE, TypeTag.VARIANT_PART):
            if node.tag == TypeTag.VARIANT_PART:
                for variant in node.children(TypeTag.VARIANT):
                    yield from self._members(variant, is_variant=True)
            elif not node.is_declaration and (offset := _member_offset(node)) is not None:
                member = Member(node.name, offset, self._type_of(node), is_variant=is_variant)
                if member.name:
                    yield _with_bits(member, node)
                else:
                    inner = member.type.members.values()
                    yield from (each._replace(offset=offset + each.offset) for each in inner)


def split_path(name: str) -> list[str]:
    """Return the parts of a C++ or Rust path. A `::` between angle brackets does not split it."""
    parts, depth = [""], 0
    for piece in name.split("::"):
        parts[-1] += f"::{piece}" if parts[-1] else piece
        depth += piece.count("<") - piece.count(">")
        if depth <= 0:
            parts.append("")
    return list(filter(None, parts)) or [name]


def _length(subrange: Node) -> int:
    last = subrange.number(Attribute.UPPER_BOUND)
    return (subrange.number(Attribute.COUNT) or 0) if last is None else (last + 1) % (1 << 32)


def _enumerators(enum: Node) -> dict[str, int]:
    nodes = enum.children(TypeTag.ENUMERATOR)
    return {each.name: each.number(Attribute.CONST_VALUE) or 0 for each in nodes}


def _member_offset(member: Node) -> int | None:
    """Return a member's offset, or None for a virtual base, whose place is not fixed."""
    if (expression := member.block(Attribute.DATA_MEMBER_LOCATION)) is None:
        return member.number(Attribute.DATA_MEMBER_LOCATION) or 0
    # DWARF 2 has an expression that adds it.
    return Cursor(expression, 1).leb128() if expression[:1] == bytes([OP_PLUS]) else None


def _with_bits(member: Member, node: Node) -> Member:
    """Return a member with the place of its bits, if it is a bit field."""
    if not (width := node.number(Attribute.BIT_SIZE)):
        return member
    if (first := node.number(Attribute.DATA_BIT_OFFSET)) is None:
        # Before DWARF 4, bits count from the top of a unit of storage, and may start above it.
        storage = 8 * (node.number(Attribute.BYTE_SIZE) or member.type.size)
        from_top = ((node.number(Attribute.BIT_OFFSET) or 0) + (1 << 31)) % (1 << 32) - (1 << 31)
        first = storage - from_top - width
    offset, bit = divmod(8 * member.offset + first, 8)
    return member._replace(offset=offset, bit_size=width, bit_offset=bit)
