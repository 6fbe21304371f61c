"""A small profile with something for each of the viewer's controls."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from guestprof.profile.model import Context, CounterSeries, Frame, Phase, SpanStatistics
from support.simulated import sampled

# The height of a row of the graph, in CSS pixels.
ROW = 18


def two_seconds():
    """vCPU 0 runs `read` and then `write`, and vCPU 1 a shell and then nothing."""
    Path("mem.c").write_text("first\n\t*to++ = *from++;\n")
    copy = Frame("copy", str(Path("mem.c").absolute()), 2, "mem.c")
    paths = [("main", "read", copy), ("main", ("write", copy)), ("shell",), ("main", "halt")]
    stacks = np.concatenate([np.tile([0, 2], 500), np.tile([1, 3], 500)])
    profile = sampled(paths, stacks, vcpus=2, idle=[3], user=[2], started="2200-01-01T00:00Z")
    return replace(
        profile,
        samples=profile.samples._replace(context=np.array([1, 2, 3, 0])[stacks]),
        contexts=[Context(), *(Context(thread=each) for each in ("reader", "writer", "sh"))],
        phases=[Phase("late", 1500 * 10**6, 2 * 10**9)],
        counters=[CounterSeries("faults", False, "", [0, 10**9, 2 * 10**9], [0, 900, 1000])],
        spans=[SpanStatistics("fork", 4, 8000, 2000, 2000, 2000)],
    )
