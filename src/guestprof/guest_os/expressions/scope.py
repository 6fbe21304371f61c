"""What the names in an expression mean in one file, and what the addresses in it are called."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from guestprof.arch.register_names import register_names
from guestprof.binary.types.model import VOID, Kind, Type, integer
from guestprof.errors import GuestprofError
from guestprof.guest_os.expressions.operands import Operand, Operators, constant
from guestprof.guest_os.expressions.tokens import variable_names
from guestprof.guest_os.variables import GuestVariables, Variable
from guestprof.nearest import unknown
from guestprof.recipes.steps import Op
from guestprof.symbolize.demangle import demangle, is_mangled

_FIXED_WIDTH = re.compile(r"(?P<sign>u|i|s|uint|int)(?P<bits>8|16|32|64)(?:_t)?")
_DEEPEST = 32
_BUILD_WITH_TYPES = "Build it with -g. Some projects default to -g1, which has lines and no types."


class Scope:
    """The variables, types, enumerators, functions and registers of the one file of `variables`."""

    def __init__(self, variables: GuestVariables) -> None:
        self.variables = variables
        ((self.program, self._table),) = variables.programs
        self.image, self.types = self.program.image, self._table.types

    @cached_property
    def operators(self) -> Operators:
        return Operators(self.types.word)

    @cached_property
    def registers(self) -> dict[str, int]:
        return register_names(self.image.machine, self.types.word)

    def register(self, name: str) -> int:
        """Return a register's number."""
        if name not in self.registers:
            raise unknown(
                f"This CPU has no register {name} that can be read.", name, self.registers
            )
        return self.registers[name]

    def has_variable(self, name: str) -> bool:
        return bool(self.variables.named(name))

    def operand(self, name: str) -> tuple[Operand, bool]:
        """Return what a name stands for, and whether it is one of Linux's per-CPU variables."""
        if self.has_variable(name):
            symbol = self.variables.find(name).symbol
            # A per-CPU section that was linked at zero holds offsets, which no bias moves.
            op = Op.CONSTANT if symbol.per_cpu_section == 0 else Op.ADDRESS
            kind = self._table.type_of(symbol) or self._stand_in(symbol.size)
            return Operand(((op, symbol.address),), kind, True), symbol.per_cpu_section is not None
        if found := self.types.enumerator(name):
            return constant(*found), False
        if (address := self._function(name)) is not None:
            function = Operand(((Op.ADDRESS, address),), VOID, is_in_memory=True)
            return self.operators.address(function), False
        if name in ("NULL", "nullptr", "false", "true"):
            return constant(name == "true"), False
        cause = f"There is no variable or enumerator {name} in {self.image.path.name}."
        advice = "Macros are not in the debug information, so write their values."
        raise unknown(cause, name, (each.name for each in self.variables.all), advice)

    def _stand_in(self, size: int) -> Type:
        """Return the type of a variable that the file does not describe."""
        if size in (1, 2, 4, 8):
            return integer(size, is_signed=False)
        return Type(Kind.OTHER, "a variable whose type is not in the file", size)

    def _function(self, name: str) -> int | None:
        last = name.rpartition("::")[2]
        starts = {
            each.start
            for each in self.image.symbols
            if last in each.name and _plain(each.name).partition("(")[0] == name
        }
        return starts.pop() if len(starts) == 1 else None

    def find_type(self, name: str, keyword: str = "") -> Type | None:
        """Return a type of the file's, or an integer type with a name that all kernels use."""
        if not keyword and (found := _FIXED_WIDTH.fullmatch(name)):
            return integer(int(found["bits"]) // 8, is_signed=not name.startswith("u"))
        if not keyword and name in ("uintptr_t", "size_t", "usize", "intptr_t", "isize"):
            return integer(self.types.word, is_signed=name.startswith("i"))
        return self.types.named(name, keyword)

    def without_types(self) -> GuestprofError | None:
        """Return the error for a file that has no types at all, if this is one."""
        if self.types.has_any:
            return None
        return GuestprofError(f"{self.image.path.name} has no types.", _BUILD_WITH_TYPES)

    def meaning(self, number: int, kind: Type, bias: int) -> str | None:
        """Return the name of an enum's value, or of what a pointer points to, if it has one."""
        if kind.kind is Kind.ENUM:
            return kind.enumerator_for(number)
        if kind.kind is Kind.POINTER and number:
            return self.name_at(number - bias, kind)
        return None

    def name_at(self, address: int, pointer: Type | None = None) -> str | None:
        """Return the name of what is at a link address, such as `proc[3].lock`.

        A record starts where its first member does. The type of the `pointer` says which is meant,
        and without one it is the record.
        """
        wanted = pointer.target if pointer else VOID
        if parts := self._parts_at(address):
            starting = [each for each in parts if not each.offset]
            fitting = (each for each in starting if _is_same(each.type, wanted))
            records = (each for each in starting if not each.is_array)
            return next(fitting, next(records, parts[-1])).name
        address &= ~int(self.image.has_mode_bit)
        if self.image.holds(address) and (symbol := self.image.symbols.at(address)):
            return _plain(symbol.name) + _plus(address - symbol.start)
        return None

    def name_of_part(self, address: int, type_name: re.Pattern[str]) -> str | None:
        """Return the outermost part of a variable that holds a link address and has such a type.

        If no part has one, it is the innermost. The result is None if no variable is there.
        """
        parts = self._parts_at(address)
        fitting = (each.path for each in parts if type_name.search(each.type.name))
        return next(fitting, parts[-1].name if parts else None)

    def _parts_at(self, address: int) -> list["_Part"]:
        """Return the variable that holds a link address, and then each part of it that does."""
        index = bisect_right(self._placed, address, key=lambda each: each.symbol.address) - 1
        if index < 0 or address >= (found := self._placed[index]).symbol.address + found.size:
            return []
        kind = self._table.type_of(found.symbol) or VOID
        return list(_parts(_Part(found.name, kind, address - found.symbol.address)))

    @cached_property
    def _placed(self) -> list[Variable]:
        """The variables that have one fixed address and a size, in order."""
        fixed = (
            each
            for each in self.variables.all
            if each.size and each.symbol.per_cpu_section is None and not each.symbol.is_thread_local
        )
        return sorted(fixed, key=lambda each: (each.symbol.address, each.size))


def scope_for(scopes: Sequence[Scope], sources: Iterable[str]) -> Scope:
    """Return the scope that has the most variables of those that some expressions name."""
    if len(scopes) == 1:
        return scopes[0]
    names = {name for source in sources for name in variable_names(source)}
    return max(scopes, key=lambda scope: sum(map(scope.has_variable, names)))


def _plain(name: str) -> str:
    return demangle(name) if is_mangled(name) else name


def _plus(offset: int) -> str:
    return f"+{offset:#x}" if offset else ""


def _is_same(kind: Type, other: Type) -> bool:
    return kind.kind is other.kind and str(kind) == str(other)


class _Part(NamedTuple):
    """A variable or a part of one, with the offset in it of the address that is being named."""

    path: str
    type: Type
    offset: int

    @property
    def name(self) -> str:
        return self.path + _plus(self.offset)

    @property
    def is_array(self) -> bool:
        """Whether it has elements worth naming. An array of bytes is most often a heap."""
        return self.type.kind is Kind.ARRAY and self.type.target.size > 1


def _parts(part: _Part) -> Iterator[_Part]:
    """Yield a part, and then each smaller one that holds the same address."""
    for _ in range(_DEEPEST):
        yield part
        path, kind, offset = part
        if part.is_array:
            index, offset = divmod(offset, kind.target.size)
            part = _Part(f"{path}[{index}]", kind.target, offset)
            continue
        holders = (
            each
            for each in kind.filled_members
            if 0 <= offset - each.offset < each.type.size and not each.bit_size
        )
        if not (member := next(holders, None)):
            return
        part = _Part(f"{path}.{member.name}", member.type, offset - member.offset)
