"""Putting a profile together from what a foreign file has."""

from array import array
from typing import Generic, TypeVar

import numpy as np

from guestprof.profile.model import (
    UNKNOWN,
    Circumstances,
    Context,
    Ending,
    Location,
    Mapping,
    Origin,
    Profile,
    Samples,
    Stack,
)

T = TypeVar("T")


class Numbering(dict[T, int], Generic[T]):
    """Looking a thing up gives it the next number, if it has none."""

    def __missing__(self, key: T) -> int:
        number = self[key] = len(self)
        return number


def label_for(module: str) -> str:
    """For code that has no name."""
    name = module.rpartition("/")[2].strip("[]")
    return f"[{name}]" if name else UNKNOWN


class Builder:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self.mappings = Numbering[Mapping]()
        self._contexts = Numbering[Context]({Context(): 0})
        self._locations = Numbering[Location]()
        self._in_kernel: set[int] = set()
        self._stacks = Numbering[tuple[int, ...]]()
        self._rows = array("q")

    def add_location(self, location: Location, is_kernel: bool) -> int:
        number = self._locations[location]
        if is_kernel:
            self._in_kernel.add(number)
        return number

    def add_sample(
        self, locations: tuple[int, ...], time_ns: int, cpu: int, context: Context, is_idle: bool
    ) -> None:
        """`locations` is innermost first."""
        is_user = locations[0] not in self._in_kernel
        stack = self._stacks[locations]
        self._rows.extend((time_ns, cpu, is_user, is_idle, -1, stack, self._contexts[context], 1))

    def profile(self) -> Profile:
        """Its times start at zero."""
        table = np.frombuffer(self._rows, np.int64).reshape(-1, len(Samples._fields))
        table = np.ascontiguousarray(table[np.argsort(table[:, 0], kind="stable")].T)
        table[0] -= table[0, :1].sum()
        return Profile(
            Samples.of(table),
            [Stack(locations, Ending.WHOLE) for locations in self._stacks],
            list(self._locations),
            list(self.mappings),
            recording=Circumstances(duration=table[0, -1:].sum().item() / 1e9),
            contexts=list(self._contexts),
            origin=self._origin,
            kernel_locations=frozenset(self._in_kernel),
        )
