"""Writing a profile in Chrome's trace event format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from guestprof.analysis.named import function_names, stack_paths
from guestprof.errors import GuestprofError
from guestprof.profile.model import Profile, Samples

_PROCESS = 1
# A sample lasts until its track's next, unless that is this many times further off than is usual.
_LONGEST_GAP = 1.6

Event = dict[str, Any]


def trace_event(profile: Profile, with_idle: bool, title: str) -> str:
    """Return the JSON text, with a track for each thread, or else for each vCPU.

    Successive samples that share a frame make one slice of it.
    """
    if "time_ns" in profile.lacks:
        raise GuestprofError(
            f"This {profile.origin} file has no times, which a trace needs.",
            "Choose another format.",
        )
    samples = profile.samples.where(with_idle | (profile.samples.idle == 0))
    cpus = np.zeros_like(samples.cpu) if "cpu" in profile.lacks else samples.cpu
    pairs, numbers = np.unique(np.stack((samples.context, cpus)), axis=1, return_inverse=True)
    titles = [profile.contexts[each].thread or f"vCPU {cpu}" for each, cpu in pairs.T.tolist()]
    tracks, track_of_pair = np.unique(titles, return_inverse=True)
    track = track_of_pair[numbers.ravel()]
    paths = stack_paths(profile, function_names(profile)).as_names()
    events = [_name("process_name", 0, title), _name("thread_name", 0, "Phases")]
    events += (_slice(0, name, start, end) for name, start, end in profile.phases)
    for number, name in enumerate(tracks.tolist(), 1):
        events.append(_name("thread_name", number, name))
        events += _slices(number, profile, samples.where(track == number - 1), paths)
    for series in profile.counters:
        events += (
            {
                "ph": "C",
                "pid": _PROCESS,
                "name": series.name,
                "ts": at / 1e3,
                "args": {"value": value},
            }
            for at, value in zip(series.times_ns, series.values, strict=True)
        )
    return json.dumps({"traceEvents": events}, separators=(",", ":")) + "\n"


def _name(kind: str, track: int, name: str) -> Event:
    return {"ph": "M", "name": kind, "pid": _PROCESS, "tid": track, "args": {"name": name}}


def _slice(track: int, name: str, start_ns: int, end_ns: int) -> Event:
    times = {"ts": start_ns / 1e3, "dur": (end_ns - start_ns) / 1e3}
    return {"ph": "X", "name": name, "pid": _PROCESS, "tid": track, **times}


def _slices(
    track: int, profile: Profile, samples: Samples, paths: list[tuple[str, ...]]
) -> Iterator[Event]:
    """Yield one track's slices, each before those that lie within it."""
    order = np.argsort(samples.time_ns, kind="stable")
    starts = samples.time_ns[order]
    lengths = samples.weight[order] * 1e9 * (profile.seconds_per_weight or 1e-3)
    if profile.unit in ("instructions", "events"):
        lengths = samples.weight[order].astype(np.float64)
        starts = np.cumsum(samples.weight[order]) - samples.weight[order]
    gaps = np.diff(starts, append=np.iinfo(np.int64).max)
    is_sampled = profile.unit == "samples" or profile.time_kind != "cpu"
    reach = lengths * (_LONGEST_GAP if is_sampled else 1)
    ends = starts + np.where(gaps <= reach, gaps, lengths).astype(np.int64)
    # Each is a name, a start and an end. Those that are open come last in `opened`.
    slices: list[list[Any]] = []
    opened: list[list[Any]] = []
    columns = starts.tolist(), ends.tolist(), samples.stack[order].tolist()
    for start, end, stack in zip(*columns, strict=True):
        path, shared = paths[stack], 0
        # Times are stored to the microsecond.
        while shared < min(len(path), len(opened)) and opened[shared][0] == path[shared]:
            if start - opened[shared][2] > 1000:
                break
            shared += 1
        fresh = [[name, start, end] for name in path[shared:]]
        slices += fresh
        opened[shared:] = fresh
        for each in opened:
            each[2] = end
    for name, start, end in slices:
        yield _slice(track, name, start, end)
