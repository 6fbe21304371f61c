"""A profile's flame graph, as an SVG picture or as the viewer's page.

The profile must have samples to show.
"""

from collections.abc import Sequence

import numpy as np

from guestprof.analysis.annotation import hottest_annotations
from guestprof.analysis.named import function_names, stack_paths
from guestprof.analysis.places import hottest_lines
from guestprof.analysis.quality import profile_notices
from guestprof.analysis.reshaping import least_weight
from guestprof.analysis.tree import tree_of_paths
from guestprof.analysis.viewer_data import viewer_data
from guestprof.notices import Notice
from guestprof.output.drawing import Drawing
from guestprof.output.flame import Style, flame_svg
from guestprof.output.page.viewer import Code, Wording, viewer_html
from guestprof.output.summary import default_title, headline
from guestprof.profile.model import Profile
from guestprof.symbolize.sources import line_texts

# A page holds the text of this many of the hottest source lines.
_LINES_WITH_TEXT = 300
# It has the code of this many of the hottest functions by self, and of as many by total.
_FUNCTIONS_WITH_CODE = 100


def flame_page(
    profile: Profile, with_idle: bool, drawing: Drawing, notices: Sequence[Notice] = ()
) -> str:
    """Return the viewer's HTML page. `notices` are those that arose as the profile was opened."""
    began, sources = profile.recording.start_time, {}
    if began and not drawing.no_source:
        hottest = hottest_lines(profile, with_idle)[:_LINES_WITH_TEXT]
        places = [(frame.file, frame.line) for frame, _ in hottest if frame.file]
        # The start is rounded down to a second.
        sources = line_texts(places, drawing.source_folders, began + 1)
    annotations = []
    if not drawing.no_source:
        folders = drawing.source_folders
        annotations = hottest_annotations(profile, with_idle, folders, _FUNCTIONS_WITH_CODE)
    wording = Wording(_title(profile, drawing), drawing.subtitle, drawing.countname)
    data = viewer_data(profile, with_idle)
    return viewer_html(
        profile,
        data,
        with_idle,
        wording,
        Code(sources, annotations, is_withheld=drawing.no_source),
        notices=notices,
        starts_inverted=drawing.reverse,
        starts_at_cpu_time=drawing.starts_at_cpu_time,
    )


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
        title=_title(profile, drawing),
        subtitle=f"{drawing.subtitle} · {summary}" if drawing.subtitle else summary,
        notes=[str(notice) for notice in profile_notices(profile)],
        style=style,
    )


def _title(profile: Profile, drawing: Drawing) -> str:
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
