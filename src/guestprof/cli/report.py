"""The verb `report`."""

from functools import partial
from typing import TYPE_CHECKING, Literal

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import Verb, full_names_option, profile_argument

if TYPE_CHECKING:
    from guestprof.ops.profiles import Profile, ProfileOptions
    from guestprof.ops.report import Report, ViewName

_ROWS_ON_TERMINAL = 30
# Unless -n is given, the table of a tree leaves out branches with a smaller share.
_SMALLEST_BRANCH = 0.005
# The default table is laid out for this width where there is no terminal to ask.
_NARROW = 80

# The views that a flag of the same name asks for.
_VIEWS: "dict[ViewName, str]" = {
    "tree": "Show the call tree.",
    "inverted": "Show the hottest functions, each with the tree of its callers.",
    "lines": "Show source lines.",
    "addresses": "Show the addresses that were sampled.",
    "modules": "Show the kernel, and each program's and library's file.",
    "programs": "Show programs, each with the kernel's work for it.",
    "threads": "Show threads.",
    "stack-ends": "Show where stacks end, and why.",
    "locks": "Show the time spent spinning, by lock and by caller.",
}


def _switch_of(view: str) -> str:
    return f"show_{view.replace('-', '_')}"


def _view_options(verb: Verb) -> Verb:
    """Add a flag for each view, which the verb gets as `show_NAME`."""
    for name, purpose in reversed(_VIEWS.items()):
        verb = click.option(f"--{name}", _switch_of(name), is_flag=True, help=purpose)(verb)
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
    f"of a tree, all from {_SMALLEST_BRANCH:.1%}]",
)
@click.option("--sort", type=click.Choice(["self", "total"]), default="self", show_default=True)
@click.option("--flat", is_flag=True, help="Rank inlined functions too, each in its own row.")
@full_names_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@reading_options
def report(
    source: str | None,
    reading: "ProfileOptions",
    function: str | None,
    limit: int | None,
    sort: Literal["self", "total"],
    flat: bool,
    full_names: bool,
    as_json: bool,
    **views: bool,
) -> None:
    """Show the hottest functions, or the call tree, lines and more.

    Self is time in the function itself, and in code that was inlined into it. Total also has what
    it called. ± is the 95% margin of error of a share, in points.

    \b
    guestprof report
    guestprof report --tree --focus sys_read
    guestprof report --callers memcpy
    guestprof report before.data --json
    guestprof report --elf vmlinux
    """
    from guestprof.cli.profiles import profile_source
    from guestprof.ops import report as operation

    name = _chosen_view(views, function)
    is_tree = name in ("tree", "inverted")
    is_default_length = limit is None and not as_json
    if is_default_length and not is_tree and terminal.is_terminal(1):
        limit = _ROWS_ON_TERMINAL
    view = operation.ViewOptions(
        name=name,
        groups_inlined=not (flat or as_json),
        function=function or "",
        limit=limit or None,
        sort=sort,
        smallest_branch=_SMALLEST_BRANCH if is_default_length else 0,
        with_functions=as_json,
    )
    options = operation.ReportOptions(source=profile_source(source), reading=reading, view=view)
    result = operation.report(options, terminal.tell)
    if as_json:
        from guestprof.output.report_json import report_json

        terminal.result(report_json(result))
    else:
        print_table(result, full_names=full_names, is_flat=flat)


def _chosen_view(flags: dict[str, bool], function: str | None) -> "ViewName":
    """Return the view that the flags ask for. Asking for several is a usage error."""
    chosen = [name for name in _VIEWS if flags[_switch_of(name)]]
    if function is not None:
        chosen.append("callers")
    if len(chosen) > 1:
        raise click.UsageError(f"Give one view at a time, and not --{' with --'.join(chosen)}.")
    return chosen[0] if chosen else "functions"


def print_table(result: "Report", *, full_names: bool = False, is_flat: bool = False) -> None:
    """Print a report as text, with names shortened to fit the terminal unless `full_names`."""
    from guestprof.ops.report import FunctionView, RealFunctionView
    from guestprof.output.report_text import Styles, report_text

    is_default = isinstance(result.view, FunctionView | RealFunctionView) and not is_flat
    width = terminal.width(_NARROW) if is_default else terminal.width()
    colours = terminal.BOLD, terminal.RED, terminal.YELLOW
    styles = Styles(*(partial(terminal.styled, style=each, descriptor=1) for each in colours))
    terminal.result(report_text(result, width=None if full_names else width, styles=styles))


def print_report(profile: "Profile", *, limit: int | None = None) -> None:
    """Print the hottest functions of an open profile, for other verbs to end with."""
    from guestprof.ops.report import ViewOptions, report_profile

    print_table(
        report_profile(profile, ViewOptions(groups_inlined=True, limit=limit), terminal.tell)
    )
