"""Flame graphs, as SVG and as a page."""

from guestprof.analysis.places import hottest_lines
from guestprof.analysis.quality import profile_notices
from guestprof.analysis.reshaping import least_weight
from guestprof.analysis.tree import call_tree, inverted
from guestprof.analysis.viewer_data import viewer_data
from guestprof.output.drawing import Drawing
from guestprof.output.emptiness import busy_stacks, require_samples
from guestprof.output.flame import Style, flame_svg
from guestprof.output.page.viewer import Wording, viewer_html
from guestprof.output.summary import default_title, headline
from guestprof.profile.model import Profile
from guestprof.symbolize.sources import line_texts

_LINES_WITH_TEXT = 300


def flame_page(profile: Profile, idle: bool, drawing: Drawing) -> str:
    require_samples(profile, idle)
    began, sources = profile.recording.start_time, {}
    if began and not drawing.no_source:
        hottest = hottest_lines(profile, idle)[:_LINES_WITH_TEXT]
        places = [(frame.file, frame.line) for frame, _ in hottest if frame.file]
        sources = line_texts(places, drawing.source_folders, began + 1)
    title = drawing.title or default_title(profile) or "Flame graph"
    wording = Wording(title, drawing.subtitle, drawing.countname)
    return viewer_html(profile, viewer_data(profile, idle), idle, wording, sources, drawing.reverse)


def flame_graph(profile: Profile, idle: bool, drawing: Drawing) -> str:
    style = Style(
        drawing.width,
        drawing.height,
        hangs=drawing.inverted,
        unit=profile.unit,
        noun=drawing.countname,
    )
    if drawing.minwidth:
        size, is_percent = drawing.minwidth
        style = style._replace(
            smallest=least_weight(size / (100 if is_percent else style.graph_width), 1)
        )
    stacks = busy_stacks(profile, idle)
    stacks = inverted(stacks) if drawing.reverse else stacks
    summary = headline(profile, idle, drawing.countname) + ", stacks reversed" * drawing.reverse
    return flame_svg(
        call_tree(stacks, style.smallest * sum(stacks.weights.values())),
        drawing.title or default_title(profile) or "Flame graph",
        " · ".join(filter(None, (drawing.subtitle, summary))),
        [str(notice) for notice in profile_notices(profile)],
        style,
    )
