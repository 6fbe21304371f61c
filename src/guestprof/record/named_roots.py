"""Ending stacks at the functions that the user has named with --root-function."""

from collections.abc import Collection

from guestprof.machine import CodeAddress
from guestprof.symbolize.demangle import demangle
from guestprof.unwind.code import Code
from guestprof.unwind.walk import Walk, WalkEnd


class NamedRoots:
    """The functions' names. That of a C++ function may be given without its parameters."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = frozenset(names)

    def __bool__(self) -> bool:
        return bool(self._names)

    def apply(self, walk: Walk, leaf: CodeAddress, code: Code) -> Walk:
        """Return a truncated walk as a whole one that ends at its outermost root, if it has any."""
        if walk.is_whole or not self._names:
            return walk
        for depth, at in reversed(list(enumerate([leaf, *walk.callers]))):
            name = demangle(code.name_at(at.lookup) or "")
            if name in self._names or name.partition("(")[0] in self._names:
                return Walk(walk.callers[:depth], WalkEnd.ROOT_FUNCTION, walk.first_fit)
        return walk
