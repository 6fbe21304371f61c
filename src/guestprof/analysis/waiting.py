"""Turning the waits of a recording into samples, by themselves or beside its CPU time."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from guestprof.analysis.reshaping import label_location
from guestprof.errors import GuestprofError
from guestprof.notices import Notify, note
from guestprof.profile.model import BLOCKED, READY, Column, Profile, Samples, Waits

_MOST_NAMED = 3
# Stacks with so many innermost frames in common are one place, since the recorder may have learnt
# only later how to get the rest.
_SAME_PLACE = 6


def with_waiting(profile: Profile, notify: Notify, *, is_wall: bool, keeps_all: bool) -> Profile:
    """Return a profile in nanoseconds, with the waits as samples. `is_wall` keeps CPU time too.

    Each wait gets a last frame that says whether its thread was blocked or ready. Unless
    `keeps_all` is set, threads that slept throughout are left out and counted.
    """
    flag = "--wall" if is_wall else "--waiting"
    if not (waits := profile.waits):
        remedy = "Record with `guestprof record --waiting`, or leave the flag out."
        raise GuestprofError(f"{flag} cannot be used: the profile has no waiting.", remedy)
    if profile.filtered_out or profile.root_labels or profile.shows_host:
        raise GuestprofError(f"{flag} has to come with the other filters, and not after them.")
    keep = np.ones(len(waits.stack), bool)
    if not keeps_all and (asleep := _asleep_throughout(profile, waits)):
        keep = ~np.isin(waits.context, list(asleep))
        _tell_of(asleep.values(), notify)
    used, numbers = np.unique(2 * waits.stack[keep] + waits.is_ready[keep], return_inverse=True)
    first_label, earlier = len(profile.locations), profile.stacks if is_wall else []
    stacks = [
        (stack := waits.stacks[key // 2])._replace(
            locations=(first_label + key % 2, *stack.locations)
        )
        for key in used.tolist()
    ]
    zeros = np.zeros(len(numbers), np.int64)
    samples = Samples(*[zeros] * len(Samples._fields))._replace(
        time_ns=waits.time_ns[keep],
        space=zeros - 1,
        stack=numbers + len(earlier),
        context=waits.context[keep],
        weight=waits.weight_ns[keep],
    )
    if is_wall:
        period_ns = round(1e9 * (profile.seconds_per_weight or 0))
        running = profile.samples._replace(weight=profile.samples.weight * period_ns)
        samples = Samples(*map(np.concatenate, zip(running, samples, strict=True)))
        order = np.argsort(samples.time_ns, kind="stable")
        samples = Samples(*(column[order] for column in samples))
    kernel = profile.kernel_locations
    return replace(
        profile,
        samples=samples,
        stacks=[*earlier, *stacks],
        locations=[*profile.locations, label_location(BLOCKED), label_location(READY)],
        kernel_locations=None if kernel is None else kernel | {first_label, first_label + 1},
        unit="nanoseconds",
        time_kind="wall" if is_wall else "waiting",
        waits=None,
        lacks=profile.lacks | {"cpu"},
    )


def _asleep_throughout(profile: Profile, waits: Waits) -> dict[int, str]:
    """Return the threads that were blocked in one place from start to end, by their contexts."""
    threads = [each.thread or "" for each in profile.contexts]
    _, thread_of = np.unique(threads, return_inverse=True)
    thread: Column = thread_of[waits.context]
    places: dict[tuple[int, ...], int] = {}
    place_of = [
        places.setdefault(each.locations[:_SAME_PLACE], len(places)) for each in waits.stacks
    ]
    pairs = np.unique(np.stack((thread, np.array(place_of)[waits.stack])), axis=1)
    is_asleep = np.bincount(pairs[0], minlength=len(threads)) == 1
    is_asleep[thread[waits.is_ready != 0]] = False
    is_asleep[thread_of[profile.samples.context]] = False
    rounds = np.unique(waits.time_ns)
    # The end of the recording may have cut the last round short.
    for edge in rounds[:1], rounds[-2:]:
        is_asleep &= np.isin(np.arange(len(threads)), thread[np.isin(waits.time_ns, edge)])
    return {n: threads[n] for n in np.flatnonzero(is_asleep[thread_of]).tolist()}


def _tell_of(threads: Collection[str], notify: Notify) -> None:
    names = list(dict.fromkeys(threads))
    listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")
    count = "1 thread" if len(names) == 1 else f"{len(names):,} threads"
    text = f"Left out: {count} that slept throughout ({listed})."
    notify(note("sleepers-left-out", text, "--sleepers brings all back, and --thread one."))
