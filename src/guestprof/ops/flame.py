"""The operation `flame`: a flame graph of a profile, as an SVG picture or an HTML page."""

import logging
from dataclasses import dataclass, field, replace

from guestprof.notices import Notify
from guestprof.ops.profiles import ProfileOptions, ProfileSource, open_profile, require_samples
from guestprof.output.drawing import Drawing
from guestprof.output.graphs import flame_graph, flame_page
from guestprof.profile.model import Profile

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class FlameOptions:
    """Which profile to open, how to read it, and how to draw it."""

    source: ProfileSource
    reading: ProfileOptions = field(default_factory=ProfileOptions)
    drawing: Drawing = field(default_factory=Drawing)
    # Whether to make the viewer's HTML page in place of an SVG picture.
    as_page: bool = False


def flame(options: FlameOptions, notify: Notify) -> str:
    """Open a profile and return the text of its flame graph's file."""
    # The page can switch between CPU time and waiting, so it gets both.
    profile = open_profile(
        options.source, replace(options.reading, prefers_wall=options.as_page), notify
    )
    filters = options.reading.filters
    drawing = options.drawing._replace(starts_at_cpu_time=not filters.wall)
    return draw_profile(profile, drawing, as_page=options.as_page, with_idle=filters.idle)


def draw_profile(
    profile: Profile, drawing: Drawing, *, as_page: bool = False, with_idle: bool = False
) -> str:
    """Return the text of the flame graph's file for a profile that is open already."""
    require_samples(profile, with_idle=with_idle)
    if as_page:
        _logger.debug("The graph is drawn as an HTML page.")
        return flame_page(profile, with_idle, drawing)
    _logger.debug("The graph is drawn as an SVG picture. A name that ends in .html gives a page.")
    return flame_graph(profile, with_idle, drawing)
