from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import Verb, profile_argument

if TYPE_CHECKING:
    from guestprof.ops.profiles import ProfileOptions
    from guestprof.profile.model import Profile

_ROWS_ON_TERMINAL = 30

_VIEWS = {
    "tree": "Show the call tree.",
    "inverted": "Show the hottest functions, each with the tree of its callers.",
    "lines": "Show source lines.",
    "addresses": "Show the addresses that were sampled.",
    "modules": "Show the kernel, and each program's and library's file.",
    "programs": "Show programs, each with the kernel's work for it.",
    "threads": "Show threads.",
}


def _view_options(verb: Verb) -> Verb:
    for name, purpose in reversed(_VIEWS.items()):
        verb = click.option(f"--{name}", f"show_{name}", is_flag=True, help=purpose)(verb)
    return verb


@click.command()
@profile_argument
@_view_options
@click.option(
    "--callers", "--callees", "function", metavar="FUNCTION", help="Show its callers and callees."
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Show N rows; 0 is all. [default: {_ROWS_ON_TERMINAL} on a terminal, else all; "
    "of a tree, all from 0.5%]",
)
@click.option("--sort", type=click.Choice(["self", "total"]), default="self", show_default=True)
@click.option("--full-names", is_flag=True, help="Do not shorten long names.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@reading_options
def report(
    source: str | None,
    reading: "ProfileOptions",
    function: str | None,
    limit: int | None,
    sort: str,
    full_names: bool,
    as_json: bool,
    **views: bool,
) -> None:
    """Show the hottest functions, or the call tree, lines and more.

    Self is time in the function itself. Total also has what it called. ± is the 95% margin of
    error of a share, in points.

    \b
    guestprof report
    guestprof report --tree --focus sys_read
    guestprof report --callers memcpy
    guestprof report before.data --json
    guestprof report --elf vmlinux
    """
    from guestprof.analysis.quality import is_sampled_by_us
    from guestprof.cli.profiles import profile_source
    from guestprof.cli.report_views import Request, print_view
    from guestprof.ops.profiles import open_profile

    chosen = [name for name in _VIEWS if views[f"show_{name}"]] + ["callers"] * (
        function is not None
    )
    if len(chosen) > 1:
        raise click.UsageError(f"Give one view at a time, and not --{' with --'.join(chosen)}.")
    view = chosen[0] if chosen else "functions"
    if (
        limit is None
        and not as_json
        and terminal.is_terminal(1)
        and view not in ("tree", "inverted")
    ):
        limit = _ROWS_ON_TERMINAL
    profile = open_profile(profile_source(source), reading, terminal.tell)
    has_idle = profile.idle or profile.filtered_out or reading.filters.idle_functions
    if is_sampled_by_us(profile) and not has_idle:
        terminal.warn(
            "No vCPU ever halted. If the guest's idle loop spins, name it with --idle-function.",
            "note",
        )
    request = Request(view, reading.filters.idle, limit, sort, function or "", full_names, as_json)
    print_view(profile, request)


def print_report(profile: "Profile", idle: bool = False, limit: int | None = None) -> None:
    """The table of functions, for other verbs to end with."""
    from guestprof.cli.report_views import Request, print_view

    print_view(profile, Request("functions", idle, limit))
