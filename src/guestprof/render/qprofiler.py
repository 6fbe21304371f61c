"""Rows in the form that scripts written for qprofiler read."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from guestprof.profile.model import Frame
from guestprof.render.text import printable


def qprofiler_rows(lines: Sequence[tuple[Frame, int]]) -> str:
    return "".join(f"{count:8} {printable(_place(frame))}\n" for frame, count in lines)


def _place(frame: Frame) -> str:
    return f"{frame.function} at {PurePosixPath(frame.file or '??').name}:{frame.line}"
