"""Recordings written by hand, for the tests of what reads them."""

from pathlib import Path

from guestprof.profile.model import Circumstances, Ending, Frame, Location
from guestprof.profile.writer import RecordingWriter


def write_recording(stacks, path="guestprof.data", idle=(), flush_every=None):
    """`stacks` maps functions, root first, to a count. Those in `idle` are halted."""
    writer, locations = RecordingWriter(Path(path)), {}
    about = Circumstances(engine="direct", rate=500, vcpus=1, accelerator="tcg", duration=1.0)
    for names, count in stacks.items():
        for name in names:
            if name not in locations:
                location = Location(
                    0xFFFF_FFFF_8000_0000 + len(locations), False, None, None, (Frame(name),)
                )
                locations[name] = writer.add_location(location)
        stack = writer.add_stack([locations[name] for name in reversed(names)], Ending.WHOLE)
        for _ in range(count):
            writer.add_sample(writer.samples * 2_000_000, 0, 0, names in idle, -1, stack)
            about.ticks += 1
            if flush_every and writer.samples % flush_every == 0:
                writer.flush(about)
    about.ended_by = "duration"
    writer.flush(about)
    writer.close()
    return Path(path)
