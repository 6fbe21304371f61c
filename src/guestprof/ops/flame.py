"""The operation `flame`: a flame graph of a profile, as an SVG picture or an HTML page."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from guestprof.analysis.inferred_threads import with_inferred_threads
from guestprof.analysis.quality import profile_notices
from guestprof.notices import Notice, Notify
from guestprof.ops.profiles import ProfileOptions, ProfileSource, open_profile, require_samples
from guestprof.output.drawing import Drawing
from guestprof.output.graphs import flame_graph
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
    heard: list[Notice] = []

    def notify_and_keep(notice: Notice) -> None:
        heard.append(notice)
        notify(notice)

    # The page can switch between CPU time and waiting, so it gets both.
    profile = open_profile(
        options.source, replace(options.reading, prefers_wall=options.as_page), notify_and_keep
    )
    filters = options.reading.filters
    drawing = options.drawing._replace(starts_at_cpu_time=not filters.wall)
    return draw_profile(
        profile, drawing, as_page=options.as_page, with_idle=filters.idle, notices=heard
    )


def draw_profile(
    profile: Profile,
    drawing: Drawing,
    *,
    as_page: bool = False,
    with_idle: bool = False,
    notices: Sequence[Notice] = (),
) -> str:
    """Return the text of the flame graph's file for a profile that is open already.

    `notices` are those that arose as it was opened, for a page to show.
    """
    require_samples(profile, with_idle=with_idle)
    if as_page:
        # Imported late, since a picture needs no disassembler and no reader of ELF files.
        from guestprof.output.page.profile_page import flame_page

        _logger.debug("The graph is drawn as an HTML page.")
        shown = list(notices or profile_notices(profile))
        inferred: list[Notice] = []
        threaded = with_inferred_threads(profile, inferred.append)
        # The page offers a choice of threads only where there are several.
        if len(threaded.contexts) > len(profile.contexts) + 1:
            profile, shown = threaded, shown + inferred
        return flame_page(profile, with_idle, drawing, shown)
    _logger.debug("The graph is drawn as an SVG picture. A name that ends in .html gives a page.")
    return flame_graph(profile, with_idle, drawing)
