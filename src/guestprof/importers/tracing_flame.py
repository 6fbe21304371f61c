"""Reading the files of Rust's tracing-flame.

A line has a thread, its open spans and nanoseconds: `ThreadId(1)-main; app::run:src/a.rs:7 18250`.
"""

import re

import numpy as np

from guestprof.importers.builder import Numbering, call_location, untimed_samples
from guestprof.importers.source import Source
from guestprof.importers.weighted_lines import clean_piece, read_weighted_lines, weight_column
from guestprof.profile.model import Context, Ending, Frame, Profile, Stack

OUTSIDE_SPANS = "[outside spans]"

_THREAD = re.compile(rb"(?:\xef\xbb\xbf)?(?:ThreadId\(\d+\)(?:-|;|\s|$)|all-threads(?:;|\s|$))")
_WEIGHTED = re.compile(rb"\s\d+\s*$")
# A span's name may end in `:FILE:LINE`, or either part alone. FILE may start with a drive letter.
_PLACE = re.compile(
    r"(?<!:):(?!:)"
    r"(?:(?P<file>(?:[A-Za-z]:[\\/])?[^:]*\.\w+)(?::(?P<line>\d{1,9}))?|(?P<only_line>\d{1,9}))$"
)
_LINES_JUDGED = 2000


def is_tracing_flame(head: bytes) -> bool:
    """Whether most of a file's first stacks start with a thread. Other lines may be a log's."""
    with_thread = without_thread = 0
    for line in head.splitlines():
        if _THREAD.match(line.lstrip()):
            with_thread += 1
        elif b";" in line and _WEIGHTED.search(line[-40:]):
            without_thread += 1
        if with_thread + without_thread > _LINES_JUDGED:
            break
    return with_thread > without_thread


def read_tracing_flame(source: Source) -> Profile | None:
    """Return the profile, or None if no line can be read. Time outside any span counts as idle."""
    lines = read_weighted_lines(source, lambda stack: not _THREAD.match(stack), trusts_flat=False)
    if not lines.weights:
        return None
    frames, contexts = Numbering[Frame](), Numbering[Context]({Context(): 0})
    spans: dict[int, int] = {}
    stacks = Numbering[tuple[int, ...]]()
    rows = []
    for *pieces, thread in lines.stacks.rows():
        for piece in pieces:
            if piece not in spans:
                spans[piece] = frames[_parse_span(clean_piece(lines.pieces[piece]))]
        stack = tuple(spans[piece] for piece in pieces) or (frames[Frame(OUTSIDE_SPANS)],)
        context = contexts[Context(thread=clean_piece(lines.pieces[thread]))]
        rows.append((not pieces, stacks[stack], context))
    idle, stack_numbers, context_numbers = np.array(rows, np.int64).T
    samples = untimed_samples(
        stack=stack_numbers,
        weight=weight_column(lines.weights),
        privilege=np.ones_like(idle),
        idle=idle,
        context=context_numbers,
    )
    return Profile(
        samples,
        [Stack(stack, Ending.WHOLE) for stack in stacks],
        list(map(call_location, frames)),
        unit="nanoseconds",
        contexts=list(contexts),
        origin="tracing-flame",
        lacks=frozenset(("time_ns", "cpu", "privilege")),
    )


def _parse_span(text: str) -> Frame:
    """Split a span's name from the file and line that may follow it."""
    place = _PLACE.search(text)
    if not place or not place.start():
        return Frame(text or "[unnamed]")
    line = int(place["line"] or place["only_line"] or 0)
    return Frame(text[: place.start()], file=place["file"], line=line, home=place["file"])
