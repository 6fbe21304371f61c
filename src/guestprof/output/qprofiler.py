"""Rows in the form that scripts written for qprofiler read."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from guestprof.output.text import printable
from guestprof.profile.model import Frame


def qprofiler_rows(lines: Sequence[tuple[Frame, int]]) -> str:
    return "".join(f"{count:8} {printable(_place(frame))}\n" for frame, count in lines)


def _place(frame: Frame) -> str:
    return f"{frame.function} at {PurePosixPath(frame.file or '??').name}:{frame.line}"
