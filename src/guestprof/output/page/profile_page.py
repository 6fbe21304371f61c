"""Gathering what the viewer shows of a profile, which must have samples."""

from collections.abc import Sequence

from guestprof.analysis.annotation import hottest_annotations
from guestprof.analysis.places import hottest_lines
from guestprof.analysis.viewer_data import viewer_data
from guestprof.notices import Notice
from guestprof.output.drawing import Drawing
from guestprof.output.graphs import graph_title
from guestprof.output.page.viewer import Code, Wording, viewer_html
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
    wording = Wording(graph_title(profile, drawing), drawing.subtitle, drawing.countname)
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
