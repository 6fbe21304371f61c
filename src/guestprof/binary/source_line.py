"""What the readers of DWARF give for one frame."""

from typing import NamedTuple


class SourceLine(NamedTuple):
    """A function, which may still be mangled, and a line in it."""

    function: str
    file: str
    line: int
