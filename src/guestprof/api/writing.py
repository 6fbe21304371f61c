"""Writing profiles and comparisons to files from Python."""

from guestprof.analysis.diff.comparison import Comparison
from guestprof.analysis.filters import checked_switch
from guestprof.api import checks
from guestprof.api.checks import AnyPath
from guestprof.api.notifying import python_warnings
from guestprof.ops.export import export_profile
from guestprof.ops.flame import draw_profile
from guestprof.ops.saving import save
from guestprof.output.diff.forms import comparison_as
from guestprof.output.drawing import Drawing
from guestprof.output.kinds import EXPORTS, kind_of_comparison, kind_of_profile
from guestprof.profile.model import Profile


def write(
    subject: Profile | Comparison, path: AnyPath, *, idle: bool = False, title: str | None = None
) -> None:
    """Write a profile or a comparison in the format that the name's ending asks for.

    A profile: .svg, .html, .pb.gz (pprof), .json (speedscope), or else folded stacks.
    A comparison: .svg, .html, .md, .json, or else the table.

    The file is replaced whole or not at all, and never if it is a recording.
    """
    if not isinstance(subject, Profile | Comparison):
        raise checks.wrong_type("subject", "a Profile or a Comparison", subject)
    destination = checks.path("path", path)
    with_idle = checked_switch("idle", idle)
    drawing = Drawing(title=checks.optional_text("title", title))
    content: str | bytes
    with python_warnings() as notify:
        if isinstance(subject, Comparison):
            content = comparison_as(kind_of_comparison(destination) or "table", subject, None)
        elif (kind := kind_of_profile(destination)) in EXPORTS:
            content = export_profile(subject, kind, notify, with_idle=with_idle)
        else:
            content = draw_profile(subject, drawing, as_page=kind == "html", with_idle=with_idle)
        save(content, destination)
