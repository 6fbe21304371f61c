"""Telling a recording's threads apart by their stacks, where nothing has named them.

Each thread has a stack of its own, so the samples whose outermost frames lie at one address are
one thread's. A walk goes on through an interrupt into the code that was interrupted, so a stack
that serves only interrupts never holds an outermost frame.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from guestprof.notices import Notice, Notify, note
from guestprof.profile.model import MOST_LAUNCHERS, Column, Context, Ending, Profile, Stack
from guestprof.unwind.reasons import WalkEnd

# The stack pointer of a thread's outermost frame moves by less than this from one sampled place to
# the next, and no thread's stack is as small.
_SAME_STACK = 128
# The outermost frame of such a stack only sets things up for the function that it calls.
_START_UP = (WalkEnd.ENTRY_POINT.code, WalkEnd.START_UP_CODE.code)
# Such a stack may be a thread's, a CPU's or an interrupt's, and nothing tells which.
_FROM_A_TRAP = (WalkEnd.FROM_USER_MODE.code, WalkEnd.ENTERED_BY_TRAP.code)


class _Group(NamedTuple):
    """The samples that have one stack, at one address, in one program."""

    number: int
    program: str | None
    base: int
    stack: Stack


def with_inferred_threads(profile: Profile, notify: Notify) -> Profile:
    """Return a recording with a thread for each sample that shows one, and say so.

    A profile that has threads already, or has no stacks to go by, is returned as it is.
    """
    is_walked = profile.origin == "recording" and profile.recording.stacks
    if not is_walked or any(each.thread for each in profile.contexts) or profile.root_labels:
        return profile
    samples = profile.samples
    columns = np.stack((samples.context, samples.stack_base, samples.stack))
    keys, numbers = np.unique(columns, axis=1, return_inverse=True)
    groups = [
        _Group(number, profile.contexts[context].program, base, profile.stacks[stack])
        for number, (context, base, stack) in enumerate(keys.T.tolist())
    ]
    has_bases = bool(samples.stack_base.any())
    threads = list(_threads(profile, groups, has_bases=has_bases))
    if not threads:
        return profile
    contexts, context_of_group = list(profile.contexts), keys[0].copy()
    for thread, name in zip(threads, _names(profile, threads), strict=True):
        context_of_group[[each.number for each in thread]] = len(contexts)
        contexts.append(Context(thread[0].program, name))
    notify(_notice(has_bases=has_bases))
    context: Column = context_of_group[numbers.ravel()]
    return replace(profile, samples=samples._replace(context=context), contexts=contexts)


def _notice(*, has_bases: bool) -> Notice:
    if has_bases:
        text = (
            "These threads are inferred from their stacks, and named after their entry functions."
        )
        return note("threads-inferred", text)
    return note(
        "threads-by-entry",
        "These threads are inferred from their entry functions. The recording does not say where "
        "each stack lay, so threads that share an entry function count as one.",
        "Record again to tell them apart.",
    )


def _threads(
    profile: Profile, groups: Sequence[_Group], *, has_bases: bool
) -> Iterator[list[_Group]]:
    """Yield the groups of each thread. Those of one root function come in order of address."""
    by_root: dict[tuple[str, str], list[_Group]] = defaultdict(list)
    for group in groups:
        locations, ending, reason = group.stack
        is_threads = bool(group.base) if has_bases else reason not in _FROM_A_TRAP
        if ending is Ending.WHOLE and is_threads:
            by_root[group.program or "", _function(profile, locations[-1])].append(group)
    for _, same_root in sorted(by_root.items()):
        thread: list[_Group] = []
        for group in sorted(same_root, key=lambda each: each.base):
            if thread and group.base - thread[-1].base > _SAME_STACK:
                yield thread
                thread = []
            thread.append(group)
        yield thread


def _function(profile: Profile, location: int) -> str:
    return profile.locations[location].frames[-1].function


def _entry_function(profile: Profile, thread: Sequence[_Group]) -> str:
    """Return the function that a thread was started to run.

    Most kernels start every thread in one launcher, which calls that function through a pointer.
    A loop that calls handlers through a pointer is no launcher: it has more than one callee.
    """
    stacks = [each.stack for each in thread]
    entry = _function(profile, stacks[0].locations[-1])
    for depth in range(1, MOST_LAUNCHERS + 1):
        stacks = [each for each in stacks if len(each.locations) > depth]
        calls = {each.locations[-depth] for each in stacks}
        callees = {_function(profile, each.locations[-depth - 1]) for each in stacks}
        if len(callees) != 1:
            break
        is_start_up = depth == 1 and stacks[0].reason in _START_UP
        if is_start_up or calls <= profile.indirect_calls:
            entry = callees.pop()
    return entry


def _names(profile: Profile, threads: Sequence[Sequence[_Group]]) -> list[str]:
    """Return a name for each thread, with a number where several would have the same."""
    names = []
    for thread in threads:
        entry, program = _entry_function(profile, thread), thread[0].program
        names.append(f"{PurePosixPath(program).name}: {entry}" if program else entry)
    counts, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} #{seen[name]}" if counts[name] > 1 else name)
    return numbered
