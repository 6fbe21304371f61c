"""Putting a profile together from what a foreign file has."""

from array import array
from typing import Generic, TypeVar

import numpy as np

from guestprof.profile.model import (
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


class Builder:
    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self.mappings = Numbering[Mapping]()
        self.contexts = Numbering[Context]({Context(): 0})
        self.locations: list[Location] = []
        self.kernel_locations: set[int] = set()
        self._stacks = Numbering[tuple[int, ...]]()
        self._rows = array("q")

    def add_location(self, location: Location, is_kernel: bool) -> int:
        if is_kernel:
            self.kernel_locations.add(len(self.locations))
        self.locations.append(location)
        return len(self.locations) - 1

    def add_sample(
        self, locations: tuple[int, ...], time_ns: int, cpu: int, context: int, is_idle: bool
    ) -> None:
        """`locations` is innermost first."""
        is_user = locations[0] not in self.kernel_locations
        stack = self._stacks[locations]
        self._rows.extend((time_ns, cpu, is_user, is_idle, -1, stack, context, 1))

    def profile(self) -> Profile:
        """Its times start at zero."""
        table = np.frombuffer(self._rows, np.int64).reshape(-1, len(Samples._fields))
        table = np.ascontiguousarray(table[np.argsort(table[:, 0], kind="stable")].T)
        table[0] -= table[0, :1].sum()
        return Profile(
            Samples.of(table),
            [Stack(locations, Ending.WHOLE) for locations in self._stacks],
            self.locations,
            list(self.mappings),
            contexts=list(self.contexts),
            origin=self._origin,
            kernel_locations=frozenset(self.kernel_locations),
        )
