"""Writing profiles and comparisons to files from Python."""

import os
from pathlib import Path

from guestprof.analysis.diff.comparison import Comparison
from guestprof.ops.saving import save
from guestprof.output.diff.forms import comparison_as
from guestprof.output.drawing import Drawing
from guestprof.output.exports import exported
from guestprof.output.graphs import flame_graph, flame_page
from guestprof.output.kinds import EXPORTS, kind_of_comparison, kind_of_profile
from guestprof.profile.model import Profile

_Path = str | os.PathLike[str]


def write(
    subject: Profile | Comparison, path: _Path, *, idle: bool = False, title: str | None = None
) -> None:
    """The name's ending picks the format. The file is replaced whole or not at all.

    A profile: .svg, .html, .pb.gz (pprof), .json (speedscope), or else folded stacks.
    A comparison: .svg, .html, .md, .json, or else the table.
    """
    content: str | bytes
    destination = Path(path)
    if isinstance(subject, Comparison):
        content = comparison_as(kind_of_comparison(destination) or "table", subject, None)
    elif (kind := kind_of_profile(destination)) in EXPORTS:
        content = exported(subject, idle, kind)
    else:
        content = (flame_page if kind == "html" else flame_graph)(subject, idle, Drawing(title))
    save(content, destination)
