"""A profile's flame graph, as an SVG picture.

The profile must have samples to show.
"""

import numpy as np

from guestprof.analysis.named import function_names, stack_paths
from guestprof.analysis.quality import profile_notices
from guestprof.analysis.reshaping import least_weight
from guestprof.analysis.tree import tree_of_paths
from guestprof.output.drawing import Drawing
from guestprof.output.flame import Style, flame_svg
from guestprof.output.summary import default_title, headline
from guestprof.profile.model import Profile


def flame_graph(profile: Profile, with_idle: bool, drawing: Drawing) -> str:
    """Return the SVG flame graph of a profile, with its headline and its notices."""
    style = _style(profile, drawing)
    paths, weights = (
        stack_paths(profile, function_names(profile)),
        np.array(profile.weights(with_idle)),
    )
    summary = headline(profile, with_idle, drawing.countname)
    if drawing.reverse:
        paths = paths.inverted()
        summary += ", stacks reversed"
    return flame_svg(
        tree_of_paths(paths, weights, style.smallest_share * weights.sum()),
        title=graph_title(profile, drawing),
        subtitle=f"{drawing.subtitle} · {summary}" if drawing.subtitle else summary,
        notes=[str(notice) for notice in profile_notices(profile)],
        style=style,
    )


def graph_title(profile: Profile, drawing: Drawing) -> str:
    """Return the title that was asked for, or else the name of the profile's kernel."""
    return drawing.title or default_title(profile) or "Flame graph"


def _style(profile: Profile, drawing: Drawing) -> Style:
    style = Style(
        width=drawing.width,
        row_height=drawing.height,
        root_at_top=drawing.inverted,
        unit=profile.unit,
        noun=drawing.countname,
    )
    if drawing.minwidth is None:
        return style
    full_width = 100 if drawing.minwidth.is_percent else style.graph_width
    return style._replace(smallest_share=least_weight(drawing.minwidth.size / full_width, 1))
