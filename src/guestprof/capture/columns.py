"""Taking named tuples apart, since the channel makes a slow call for each, and none for a tuple."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

# A tuple of values that are left as they are, or else a list of three items: a class of named
# tuples, a column for each of its fields, and (index, value) for each value of another class.
Column = tuple[Any, ...] | list[Any]

_PLAIN = frozenset((int, bool, bytes, str, tuple, type(None)))


def flattened(values: Sequence[Any]) -> Column:
    """Return any values as a column. Named tuples within named tuples are taken apart too."""
    kinds = set(map(type, values))
    if kinds <= _PLAIN:
        return tuple(values)
    kind = next((each for each in kinds if getattr(each, "_fields", None)), None)
    if kind is None:
        return tuple(values)
    others = []
    if len(kinds) > 1:
        others = [(index, each) for index, each in enumerate(values) if type(each) is not kind]
        values = [each for each in values if type(each) is kind]
    return [kind, list(map(flattened, zip(*values, strict=True))), others]


def restored(column: Column) -> Sequence[Any]:
    """Return the values that a column was made of."""
    if isinstance(column, tuple):
        return column
    kind, fields, others = column
    values = list(map(tuple.__new__, repeat(kind), zip(*map(restored, fields), strict=True)))
    for index, value in others:
        values.insert(index, value)
    return values
