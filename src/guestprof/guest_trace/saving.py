"""Writing a trace as an ordinary recording.

A late exit can put a span round time that has long passed, so the file is not appended to. It is
replaced whole every so often, and a trace that is killed still leaves one that opens.
"""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from guestprof.analysis.named import distinct_names
from guestprof.files import cannot_write
from guestprof.guest_trace.durations import Durations
from guestprof.guest_trace.events import cpu_of
from guestprof.guest_trace.stacks import Stacks
from guestprof.profile.destination import Claim, check_destination, is_device, take_name
from guestprof.profile.model import Circumstances, Context, Ending, Frame, Location
from guestprof.profile.writer import RecordingWriter

# How much is done before the rings get another turn.
_STEP = 1024
# Anything larger is taken for a pointer.
_LARGEST_THREAD_NUMBER = 1 << 20


class TraceFile:
    """The file of one trace. The recording that was there is kept, as `record` keeps it."""

    def __init__(self, path: Path) -> None:
        check_destination(path)
        self._path, self._is_ours = path, False
        self.is_device = is_device(path)
        self._claim = None if self.is_device else Claim(path)

    def close(self) -> None:
        if self._claim:
            self._claim.close()

    def save(
        self,
        stacks: Stacks,
        durations: Durations,
        frame_of: Callable[[int], Frame],
        hz: float,
        about: Circumstances,
    ) -> Generator[None, None, None]:
        """Replace the file with the trace so far, yielding after each short step.

        `stacks` must not change between the steps.
        """
        path = self._path
        partial = path if self.is_device else path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            with closing(RecordingWriter(partial, "nanoseconds")) as writer:
                yield from _write(writer, stacks, durations, cache(frame_of), 1e9 / hz, about)
            if self._is_ours:
                partial.replace(path)
            elif not self.is_device:
                take_name(partial, path)
                self._is_ours = True
        except OSError as error:
            raise cannot_write(path, error) from error
        finally:
            if not self.is_device:
                partial.unlink(missing_ok=True)


def _write(
    writer: RecordingWriter,
    stacks: Stacks,
    durations: Durations,
    frame_of: Callable[[int], Frame],
    tick_ns: float,
    about: Circumstances,
) -> Iterator[None]:
    """Write each stack's time in each slot as a sample, and then the spans' figures."""
    location = cache(lambda frame: writer.add_location(Location(0, True, None, None, (frame,))))
    context = cache(lambda thread: writer.add_context(Context(thread=_thread_name(thread))))
    sites, rows, pause_at = durations.sites, [], _STEP
    for each in stacks:
        sites.add(each.sites[0])
        ending = Ending.TRUNCATED if each.is_cut else Ending.WHOLE
        stack = writer.add_stack([location(frame_of(site)) for site in each.sites], ending)
        rows += [(at, cpu, stack, context(each.thread), ticks) for at, cpu, ticks in each.times]
        if len(rows) >= pause_at:
            pause_at = len(rows) + _STEP
            yield
    if not rows:  # A recording needs a sample, and there may be calls to tell of.
        stack = writer.add_stack([location(frame_of(min(sites, default=0)))], Ending.TRUNCATED)
        rows.append((0, 0, stack, 0, 0))
    rows.sort()
    for at, cpu, stack, thread, ticks in rows:
        weight = round(ticks * tick_ns)
        writer.add_sample(round(at * tick_ns), cpu, 0, False, -1, stack, thread, weight)
        if not writer.samples % _STEP:
            writer.flush(about)
            yield
    names = distinct_names(map(frame_of, sites))

    def name_of(site: int) -> str:
        return names[frame_of(site).function, frame_of(site).home]

    writer.set_spans(durations.statistics(name_of, tick_ns))
    writer.flush(about)


def _thread_name(thread: int) -> str:
    if (cpu := cpu_of(thread)) is not None:
        return f"cpu{cpu}"
    return f"thread-{thread}" if thread <= _LARGEST_THREAD_NUMBER else f"thread-{thread:#x}"
