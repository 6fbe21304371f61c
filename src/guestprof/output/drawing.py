"""How a flame graph is to look."""

from pathlib import Path
from typing import NamedTuple


class Drawing(NamedTuple):
    """Most of these are flags that flamegraph.pl and inferno have too."""

    title: str | None = None
    subtitle: str | None = None
    width: int = 1200
    height: int = 18
    reverse: bool = False
    inverted: bool = False
    countname: str | None = None
    # A number, and whether it is a percentage and not pixels.
    minwidth: tuple[float, bool] | None = None
    no_source: bool = False
    source_folders: tuple[Path, ...] = ()
