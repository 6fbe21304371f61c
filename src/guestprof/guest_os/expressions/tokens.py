"""Splitting an expression into its names, numbers and signs."""

import re
from typing import Literal, NamedTuple, cast

from guestprof.errors import GuestprofError

LONGEST_EXPRESSION = 2000

TokenKind = Literal["name", "quoted", "number", "character", "text", "register", "sign", "end"]

# As in gdb, single quotes hold a name that C could not spell, such as 'hits@net.c' or 'List<int>'.
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<name>(?:::)?[A-Za-z_]\w*(?:::[A-Za-z_]\w*)*)
      | (?P<number>\d\w*)
      | '(?P<character>[^'\\])'
      | '(?P<quoted>[^']+)'
      | "(?P<text>[^"]*)"
      | \$(?P<register>\w+)
      | (?P<sign>->|<<|>>|<=|>=|==|!=|&&|\|\||[-+*/%&|^~!<>?:.,()\[\]])
      | (?P<end>\Z)
    )""",
    re.VERBOSE | re.ASCII,
)


class Token(NamedTuple):
    kind: TokenKind
    text: str
    # Where it starts in the expression, with any space before it, and where it ends.
    start: int
    end: int


class Tokens:
    """The tokens of one expression, which are taken one after another."""

    def __init__(self, source: str) -> None:
        if len(source) > LONGEST_EXPRESSION:
            raise GuestprofError(f"The expression is longer than {LONGEST_EXPRESSION:,} letters.")
        self.source, self.all, self.at = source, list[Token](), 0
        while not self.all or self.all[-1].kind != "end":
            start = self.all[-1].end if self.all else 0
            if not (found := _TOKEN.match(source, start)):
                raise GuestprofError(
                    f"{source[start:].strip()[:20]!r} is not part of a C expression.",
                    "Expressions can only read: they have no assignments and no calls.",
                )
            kind = cast(TokenKind, found.lastgroup)
            self.all.append(Token(kind, found[kind], start, found.end()))

    def peek(self, ahead: int = 0) -> Token:
        return self.all[min(self.at + ahead, len(self.all) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self.at += token.kind != "end"
        return token

    def is_at(self, sign: str, ahead: int = 0) -> bool:
        return self.peek(ahead)[:2] == ("sign", sign)

    def skip(self, sign: str) -> bool:
        """Take a sign if it comes next, and return whether it did."""
        if is_there := self.is_at(sign):
            self.at += 1
        return is_there

    def expect(self, sign: str) -> None:
        if not self.skip(sign):
            raise self.unexpected(f"`{sign}`")

    def unexpected(self, wanted: str) -> GuestprofError:
        """Return the error for a next token that is not what is `wanted`."""
        before = self.source[: self.peek().start].strip()
        where = f"after `{before[-40:]}`" if before else "at the start"
        return GuestprofError(f"There should be {wanted} {where}.", "Write the expression as in C.")

    def since(self, first: int) -> str:
        """Return the source of all that has been taken from the token numbered `first` on."""
        return self.source[self.all[first].start : self.peek().start].strip()


def variable_names(source: str) -> list[str]:
    """Return the names in an expression that could be those of variables, and not of members."""
    found = (each for each in _TOKEN.finditer(source) if each.lastgroup in ("name", "quoted"))
    return [
        each["name"] or each["quoted"]
        for each in found
        if not source[: each.start()].endswith((".", "->"))
    ]
