"""Parsing a C expression, and compiling it to a recipe on the way."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from guestprof.binary.types.model import VOID, Kind, Type, integer, pointer_to
from guestprof.errors import GuestprofError
from guestprof.guest_os.expressions.operands import INT, LITERAL, Operand, constant
from guestprof.guest_os.expressions.scope import Scope
from guestprof.guest_os.expressions.tokens import Tokens
from guestprof.recipes.steps import Op

# C's binary operators, from those that bind least tightly.
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {sign: level for level, signs in enumerate(_LEVELS) for sign in signs.split()}
_KEYWORDS, _QUALIFIERS = ("struct", "class", "union", "enum"), ("const", "volatile")
_PLAIN_TYPE_WORDS = ("void", "char", "short", "int", "long", "signed", "unsigned")
_NUMBER = re.compile(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9][0-9]*)(u?l{0,2}|l{1,2}u)")
_DEEPEST = 64


class Compiled(NamedTuple):
    """A whole expression."""

    operand: Operand
    # The texts in double quotes, by the number that the recipe gives for each.
    literals: tuple[str, ...] = ()
    # For `text(POINTER, LENGTH)`, the second of those. `operand` is the first.
    length: Operand | None = None


def compile_expression(source: str, scope: Scope, bound: Mapping[str, Operand] = {}) -> Compiled:
    """Compile an expression, in which the names in `bound` come before those of the file.

    Raises GuestprofError, which names the part that is wrong. The guest is not looked at.
    """
    return _Compiler(source, scope, bound).whole()


class _Compiler:
    """A recursive-descent parser. Each method takes the tokens of one construct."""

    def __init__(self, source: str, scope: Scope, bound: Mapping[str, Operand]) -> None:
        self._tokens, self._scope, self._ops = Tokens(source), scope, scope.operators
        self._bound = {"cpu": Operand(((Op.CPU, 0),), INT), **bound}
        self._literals: list[str] = []
        self._depth = 0
        # Whether a per-CPU variable now stands for its template, and not for this vCPU's copy.
        self._wants_template = False
        self._functions: dict[str, Callable[[], Operand]] = {
            "container_of": self._container_of,
            "offsetof": self._offsetof,
            "sizeof": self._sizeof,
            "per_cpu": self._per_cpu,
        }

    def whole(self) -> Compiled:
        tokens, length = self._tokens, None
        if tokens.peek()[:2] == ("name", "text") and tokens.is_at("(", 1):
            tokens.at += 2
            operand = self._ops.pointer(self._expression())
            tokens.expect(",")
            length = self._ops.value(self._expression())
            tokens.expect(")")
        else:
            operand = self._expression()
        if tokens.peek().kind != "end":
            raise tokens.unexpected("an operator, or nothing more,")
        return Compiled(operand, tuple(self._literals), length)

    def _expression(self) -> Operand:
        tokens, first = self._tokens, self._tokens.at
        operand = self._binary(0)
        if tokens.skip("?"):
            if_true = self._nested(self._expression)
            tokens.expect(":")
            operand = self._ops.conditional(operand, if_true, self._nested(self._expression))
        return operand._replace(source=tokens.since(first))

    def _nested(self, parse: Callable[[], Operand]) -> Operand:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise GuestprofError(f"The expression is nested more than {_DEEPEST} deep.")
        operand = parse()
        self._depth -= 1
        return operand

    def _binary(self, least: int) -> Operand:
        tokens, first = self._tokens, self._tokens.at
        left = self._nested(self._unary)
        while tokens.peek().kind == "sign" and _PRECEDENCE.get(tokens.peek().text, -1) >= least:
            sign = tokens.take().text
            right = self._nested(lambda: self._binary(_PRECEDENCE[sign] + 1))  # noqa: B023
            left = self._ops.binary(sign, left, right)._replace(source=tokens.since(first))
        return left

    def _unary(self) -> Operand:
        tokens, first = self._tokens, self._tokens.at
        if sign := next((each for each in "&*!~-+" if tokens.skip(each)), None):
            operand = self._ops.unary(sign, self._nested(self._unary))
        elif tokens.is_at("(") and self._is_type_at(1):
            tokens.take()
            kind = self._type()
            tokens.expect(")")
            operand = self._ops.cast(self._nested(self._unary), kind)
        else:
            operand = self._with_steps(self._primary(), first)
        return operand._replace(source=tokens.since(first))

    def _with_steps(self, operand: Operand, first: int) -> Operand:
        """Take the members and indexes that follow an operand, which began at token `first`."""
        tokens = self._tokens
        while True:
            operand = operand._replace(source=tokens.since(first))
            if tokens.skip(".") or tokens.skip("->"):
                operand = self._member(operand)
            elif tokens.skip("["):
                operand = self._ops.element(operand, self._expression())
                tokens.expect("]")
            else:
                return operand

    def _member(self, whole: Operand) -> Operand:
        if self._tokens.peek().kind not in ("name", "quoted", "number"):
            raise self._tokens.unexpected("the name of a member")
        return self._ops.member(whole, self._tokens.take().text)

    def _primary(self) -> Operand:
        tokens = self._tokens
        if tokens.skip("("):
            operand = self._expression()
            tokens.expect(")")
            return operand
        if tokens.peek().kind in ("sign", "end"):
            raise tokens.unexpected("a name or a number")
        kind, text, *_ = tokens.take()
        if kind == "number":
            return self._number(text)
        if kind == "character":
            return constant(ord(text))
        if kind == "text":
            self._literals.append(text)
            return constant(len(self._literals) - 1, LITERAL)
        if kind == "register":
            register = Operand(
                ((Op.REGISTER, self._scope.register(text)),), self._ops.unsigned_word
            )
            return self._ops.cast(register, register.type)
        if tokens.skip("("):
            if text not in self._functions:
                remedy = f"There are only {', '.join(self._functions)}, and text round the whole."
                raise GuestprofError(f"{text} cannot be called.", remedy)
            operand = self._functions[text]()
            tokens.expect(")")
            return operand
        return self._bound.get(text) or self._named(text.removeprefix("::"))

    def _named(self, name: str) -> Operand:
        operand, is_per_cpu = self._scope.operand(name)
        if is_per_cpu and not self._wants_template:
            return self._copy_for(operand, self._bound["cpu"])
        return operand

    def _number(self, text: str) -> Operand:
        if not (found := _NUMBER.fullmatch(text.lower())):
            raise GuestprofError(f"{text} is not a whole number.")
        digits, suffix = found.groups()
        number = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
        # Its type is the first of these that can hold it, as in C.
        signs = (False,) if "u" in suffix else (True, False) if digits[0] == "0" else (True,)
        least = (INT.size, self._ops.word, 8)[suffix.count("l")]
        for size, is_signed in [(size, each) for size in (least, 8) for each in signs] + [
            (8, False)
        ]:
            if number < 1 << 8 * size - is_signed:
                return constant(number, integer(size, is_signed=is_signed))
        raise GuestprofError(f"{text} has more than 64 bits.")

    def _is_type_at(self, ahead: int) -> bool:
        tokens = self._tokens
        kind, text, *_ = tokens.peek(ahead)
        if kind == "name" and text in (*_KEYWORDS, *_QUALIFIERS, *_PLAIN_TYPE_WORDS):
            return True
        if kind not in ("name", "quoted"):
            return False
        if tokens.is_at("*", ahead + 1) and tokens.is_at(")", ahead + 2):
            return True
        is_value = text in self._bound or self._scope.has_variable(text)
        may_be = tokens.is_at("*", ahead + 1) or tokens.is_at(")", ahead + 1)
        return may_be and not is_value and self._scope.find_type(text) is not None

    def _words(self, wanted: tuple[str, ...]) -> list[str]:
        words = []
        while self._tokens.peek().kind == "name" and self._tokens.peek().text in wanted:
            words.append(self._tokens.take().text)
        return words

    def _type(self) -> Type:
        words = set(plain := self._words((*_QUALIFIERS, *_PLAIN_TYPE_WORDS))) - set(_QUALIFIERS)
        if "void" in words:
            kind = VOID
        elif words:
            size = (INT.size, self._ops.word, 8)[min(plain.count("long"), 2)]
            size = 1 if "char" in words else 2 if "short" in words else size
            kind = integer(size, is_signed="unsigned" not in words)
        else:
            kind = self._named_type()
        self._words(_QUALIFIERS)
        while self._tokens.skip("*"):
            kind = pointer_to(kind, self._ops.word)
            self._words(_QUALIFIERS)
        return kind

    def _named_type(self) -> Type:
        keyword = " ".join(self._words(_KEYWORDS)[:1])
        if self._tokens.peek().kind not in ("name", "quoted"):
            raise self._tokens.unexpected("the name of a type")
        name = self._tokens.take().text
        if kind := self._scope.find_type(name, keyword):
            return kind
        raise GuestprofError(
            f"There is no type {f'{keyword} {name}'.strip()} in {self._scope.image.path.name}.",
            "A compiler describes only the types that the code uses.",
        )

    def _type_and_offset(self) -> tuple[Type, int]:
        """Take `TYPE, MEMBER`, where the member may go on as in `links[1].next`."""
        kind = self._type()
        self._tokens.expect(",")
        first = self._tokens.at
        at_zero = Operand(constant(0).recipe, kind, is_in_memory=True, source="the type")
        member = self._with_steps(self._member(at_zero), first)
        steps = [step for step in member.recipe if step[0] is not Op.UNSIGNED]
        if kind.kind is not Kind.RECORD or any(
            op not in (Op.CONSTANT, Op.OFFSET) for op, _ in steps
        ):
            raise GuestprofError(f"{member.source} is not at a fixed offset in {kind}.")
        return kind, sum(n for _, n in steps)

    def _container_of(self) -> Operand:
        pointer = self._expression()
        self._tokens.expect(",")
        return self._ops.container(pointer, *self._type_and_offset())

    def _offsetof(self) -> Operand:
        return constant(self._type_and_offset()[1], self._ops.unsigned_word)

    def _sizeof(self) -> Operand:
        kind = self._type() if self._is_type_at(0) else self._expression().type
        if not kind.size:
            raise GuestprofError(f"The size of {kind} is not known.")
        return constant(kind.size, self._ops.unsigned_word)

    def _per_cpu(self) -> Operand:
        earlier, self._wants_template = self._wants_template, True
        template = self._expression()
        self._wants_template = earlier
        self._tokens.expect(",")
        return self._copy_for(template, self._expression())

    def _copy_for(self, template: Operand, cpu: Operand) -> Operand:
        """Return one CPU's copy of one of Linux's per-CPU variables."""
        ops = self._ops
        offset = ops.element(self._scope.operand("__per_cpu_offset")[0], cpu)
        address = ops.binary("+", ops.cast(ops.address(template), ops.unsigned_word), offset)
        return template._replace(recipe=address.recipe)
