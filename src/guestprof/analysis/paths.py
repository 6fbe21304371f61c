"""Many paths of functions in one flat array, so that views need no loop over their frames.

A path lists a stack's functions root first, inlined ones included. Each of those is a step.
"""

from collections.abc import Collection, Sequence
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from guestprof.profile.model import Column

# A step is its function's index, shifted left, and these flags. output/page/paths.js reads them.
IS_USER, IS_INLINED, FLAG_BITS = 1, 2, 2


class Paths(NamedTuple):
    """Path number n is `steps[starts[n]:starts[n + 1]]`."""

    # In order of name.
    functions: list[str]
    steps: NDArray[np.int32]
    starts: Column

    @classmethod
    def of_names(cls, paths: Collection[Sequence[str]]) -> "Paths":
        """Return the table of paths that are given as names."""
        functions = sorted(set(chain.from_iterable(paths)))
        steps = {name: number << FLAG_BITS for number, name in enumerate(functions)}
        flat = np.fromiter(map(steps.__getitem__, chain.from_iterable(paths)), np.int32)
        return cls(functions, flat, starts_of(np.fromiter(map(len, paths), np.int64)))

    @classmethod
    def joined(cls, tables: Sequence["Paths"]) -> "Paths":
        """Return the paths of several tables that have the same functions, one after another."""
        lengths = np.concatenate([each.lengths for each in tables])
        steps = np.concatenate([each.steps for each in tables])
        return cls(tables[0].functions, steps, starts_of(lengths))

    @property
    def lengths(self) -> Column:
        return np.diff(self.starts)

    @property
    def ids(self) -> NDArray[np.int32]:
        """The index of each step's function."""
        return self.steps >> FLAG_BITS

    def chosen(self, numbers: Column) -> "Paths":
        """Return these paths, in this order."""
        lengths = self.lengths[numbers]
        steps = self.steps[ranges(self.starts[numbers], lengths)]
        return Paths(self.functions, steps, starts_of(lengths))

    def only(self, keep: NDArray[np.bool_]) -> "Paths":
        """Return the paths with only the steps for which `keep` is true."""
        return Paths(
            self.functions, self.steps[keep], starts_of(keep.astype(np.int64))[self.starts]
        )

    def inverted(self) -> "Paths":
        """Return each path backwards, so that it starts with the function that was running."""
        backwards = Paths(self.functions, self.steps[::-1], len(self.steps) - self.starts[::-1])
        return backwards.chosen(np.arange(len(self.starts) - 1)[::-1])

    def renumbered(self, functions: list[str]) -> "Paths":
        """Return these paths with another list of functions, whose first replaces any it lacks."""
        numbers = {name: number << FLAG_BITS for number, name in enumerate(functions)}
        new = np.array([numbers.get(name, 0) for name in self.functions], np.int32)
        return Paths(functions, new[self.ids] | self.steps & (1 << FLAG_BITS) - 1, self.starts)

    def as_names(self) -> list[tuple[str, ...]]:
        """Return each path as a tuple of names."""
        names = np.array(self.functions, object)[self.ids].tolist()
        return [tuple(names[start:end]) for start, end in pairwise(self.starts.tolist())]

    def merged(self, marks: Sequence[int] | None = None) -> tuple[Column, Column]:
        """Return one path of each kind, sorted by functions, and each path's place among those.

        Paths are of one kind if they have the same steps, and the same one of `marks`.
        """
        bounds = list(pairwise((4 * self.starts).tolist()))
        # In this byte order, bytes sort as the numbers do.
        ids, steps = self.ids.astype(">u4").tobytes(), self.steps.tobytes()
        kinds = zip((steps[a:b] for a, b in bounds), marks or [0] * len(bounds), strict=True)
        firsts: dict[tuple[bytes, int], int] = {}
        first_alike = [firsts.setdefault(kind, number) for number, kind in enumerate(kinds)]
        ordered = sorted(firsts.values(), key=lambda number: ids[slice(*bounds[number])])
        places = np.zeros(len(bounds), np.int64)
        places[ordered] = np.arange(len(ordered))
        return np.array(ordered, np.int64), places[first_alike]


def starts_of(lengths: Column) -> Column:
    """Return where pieces of these lengths start when laid end to end, and then their end."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: Column, lengths: Column) -> Column:
    """Return the numbers of several ranges, one range after another."""
    own_starts = starts_of(lengths)
    numbers: Column = np.repeat(starts - own_starts[:-1], lengths) + np.arange(own_starts[-1])
    return numbers
