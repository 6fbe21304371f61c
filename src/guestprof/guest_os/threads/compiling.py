"""Compiling a description of threads, against one kernel's debug information, to recipes."""

import logging
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from guestprof.binary.types.model import VOID, Kind, Type, pointer_to
from guestprof.errors import GuestprofError
from guestprof.guest_os.expressions.compiler import Compiled, compile_expression
from guestprof.guest_os.expressions.operands import INT, LITERAL, Operand, constant, unwrapped
from guestprof.guest_os.expressions.scope import Scope
from guestprof.guest_os.threads.description import Description, alternatives
from guestprof.recipes.steps import Op, Recipe
from guestprof.recipes.threads import LONGEST_NAME, Text, ThreadList, ThreadRecipes

_log = logging.getLogger(__name__)

T = TypeVar("T")
_INDEX = Operand(((Op.INPUT, 1),), INT)


class CompiledThreads(NamedTuple):
    """A description's recipes, with what is needed to name the values that they give."""

    description: Description
    scope: Scope
    recipes: ThreadRecipes
    waiting_on_type: Type

    def waited_for(self, value: int, bias: int) -> str:
        """Return the name of what a thread waits on, or else its address."""
        return self.scope.meaning(value, self.waiting_on_type, bias) or hex(value)


def compile_threads(description: Description, scope: Scope) -> CompiledThreads:
    """Return the recipes. Raises GuestprofError, which names the key and the part that is wrong."""
    if error := scope.without_types():
        raise error
    return _Compiler(description, scope).whole()


class _Compiler:
    """Compiles each key in turn. `t` has the type that `current` has."""

    def __init__(self, description: Description, scope: Scope) -> None:
        self._description, self._scope, self._ops = description, scope, scope.operators
        self._table = description.table
        self._optional = alternatives(self._table.get("optional", []))
        self._bound: dict[str, Operand] = {}

    def whole(self) -> CompiledThreads:
        table, image = self._table, self._scope.image
        current = self._key(table, "current", self._pointer)
        assert current
        self._bound = {"t": Operand(((Op.INPUT, 0),), current.type), "i": _INDEX}
        waiting_on = self._key(table, "waiting_on", self._value)
        recipes = ThreadRecipes(
            current=current.recipe,
            id=self._recipe(table, "id"),
            name=self._key(table, "name", self._characters) or Text(),
            lists=self._lists(),
            skip=self._recipe(table, "skip"),
            running=self._recipe(table, "running"),
            waiting_on=waiting_on.recipe if waiting_on else (),
            saved=self._first_fit(("saved",), table.get("saved"), self._saved) or (),
            space=self._recipe(table, "space"),
            bits=8 * self._ops.word,
            code=tuple((each.start, each.end) for each in image.code),
        )
        kind = waiting_on.type if waiting_on else VOID
        if kind.kind is Kind.INTEGER and kind.size == self._ops.word:
            kind = pointer_to(VOID, kind.size)
        return CompiledThreads(self._description, self._scope, recipes, kind)

    def _first_fit(self, key: tuple[str, ...], value: Any, make: Callable[[Any], T]) -> T | None:
        """Return what `make` gives for the first of a key's values for which it does not raise."""
        errors = []
        for each in () if value is None else alternatives(value):
            try:
                return make(each)
            except GuestprofError as error:
                _log.debug("In %s, %s does not fit: %s", self._description.name, each, error.cause)
                errors.append(error)
        if errors and key[-1] not in self._optional:
            raise self._description.error(key, f"{key[-1]}: {errors[0].cause}", errors[0].remedy)
        return None

    def _key(self, table: Mapping[str, Any], key: str, make: Callable[[Compiled], T]) -> T | None:
        def compiled(source: str) -> T:
            return make(compile_expression(source, self._scope, self._bound))

        path = (key,) if table is self._table else ("lists", key)
        return self._first_fit(path, table.get(key), compiled)

    def _recipe(self, table: Mapping[str, Any], key: str) -> Recipe:
        operand = self._key(table, key, self._value)
        return operand.recipe if operand else ()

    def _value(self, compiled: Compiled) -> Operand:
        if compiled.literals or compiled.length:
            raise GuestprofError(f"{compiled.operand.source} is a text, and not a number.")
        value = self._ops.value(compiled.operand)
        if self._bound and any(op in (Op.CPU, Op.REGISTER) for op, _ in value.recipe):
            raise GuestprofError(
                f"{value.source} depends on a vCPU, which only `current` may.",
                "For a list for each CPU, give `count` and index with i, as in per_cpu(queue, i).",
            )
        return value

    def _pointer(self, compiled: Compiled) -> Operand:
        return self._ops.pointer(self._value(compiled))

    def _characters(self, compiled: Compiled) -> Text:
        """Return the text that an array of characters, or a pointer to some, stands for."""
        kind = unwrapped(compiled.operand).type
        if kind.kind not in (Kind.ARRAY, Kind.POINTER) or kind.target.size != 1:
            raise GuestprofError(
                f"{compiled.operand.source} is {kind}, and not characters.",
                "Give an array of them, a pointer to them, or text(POINTER, LENGTH).",
            )
        most = kind.length if kind.kind is Kind.ARRAY and kind.length > 1 else LONGEST_NAME
        length = compiled.length or constant(most)
        return Text(self._value(Compiled(compiled.operand)).recipe, length.recipe)

    def _text(self, compiled: Compiled) -> Text:
        """As `_characters`, but also for texts in quotes, for an enum and for a plain number."""
        if compiled.operand.type is LITERAL:
            return Text(compiled.operand.recipe, words=tuple(enumerate(compiled.literals)))
        if unwrapped(compiled.operand).type.kind in (Kind.ARRAY, Kind.POINTER):
            return self._characters(compiled)
        value = self._value(compiled)
        # Of several names for one value, the first has to win.
        words = reversed(value.type.enumerators.items())
        return Text(value.recipe, words=tuple((n % (1 << 64), name) for name, n in words))

    def _saved(self, sources: Mapping[str, Any]) -> tuple[tuple[int, Recipe], ...]:
        def recipe(source: str) -> Recipe:
            return self._value(compile_expression(source, self._scope, self._bound)).recipe

        return tuple((self._scope.register(name), recipe(each)) for name, each in sources.items())

    def _lists(self) -> tuple[ThreadList, ...]:
        lists = [self._list(self._table)] if self._table.keys() & {"array", "first"} else []
        for table in alternatives(self._table.get("lists", [])):
            try:
                lists.append(self._list(table))
            except GuestprofError:
                if not table.get("optional"):
                    raise
        return tuple(lists)

    def _list(self, table: Mapping[str, Any]) -> ThreadList:
        count, array = self._recipe(table, "count"), self._key(table, "array", self._array)
        if array:
            first, length = array
            if not (count or length):
                cause = "array: its length is not known."
                raise self._description.error(("array",), cause, "Give it with the key count.")
            count = count or constant(length).recipe
        else:
            first = self._thread(table, "first")
        return ThreadList(
            copies=count or constant(1).recipe,
            first=first,
            next=self._thread(table, "next"),
            end=self._thread(table, "end"),
            state=self._key(table if "state" in table else self._table, "state", self._text)
            or Text(),
            ready=self._recipe(table if "ready" in table else self._table, "ready"),
        )

    def _thread(self, table: Mapping[str, Any], key: str) -> Recipe:
        operand = self._key(table, key, lambda each: self._as_thread(self._pointer(each)))
        return operand.recipe if operand else ()

    def _as_thread(self, pointer: Operand) -> Operand:
        """Return a pointer, after checking that it points to what `current` does."""
        wanted, target = self._bound["t"].type.target, pointer.type.target
        if target.kind is Kind.RECORD and (target.name, target.size) != (wanted.name, wanted.size):
            raise GuestprofError(
                f"{pointer.source} points to {target}, but `current` points to {wanted}.",
                "For a list whose nodes are members, use container_of(POINTER, TYPE, MEMBER).",
            )
        return pointer

    def _array(self, compiled: Compiled) -> tuple[Recipe, int]:
        """Return the recipe for thread `i` of an array of threads or pointers, and its length."""
        array = unwrapped(compiled.operand)
        element = unwrapped(self._ops.element(array, _INDEX))
        is_pointer = element.type.kind is Kind.POINTER
        thread = self._ops.value(element) if is_pointer else self._ops.address(element)
        return self._as_thread(thread._replace(source=array.source)).recipe, array.type.length
