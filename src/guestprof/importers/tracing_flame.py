"""The files of Rust's tracing-flame: `ThreadId(1)-main; app::serve:src/main.rs:7 18250`."""

import re

import numpy as np

from guestprof.importers.builder import Numbering
from guestprof.importers.source import Source
from guestprof.importers.weighted_lines import clean, read_weighted_lines, weight_column
from guestprof.profile.model import Context, Ending, Frame, Location, Profile, Samples, Stack

OUTSIDE_SPANS = "[outside spans]"

_THREAD = re.compile(rb"(?:\xef\xbb\xbf)?(?:ThreadId\(\d+\)(?:-|;|\s|$)|all-threads(?:;|\s|$))")
_WEIGHTED = re.compile(rb"\s\d+\s*$")
# `:FILE:LINE`, or either part alone. A file may start with a drive letter.
_PLACE = re.compile(r"(?<!:):(?!:)(?:((?:[A-Za-z]:[\\/])?[^:]*\.\w+)(?::(\d{1,9}))?|(\d{1,9}))$")
_LINES_JUDGED = 2000


def is_tracing_flame(head: bytes) -> bool:
    """Whether threads start more lines than there are other stacks. The rest may be a log."""
    ours = others = 0
    for line in head.splitlines():
        if _THREAD.match(line.lstrip()):
            ours += 1
        elif b";" in line and _WEIGHTED.search(line[-40:]):
            others += 1
        if ours + others > _LINES_JUDGED:
            break
    return ours > others


def read_tracing_flame(source: Source) -> Profile | None:
    lines = read_weighted_lines(source, lambda stack: not _THREAD.match(stack), trusts_flat=False)
    if not lines.weights:
        return None
    frames, contexts = Numbering[Frame](), Numbering[Context]({Context(): 0})
    spans: dict[int, int] = {}
    stacks = Numbering[tuple[int, ...]]()
    rows = []
    for *pieces, thread in lines.weights:
        for piece in pieces:
            if piece not in spans:
                spans[piece] = frames[_frame(clean(lines.pieces[piece]))]
        stack = tuple(spans[piece] for piece in pieces) or (frames[Frame(OUTSIDE_SPANS)],)
        context = contexts[Context(thread=clean(lines.pieces[thread]))]
        rows.append((not pieces, stacks[stack], context))
    idle, stack_numbers, context_numbers = np.array(rows, np.int64).T
    zeros, weights = np.zeros_like(idle), weight_column(list(lines.weights.values()))
    return Profile(
        Samples(zeros, zeros, zeros + 1, idle, zeros - 1, stack_numbers, context_numbers, weights),
        [Stack(stack, Ending.WHOLE) for stack in stacks],
        [Location(0, True, None, None, (frame,)) for frame in frames],
        unit="nanoseconds",
        contexts=list(contexts),
        origin="tracing-flame",
        lacks=frozenset(("time_ns", "cpu", "privilege")),
    )


def _frame(text: str) -> Frame:
    place = _PLACE.search(text)
    if not place or not place.start():
        return Frame(text or "[unnamed]")
    return Frame(text[: place.start()], place[1], int(place[2] or place[3] or 0), place[1])
