"""Finding the entry of a variable by its address, or that of a type or an enumerator by its name.

A kernel has some 200 MB of entries and no index of them. So the bytes of the address or of the
name's offset are searched for, and only what lies round them is decoded.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property
from typing import NamedTuple

from guestprof.binary.container import Container
from guestprof.binary.cursor import Cursor
from guestprof.binary.dwarf_units.parts import DwarfParts
from guestprof.binary.dwarf_units.units import Attribute, Unit
from guestprof.binary.types.nodes import NAMED_TYPES, Node, TypeTag, walk

# DW_OP_addr, DW_OP_addrx with GNU's older form of it, and DW_OP_plus_uconst.
_OP_ADDRESS, _OPS_INDEXED_ADDRESS, OP_PLUS = 0x03, (0xA1, 0xFB), 0x23
# The most bytes from the start of an entry to its address, and to its name.
_LONGEST_LEAD, _LONGEST_LEAD_TO_NAME = 96, 12
_LARGEST_TO_WALK = 1 << 20
# DW_LANG_C89, C, C99, C11 and C17, in which every type's name is global.
_C_LANGUAGES = (0x01, 0x02, 0x0C, 0x1D, 0x2C)
_OUTLINED = NAMED_TYPES | {TypeTag.ENUMERATOR, TypeTag.NAMESPACE, TypeTag.VARIABLE}


class _Outline(NamedTuple):
    """What one walk through a unit finds. Entries are given by their offsets."""

    by_tag: dict[int, list[int]]
    # The namespace or type that encloses each entry that has one.
    parents: dict[int, int]


class EntrySearch:
    """Searches one file's DWARF. Any method raises ValueError or LookupError if that is damaged."""

    def __init__(self, source: Container) -> None:
        self._parts = DwarfParts(source)
        self._file, self._bits = self._parts.file, source.bits
        self._outline = cache(_outline)
        self._addresses = cache(self._addresses_in)

    @cached_property
    def word(self) -> int:
        """The size of a pointer. A 64-bit kernel may have been copied into a 32-bit file."""
        return max((each.address_size for each in self._file.units[:64]), default=self._bits // 8)

    @cached_property
    def has_types(self) -> bool:
        """Whether the file describes types, and not only lines and functions."""
        units = (self._parts.full_unit(each) for each in self._file.units[:64])
        return any(
            tag in NAMED_TYPES
            for unit in filter(None, units)
            for _, _, tag in walk(unit, unit.first_entry)
        )

    def variables_at(self, address: int) -> Iterator[Node]:
        """Yield the entries that seem to be of a variable at a link address.

        Where an entry starts may be a guess, so the caller has to check what it gets.
        """
        word = address.to_bytes(self.word, "little")
        for at in _places(self._file.section("info"), bytes([1 + self.word, _OP_ADDRESS]) + word):
            for node in _entries_before(self._file.unit_at(at), at, _LONGEST_LEAD, _is_variable):
                if node.block(Attribute.LOCATION) == bytes([_OP_ADDRESS]) + word:
                    yield node
        # LLVM's DWARF 5 has addresses in a table. For Arm and RISC-V it also merges variables, and
        # gives each as a sum, which no search for bytes can find.
        for unit in self._units_with("addr", Attribute.ADDR_BASE, word):
            yield from self._addresses(unit).get(address, ())
        for unit in self._units_if_small:
            yield from self._addresses(unit).get(address, ())

    def definitions(self, name: str, tags: Collection[int]) -> Iterator[Node]:
        """Yield the entries of these kinds that define a name, which is given without its scope."""
        seen = set()
        for unit in self._units_naming(name, tags):
            if unit not in seen:
                seen.add(unit)
                by_tag = self._outline(unit).by_tag
                nodes = (Node(unit, offset) for tag in tags for offset in by_tag.get(tag, ()))
                yield from (each for each in nodes if each.name == name and not each.is_declaration)

    def parent(self, node: Node) -> Node | None:
        """Return the namespace or the type that encloses an entry."""
        node = node.linked(Attribute.SPECIFICATION) or node
        offset = self._outline(node.unit).parents.get(node.offset)
        return None if offset is None else Node(node.unit, offset)

    def scope(self, node: Node) -> list[str]:
        """Return the names of all that encloses an entry, the outermost first."""
        names: list[str] = []
        if node.unit.top.number(Attribute.LANGUAGE) in _C_LANGUAGES:
            return names
        seen = {node.offset}
        while (parent := self.parent(node)) and parent.offset not in seen:
            seen.add((node := parent).offset)
            names[:0] = [node.name] if node.name else []
        return names

    @cached_property
    def _units_if_small(self) -> list[Unit]:
        """Every unit, with those in other files, unless they are too many to walk."""
        if len(self._file.section("info")) > _LARGEST_TO_WALK:
            return []
        shared = self._file.shared.units if self._file.shared else []
        return [*filter(None, map(self._parts.full_unit, self._file.units)), *shared]

    def _units_naming(self, name: str, tags: Collection[int]) -> Iterator[Unit]:
        """Yield the units that may define a name. One may come more than once."""
        if self._units_if_small:
            yield from self._units_if_small
            return
        text, info = name.encode() + b"\0", self._file.section("info")
        # The linker keeps a string only once, and may keep it as the end of a longer one.
        offsets = [at.to_bytes(4, "little") for at in _places(self._file.section("str"), text)]
        for offset in offsets:
            yield from self._units_with("str_offsets", Attribute.STR_OFFSETS_BASE, offset)
        for needle in (*offsets, text):
            for at in _places(info, needle):
                unit = self._file.unit_at(at)
                nodes = _entries_before(unit, at, _LONGEST_LEAD_TO_NAME, tags.__contains__)
                with suppress(ValueError):
                    if any(each.name == name and not each.is_declaration for each in nodes):
                        yield unit

    def _units_with(self, section: str, base: Attribute, needle: bytes) -> Iterator[Unit]:
        """Yield each unit whose part of a table holds some bytes. `base` says where parts start."""
        if places := list(_places(self._file.section(section), needle)):
            by_base = {each.top.number(base) or 0: each for each in self._file.units}
            starts = sorted(by_base)
            for at in places:
                if unit := self._parts.full_unit(by_base[starts[bisect_right(starts, at) - 1]]):
                    yield unit

    def _addresses_in(self, unit: Unit) -> dict[int | None, list[Node]]:
        """Return a unit's variables by their addresses."""
        found: dict[int | None, list[Node]] = {}
        for offset in self._outline(unit).by_tag.get(TypeTag.VARIABLE, ()):
            node = Node(unit, offset)
            found.setdefault(_address_of(node), []).append(node)
        return found


def _outline(unit: Unit) -> _Outline:
    outline, enclosing = _Outline({}, {}), list[int | None]()
    for offset, depth, tag in walk(unit, unit.first_entry):
        del enclosing[depth:]
        if is_outlined := tag in _OUTLINED:
            outline.by_tag.setdefault(tag, []).append(offset)
            if enclosing and (parent := enclosing[-1]) is not None:
                outline.parents[offset] = parent
        enclosing.append(offset if is_outlined else None)
    return outline


def _is_variable(tag: int) -> bool:
    return tag == TypeTag.VARIABLE


def _address_of(variable: Node) -> int | None:
    """Return a variable's address, if its location is an address plus at most a constant."""
    if not (location := variable.block(Attribute.LOCATION)):
        return None
    cursor = Cursor(location, 1)
    if location[0] == _OP_ADDRESS:
        address = cursor.integer(variable.unit.address_size)
    elif location[0] in _OPS_INDEXED_ADDRESS:
        address = variable.unit.indexed_address(cursor.leb128())
    else:
        return None
    if cursor.has_more():
        if cursor.integer(1) != OP_PLUS:
            return None
        address += cursor.leb128()
    return None if cursor.has_more() else address


def _places(data: bytes, needle: bytes) -> Iterator[int]:
    """Yield each offset of `needle`."""
    at = -1
    while (at := data.find(needle, at + 1)) >= 0:
        yield at


def _entries_before(
    unit: Unit, at: int, lead: int, is_wanted: Callable[[int], bool]
) -> Iterator[Node]:
    """Yield whatever decodes as an entry with a wanted tag, up to `lead` bytes before an offset.

    Where an entry starts cannot be seen from inside it, so each nearby place is tried.
    """
    info = unit.file.section("info")
    for start in range(at - 1, max(at - lead, unit.first_entry), -1):
        try:
            if not is_wanted(unit.decoder.abbreviation(Cursor(info, start).leb128()).tag):
                continue
            node = Node(unit, start)
        except ValueError:
            continue
        yield node
