"""Building a profile, one sample at a time, from another tool's file."""

from array import array
from typing import Generic, TypeVar

import numpy as np

from guestprof.profile.model import (
    UNKNOWN,
    Circumstances,
    Column,
    Context,
    Ending,
    Frame,
    Location,
    Mapping,
    Origin,
    Profile,
    Samples,
    Stack,
)

T = TypeVar("T")


class Numbering(dict[T, int], Generic[T]):
    """A dictionary that numbers its keys from 0, in the order in which they are first looked up."""

    def __missing__(self, key: T) -> int:
        number = self[key] = len(self)
        return number


def label_for(module: str) -> str:
    """Return the name shown for code with no symbol: its module's file name, in brackets."""
    name = module.rpartition("/")[2].strip("[]")
    return f"[{name}]" if name else UNKNOWN


class ProfileBuilder:
    """Collects samples, and keeps each distinct location, stack and context once."""

    def __init__(self, origin: Origin) -> None:
        self._origin = origin
        self.mappings = Numbering[Mapping]()
        self._contexts = Numbering[Context]({Context(): 0})
        self._locations = Numbering[Location]()
        self._in_kernel: set[int] = set()
        self._stacks = Numbering[tuple[int, ...]]()
        self._rows = array("q")

    def add_location(self, location: Location, *, is_kernel: bool) -> int:
        """Return the location's number, for use in `add_sample`."""
        number = self._locations[location]
        if is_kernel:
            self._in_kernel.add(number)
        return number

    def add_sample(
        self,
        locations: tuple[int, ...],
        *,
        time_ns: int,
        cpu: int,
        context: Context,
        is_idle: bool,
        weight: int = 1,
    ) -> None:
        """Add a sample whose stack is `locations`, innermost first."""
        is_user = locations[0] not in self._in_kernel
        stack = self._stacks[locations]
        # The fields of `Samples`, in order. The address space and the last three are unknown.
        owner = self._contexts[context]
        self._rows.extend((time_ns, cpu, is_user, is_idle, -1, stack, owner, weight, 0, 0, 0))

    def profile(self) -> Profile:
        """Return the profile, with its samples in order of time and the first at time zero."""
        table = np.frombuffer(self._rows, np.int64).reshape(-1, len(Samples._fields))
        table = np.ascontiguousarray(table[np.argsort(table[:, 0], kind="stable")].T)
        samples = Samples.of(table)
        times = samples.time_ns
        duration = 0.0
        if len(times):
            times -= times[0]
            duration = times[-1].item() / 1e9
        return Profile(
            samples,
            [Stack(locations, Ending.WHOLE) for locations in self._stacks],
            list(self._locations),
            list(self.mappings),
            recording=Circumstances(duration=duration),
            contexts=list(self._contexts),
            origin=self._origin,
            kernel_locations=frozenset(self._in_kernel),
        )


def untimed_samples(
    *, stack: Column, weight: Column, privilege: Column, idle: Column, context: Column
) -> Samples:
    """Return the samples of a file that gives no times, CPUs or address spaces."""
    zeros = np.zeros(len(stack), np.int64)
    return Samples(
        time_ns=zeros,
        cpu=zeros,
        privilege=privilege,
        idle=idle,
        space=zeros - 1,
        stack=stack,
        context=context,
        weight=weight,
        host=zeros,
        stack_base=zeros,
        lock=zeros,
    )


def call_location(*frames: Frame) -> Location:
    """Return a location that is known by its names alone, innermost first.

    It counts as a call, since such a file does not say where an interrupt came.
    """
    return Location(address=0, is_return=True, mapping=None, code=None, frames=frames)
