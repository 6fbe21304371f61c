"""Typed pieces of a recipe, and what C's operators make of them."""

from typing import NamedTuple

from guestprof.binary.types.model import Kind, Member, Type, integer, pointer_to
from guestprof.errors import GuestprofError
from guestprof.nearest import unknown
from guestprof.recipes.steps import Op, Recipe

INT = integer(4, is_signed=True)
# The type of a text in double quotes. Its value is the text's number in the expression.
LITERAL = Type(Kind.OTHER, "a text in quotes", 4)

_DEEPEST_WRAPPER = 16
_ARITHMETIC = {
    "+": Op.ADD,
    "-": Op.SUBTRACT,
    "*": Op.MULTIPLY,
    "/": Op.DIVIDE,
    "%": Op.REMAINDER,
    "&": Op.AND,
    "|": Op.OR,
    "^": Op.XOR,
    "<<": Op.SHIFT_LEFT,
    ">>": Op.SHIFT_RIGHT,
}
# Each comparison's step, and whether its result is then negated.
_COMPARISONS = {
    "==": (Op.EQUAL, False),
    "<": (Op.LESS, False),
    ">": (Op.GREATER, False),
    "!=": (Op.EQUAL, True),
    ">=": (Op.LESS, True),
    "<=": (Op.GREATER, True),
}
_NOT: Recipe = ((Op.CONSTANT, 0), (Op.EQUAL, 0))


class Operand(NamedTuple):
    """A part of an expression, compiled."""

    recipe: Recipe
    type: Type
    # Whether the recipe gives the address at which it lies, and not its value.
    is_in_memory: bool = False
    # As `Member` has them, for a bit field.
    bit_size: int = 0
    bit_offset: int = 0
    # How the user wrote it, for messages.
    source: str = "the value"

    @property
    def constant(self) -> int | None:
        """Its value, if that is written in the expression itself."""
        is_constant = len(self.recipe) == 1 and self.recipe[0][0] is Op.CONSTANT
        return self.recipe[0][1] if is_constant and not self.is_in_memory else None


def constant(number: int, kind: Type = INT) -> Operand:
    return Operand(((Op.CONSTANT, number % (1 << 64)),), kind)


def _offset(recipe: Recipe, offset: int) -> Recipe:
    """Return a recipe that gives `offset` more."""
    op, n = recipe[-1]
    has_skips = any(each in (Op.SKIP, Op.SKIP_IF_ZERO) for each, _ in recipe)
    if op in (Op.OFFSET, Op.ADDRESS, Op.CONSTANT) and not has_skips:
        return (*recipe[:-1], (op, (n + offset) % (1 << 64)))
    return (*recipe, (Op.OFFSET, offset % (1 << 64))) if offset else recipe


def _fitted(recipe: Recipe, kind: Type) -> Operand:
    """Return the value that a recipe gives, cut down to a type."""
    if kind.size < 8:
        recipe += ((Op.SIGNED if kind.is_signed else Op.UNSIGNED, 8 * kind.size),)
    return Operand(recipe, kind)


def _within(whole: Operand, member: Member) -> Operand:
    recipe = _offset(whole.recipe, member.offset)
    return Operand(recipe, member.type, True, member.bit_size, member.bit_offset, whole.source)


def unwrapped(operand: Operand) -> Operand:
    """Return what is inside an atomic type, a smart pointer or any other record of one member."""
    for _ in range(_DEEPEST_WRAPPER):
        if not (member := operand.type.wrapped):
            break
        operand = _within(operand, member)
    return operand


def _common(left: Type, right: Type) -> Type:
    """Return the type that C computes in, given those of two integers."""
    size = max(left.size, right.size, INT.size)
    return integer(size, is_signed=all(t.is_signed or t.size < size for t in (left, right)))


def _chosen(condition: Recipe, if_true: Recipe, if_false: Recipe) -> Recipe:
    return (
        *(*condition, (Op.SKIP_IF_ZERO, len(if_true) + 1)),
        *(*if_true, (Op.SKIP, len(if_false))),
        *if_false,
    )


class Operators:
    """C's operators, for a CPU whose pointers have `word` bytes."""

    def __init__(self, word: int) -> None:
        self.word = word
        self.unsigned_word = integer(word, is_signed=False)

    def value(self, operand: Operand) -> Operand:
        """Return an operand as a number or a pointer. An array stands for its first element."""
        source, operand = operand.source, unwrapped(operand)
        kind = operand.type
        if kind.kind is Kind.ARRAY:
            operand = self.address(operand._replace(type=kind.target))
        elif not kind.is_scalar or not 0 < kind.size <= 8:
            members = ", ".join(list(kind.members)[:6])
            raise GuestprofError(
                f"{source} is {kind}, and not a number or a pointer.",
                f"Name a member, such as: {members}." if members else "Cast it, or build with -g.",
            )
        elif operand.bit_size:
            operand = self._bits(operand)
        elif operand.is_in_memory:
            recipe = (*operand.recipe, (Op.LOAD, kind.size))
            operand = _fitted(recipe, kind) if kind.is_signed else Operand(recipe, kind)
        return operand._replace(source=source)

    def _bits(self, field: Operand) -> Operand:
        size, kind = (field.bit_offset + field.bit_size + 7) // 8, field.type
        if size > 8:
            raise GuestprofError(f"{field.source} is a bit field that spans more than 8 bytes.")
        recipe = (
            *(*field.recipe, (Op.LOAD, size)),
            *((Op.CONSTANT, field.bit_offset), (Op.SHIFT_RIGHT, 0)),
            (Op.SIGNED if kind.is_signed else Op.UNSIGNED, field.bit_size),
        )
        is_promoted = kind.kind is Kind.INTEGER and field.bit_size < 8 * INT.size
        return Operand(recipe, INT if is_promoted else kind)

    def pointer(self, operand: Operand) -> Operand:
        """As `value`, for what has to be a pointer."""
        if (value := self.value(operand)).type.kind is not Kind.POINTER:
            raise GuestprofError(
                f"{operand.source} is {value.type}, and not a pointer.",
                "Cast it, as in (struct thread *)$tp.",
            )
        return value

    def address(self, operand: Operand) -> Operand:
        if not operand.is_in_memory or operand.bit_size:
            raise GuestprofError(f"{operand.source} has no address.")
        return _fitted(operand.recipe, pointer_to(operand.type, self.word))

    def dereferenced(self, operand: Operand) -> Operand:
        pointer = self.pointer(operand)
        # Some machines have memory at zero, where a null pointer would otherwise find a value.
        check = ((Op.CHECK_NOT_NULL, 0),) if pointer.constant is None else ()
        return Operand(pointer.recipe + check, pointer.type.target, True, source=operand.source)

    def member(self, whole: Operand, name: str) -> Operand:
        """Return a member. As in gdb, `.` and `->` are alike. Wrappers are looked through."""
        records: list[Type] = []
        for _ in range(_DEEPEST_WRAPPER):
            kind = whole.type
            # The fields of a Rust tuple are called __0, __1 and so on.
            if member := kind.members.get(name) or kind.members.get(f"__{name}"):
                return _within(whole, member)
            if kind.kind is Kind.RECORD:
                records.append(kind)
            if kind.wrapped:
                whole = _within(whole, kind.wrapped)
            elif kind.kind is Kind.POINTER and kind.target.kind is Kind.RECORD:
                if any(kind.target is each for each in records):
                    break
                whole = self.dereferenced(whole)
            else:
                break
        if not records:
            remedy = "Index an array first, and cast anything else to its type."
            raise GuestprofError(f"{whole.source} is {kind}, and has no member {name}.", remedy)
        if not records[-1].is_complete:
            cause = (
                f"{records[-1]} is only declared in the file, so its member {name} is not known."
            )
            raise GuestprofError(cause, "Build the code that defines it with -g.")
        known = (each for record in records for each in record.members)
        raise unknown(f"{whole.source} ({records[-1]}) has no member {name}.", name, known)

    def element(self, whole: Operand, index: Operand) -> Operand:
        whole, index = unwrapped(whole), self._integer(index)
        # An array of no or one element is how C writes one whose length varies.
        if whole.type.kind is Kind.ARRAY and (length := whole.type.length) > 1:
            if index.constant is None:
                index = index._replace(recipe=(*index.recipe, (Op.CHECK_BELOW, length)))
            elif index.constant >= length:
                advice = f"Give an index from 0 to {length - 1}."
                raise GuestprofError(f"{whole.source} has no element {index.constant}.", advice)
        if whole.type.kind is Kind.ARRAY:
            first = Operand(whole.recipe, pointer_to(whole.type.target, self.word))
        else:
            first = self.address(self.dereferenced(whole))
        moved = self._moved(first, index, "+")
        return Operand(moved.recipe, first.type.target, is_in_memory=True)

    def container(self, pointer: Operand, kind: Type, offset: int) -> Operand:
        """Return the record that has `pointer` at an offset. A null stays one, as it ends lists."""
        recipe = (*self.value(pointer).recipe, (Op.OFFSET_UNLESS_NULL, -offset % (1 << 64)))
        return _fitted(recipe, pointer_to(kind, self.word))

    def cast(self, operand: Operand, kind: Type) -> Operand:
        if not kind.is_scalar or kind.size > 8:
            raise GuestprofError(f"Nothing can be cast to {kind}.", "Cast to a pointer to it.")
        value = self.value(operand)
        if kind.name in ("bool", "_Bool"):
            return Operand(value.recipe + _NOT + _NOT, kind)
        return constant(0, kind) if value.constant == 0 else _fitted(value.recipe, kind)

    def unary(self, sign: str, operand: Operand) -> Operand:
        if sign == "&":
            return self.address(operand)
        if sign == "*":
            return self.dereferenced(operand)
        if sign == "!":
            return Operand(self.value(operand).recipe + _NOT, INT)
        if sign == "~":
            return self.binary("^", constant(-1), self._integer(operand))
        return self.binary(sign, constant(0), self._integer(operand))

    def binary(self, sign: str, left: Operand, right: Operand) -> Operand:
        left, right = self.value(left), self.value(right)
        if sign in ("&&", "||"):
            rest, settled = right.recipe + _NOT + _NOT, constant(sign == "||").recipe
            branches = (rest, settled) if sign == "&&" else (settled, rest)
            return Operand(_chosen(left.recipe, *branches), INT)
        pointers = left.type.kind is Kind.POINTER, right.type.kind is Kind.POINTER
        if sign == "-" and all(pointers):
            distance = _fitted(
                (*left.recipe, *right.recipe, (Op.SUBTRACT, 0)), integer(self.word, is_signed=True)
            )
            return self.binary("/", distance, constant(left.type.target.size or 1))
        if sign in ("+", "-") and pointers[0]:
            return self._moved(left, self._integer(right), sign)
        if sign == "+" and pointers[1]:
            return self._moved(right, left, sign)
        kind = _common(left.type, left.type if sign in ("<<", ">>") else right.type)
        both = self._as(left, kind) + self._as(right, kind)
        if sign in _COMPARISONS:
            op, is_negated = _COMPARISONS[sign]
            return Operand((*both, (op, int(kind.is_signed)), *(_NOT if is_negated else ())), INT)
        return _fitted((*both, (_ARITHMETIC[sign], int(kind.is_signed))), kind)

    def conditional(self, condition: Operand, if_true: Operand, if_false: Operand) -> Operand:
        test = self.value(condition).recipe
        if if_true.type is LITERAL and if_false.type is LITERAL:
            return Operand(_chosen(test, if_true.recipe, if_false.recipe), LITERAL)
        if_true, if_false = self.value(if_true), self.value(if_false)
        kinds = if_true.type, if_false.type
        kind = next((each for each in kinds if each.kind is Kind.POINTER), None)
        if not kind:
            is_same_enum = kinds[0].kind is Kind.ENUM and kinds[0].name == kinds[1].name
            kind = kinds[0] if is_same_enum else _common(*kinds)
        return Operand(_chosen(test, self._as(if_true, kind), self._as(if_false, kind)), kind)

    def _integer(self, operand: Operand) -> Operand:
        if (value := self.value(operand)).type.kind is Kind.POINTER:
            raise GuestprofError(f"{operand.source} is a pointer, and not a number.", "Cast it.")
        return value

    def _as(self, value: Operand, kind: Type) -> Recipe:
        """Return the recipe for a value in a type that is at least as wide as its own."""
        loses_sign = value.type.is_signed and not kind.is_signed
        return _fitted(value.recipe, kind).recipe if loses_sign else value.recipe

    def _moved(self, pointer: Operand, count: Operand, sign: str) -> Operand:
        target = pointer.type.target
        if not target.is_complete:
            raise GuestprofError(f"{target} is only declared in the file, so its size is unknown.")
        stride = (target.size or 1) if sign == "+" else -(target.size or 1)
        if count.constant is not None:
            return _fitted(_offset(pointer.recipe, count.constant * stride), pointer.type)
        scaled = (*count.recipe, *constant(stride).recipe, (Op.MULTIPLY, 0))
        return _fitted((*pointer.recipe, *scaled, (Op.ADD, 0)), pointer.type)
