"""Many whole stacks in one flat array, which a flame graph can be drawn from as it is."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import overload

import numpy as np
from numpy.typing import NDArray

from guestprof.profile.model import Column, Ending, Stack


class PackedStacks(Sequence[Stack]):
    """The stacks of a large imported file. Each becomes a `Stack` only once any is asked for.

    `outward` has the locations of one stack after another, root first, and `lengths` their numbers.
    """

    def __init__(self, outward: NDArray[np.int32], lengths: Column) -> None:
        self.outward, self.lengths = outward, lengths

    @classmethod
    def of(cls, rows: Collection[Sequence[int]]) -> "PackedStacks":
        """Pack rows of locations that are innermost first, as a `Stack`'s are."""
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        flat = np.fromiter(chain.from_iterable(map(reversed, rows)), np.int32, lengths.sum())
        return cls(flat, lengths)

    @property
    def leaves(self) -> NDArray[np.int32]:
        """The innermost location of each stack."""
        return self.outward[np.cumsum(self.lengths) - 1]

    def rows(self) -> Iterator[tuple[int, ...]]:
        """Yield each stack's locations, innermost first."""
        # Equal numbers share one object, which takes a fifth of the memory.
        numbers = np.arange(self.outward.max(initial=0) + 1).astype(object)
        for start, end in pairwise([0, *np.cumsum(self.lengths).tolist()]):
            yield tuple(numbers[self.outward[start:end][::-1]].tolist())

    @cached_property
    def _stacks(self) -> list[Stack]:
        return [Stack(row, Ending.WHOLE) for row in self.rows()]

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[Stack]:
        return iter(self._stacks)

    @overload
    def __getitem__(self, index: int) -> Stack: ...
    @overload
    def __getitem__(self, index: slice) -> list[Stack]: ...
    def __getitem__(self, index: int | slice) -> Stack | list[Stack]:
        return self._stacks[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._stacks == list(other)
