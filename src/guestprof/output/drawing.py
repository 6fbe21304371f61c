"""The options for drawing a flame graph. This module is light, since `flame --help` loads it."""

from pathlib import Path
from typing import NamedTuple


class MinimumWidth(NamedTuple):
    """The width below which a frame is left out: in pixels, or as a percentage of the graph."""

    size: float
    is_percent: bool


class Drawing(NamedTuple):
    """How a flame graph is to look. Most fields are flags of flamegraph.pl and inferno too."""

    title: str | None = None
    subtitle: str | None = None
    # The width of the picture and the height of each frame, in pixels.
    width: int = 1200
    height: int = 18
    # Whether stacks are merged from the running function outwards.
    reverse: bool = False
    # Whether the graph is drawn downwards, with the root at the top.
    inverted: bool = False
    # What the weights count, in place of the profile's unit.
    countname: str | None = None
    minwidth: MinimumWidth | None = None
    # For a page: whether to leave the text of source lines out, and where to look for it first.
    no_source: bool = False
    source_folders: tuple[Path, ...] = ()
    # Whether a page that has wall time shows only the CPU's part of it at first.
    starts_at_cpu_time: bool = False
