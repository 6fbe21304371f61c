"""Profiles drawn at random from a known truth, for tests and benchmarks of statistics and speed."""

import numpy as np

from guestprof.profile.model import (
    Circumstances,
    Ending,
    Frame,
    Location,
    Profile,
    Samples,
    Stack,
)
from guestprof.profile.writer import RecordingWriter


def sampled(paths, stacks, rate=500, ended_by="marker", vcpus=1, idle=(), user=(), **about):
    """`stacks` says which of the `paths` each sample found. A path's parts are names or Frames.

    A tuple in a path is one location with inlined frames. `idle` and `user` are indexes of paths.
    """
    numbers = {}
    rows = [[numbers.setdefault(part, len(numbers)) for part in reversed(path)] for path in paths]
    locations = [
        Location(0x1000 + number, True, None, None, _frames(part))
        for part, number in numbers.items()
    ]
    stacks = np.asarray(stacks, np.int64)
    order, zeros = np.arange(len(stacks)), np.zeros(len(stacks), np.int64)
    ticks = len(stacks) // vcpus
    samples = Samples(
        time_ns=(order // vcpus * 1e9 / rate).astype(np.int64),
        cpu=order % vcpus,
        privilege=np.isin(stacks, user).astype(np.int64),
        idle=np.isin(stacks, idle).astype(np.int64),
        space=zeros - 1,
        stack=stacks,
        context=zeros,
        weight=zeros + 1,
        host=zeros,
        stack_base=zeros,
        lock=zeros,
    )
    about = {"engine": "direct", "accelerator": "tcg", **about}
    circumstances = Circumstances(
        rate=rate, vcpus=vcpus, ticks=ticks, duration=ticks / rate, ended_by=ended_by, **about
    )
    all_stacks = [Stack(tuple(row), Ending.WHOLE) for row in rows]
    in_kernel = frozenset(range(len(locations))).difference(*(rows[each] for each in user))
    return Profile(
        samples, all_stacks, locations, recording=circumstances, kernel_locations=in_kernel
    )


def _frames(part):
    if isinstance(part, str | Frame):
        return (Frame(part) if isinstance(part, str) else part,)
    return tuple(frame for each in reversed(part) for frame in _frames(each))


def shuffled(counts, seed=0, **options):
    """Exactly so many samples of each path, which is written as `main;work`, in a random order."""
    paths = [path.split(";") if isinstance(path, str) else path for path in counts]
    stacks = np.repeat(np.arange(len(counts)), list(counts.values()))
    return sampled(paths, np.random.default_rng(seed).permutation(stacks), **options)


def save(profile, path):
    writer = RecordingWriter(path, profile.unit)
    for number, location in enumerate(profile.locations):
        writer.add_location(location, number not in profile.kernel_locations)
    stacks = [writer.add_stack(*stack) for stack in profile.stacks]
    contexts = [0, *(writer.add_context(each) for each in profile.contexts[1:])]
    rows = np.array(profile.samples).T.tolist()
    for time, cpu, privilege, idle, space, stack, context, weight, host, *_ in rows:
        if profile.host_activities:
            writer.note_host(profile.host_activities[host])
        writer.add_sample(
            time, cpu, privilege, idle, space, stacks[stack], contexts[context], weight
        )
    writer.add_phases(profile.phases)
    writer.add_counters(profile.counters)
    writer.set_spans(profile.spans)
    writer.flush(profile.recording)
    writer.close()
    return path
