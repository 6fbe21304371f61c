"""Joining exact counts of instructions with the stacks that were sampled beside them.

A recording has a count for each instruction, but a stack only for a few. Here each function's
count is shared out among that function's own samples. So every instruction, line and function keeps
its exact count, and only how that divides among callers, threads and moments is an estimate.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from guestprof.profile.model import Column, Ending, Location, Profile, Samples, Stack

# The reason of a stack that is only a function in which no sample fell.
NOT_SAMPLED = "not-sampled"
# Where nothing says what a function is, code that lies this close together is taken for one.
_UNNAMED_SPAN = 64


class Counts(NamedTuple):
    """The columns of a recording's counts. A location may be in several rows."""

    location: Column
    # When and where its block first ran.
    time_ns: Column
    cpu: Column
    privilege: Column
    amount: Column


def with_exact_counts(profile: Profile, counts: Counts) -> Profile:
    """Return a profile whose samples are the counts, with the callers of its present samples."""
    locations, samples = profile.locations, profile.samples
    leaves = [locations[stack.locations[0]] for stack in profile.stacks]
    sample_stacks = samples.stack.tolist()
    # Samples by their innermost frame and all that it was inlined into.
    by_inlined = defaultdict[tuple[Hashable, ...], list[int]](list)
    for row in sorted(range(len(sample_stacks)), key=lambda n: leaves[sample_stacks[n]].address):
        by_inlined[_functions(leaves[sample_stacks[row]])].append(row)
    # Code that has no sample borrows one from the most sampled part of its function.
    by_function = {
        key[-1]: rows for key, rows in sorted(by_inlined.items(), key=lambda e: len(e[1]))
    }

    count_locations, amounts = counts.location.tolist(), counts.amount.tolist()
    groups = defaultdict[tuple[Hashable, ...], list[int]](list)
    for row in sorted(range(len(amounts)), key=lambda n: locations[count_locations[n]].address):
        groups[_functions(locations[count_locations[row]])].append(row)

    # For each new sample: its row of counts, its row of samples or -1, its stack and its weight.
    joined, stacks = [], dict[Stack, int]()
    for functions, rows in groups.items():
        donors = by_inlined.get(functions) or by_function.get(functions[-1], [-1])[:1]
        for row, donor, weight in _shared_out(rows, donors, [amounts[each] for each in rows]):
            leaf = count_locations[row]
            stack = Stack((leaf,), Ending.TRUNCATED, NOT_SAMPLED)
            if donor >= 0:
                sampled = profile.stacks[sample_stacks[donor]]
                stack = sampled._replace(locations=(leaf, *sampled.locations[1:]))
            elif not profile.recording.stacks or locations[leaf].mapping is None:
                stack = Stack((leaf,), Ending.NOT_WALKED)
            joined.append((row, donor, stacks.setdefault(stack, len(stacks)), weight))
    return _joined(profile, counts, np.array(joined, np.int64).reshape(-1, 4).T, list(stacks))


def _joined(profile: Profile, counts: Counts, table: Column, stacks: list[Stack]) -> Profile:
    """Return the profile with new samples, each of which takes its other columns from its donor."""
    (row, donor, stack_numbers, weights), samples = table, profile.samples
    has_donor, zeros = donor >= 0, np.zeros(len(row), np.int64)
    alone = Samples(*[zeros] * len(Samples._fields))._replace(
        time_ns=counts.time_ns[row], cpu=counts.cpu[row], space=zeros - 1
    )
    columns = (np.where(has_donor, a[donor], b) for a, b in zip(samples, alone, strict=True))
    result = Samples(*columns)._replace(
        stack=stack_numbers, weight=weights, privilege=counts.privilege[row], idle=zeros
    )
    order = np.argsort(result.time_ns, kind="stable")
    return replace(
        profile,
        samples=Samples(*(column[order] for column in result)),
        stacks=stacks,
        has_exact_counts=True,
    )


def _functions(location: Location) -> tuple[Hashable, ...]:
    """Return what identifies each of a location's frames, innermost first."""
    if location.frames[-1].function.startswith("["):
        return ((location.mapping, location.address // _UNNAMED_SPAN),)
    return tuple((location.mapping, each.function, each.home) for each in location.frames)


def _shared_out(
    rows: Sequence[int], donors: Sequence[int], amounts: Sequence[int]
) -> Iterator[tuple[int, int, int]]:
    """Yield (row, donor, part), so that each row has its amount and the donors have equal shares.

    Both are in order of address, so a donor gets the instructions that lie near its own.
    """
    total, given, donor = sum(amounts), 0, 0
    for row, amount in zip(rows, amounts, strict=True):
        end = given + amount
        while given < end:
            share_ends = total * (donor + 1) // len(donors)
            if part := min(end, share_ends) - given:
                yield row, donors[donor], part
            given += part
            donor += given == share_ends
