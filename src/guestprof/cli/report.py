from typing import TYPE_CHECKING

import click

from guestprof.cli import output
from guestprof.cli.filters import Reading, reading_options
from guestprof.cli.options import profile_argument

if TYPE_CHECKING:
    from guestprof.profile.model import Profile

_ROWS_ON_TERMINAL = 30


@click.command()
@profile_argument
@reading_options
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Show N functions; 0 is all. [default: {_ROWS_ON_TERMINAL} on a terminal, else all]",
)
@click.option("--sort", type=click.Choice(["self", "total"]), default="self", show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
def report(
    source: str | None,
    reading: Reading,
    limit: int | None,
    sort: str,
    as_json: bool,
) -> None:
    """Show the hottest functions.

    Self is time in the function itself. Total also has what it called.

    \b
    guestprof report
    guestprof report before.data --json
    guestprof report --elf vmlinux
    """
    from guestprof.cli.profiles import open_profile

    idle = reading.filters.idle
    if limit is None and not as_json and output.is_terminal(1):
        limit = _ROWS_ON_TERMINAL
    print_report(open_profile(source, reading), idle, limit, sort, as_json)


def print_report(
    profile: "Profile",
    idle: bool = False,
    limit: int | None = None,
    sort: str = "self",
    as_json: bool = False,
) -> None:
    from guestprof.render.report_json import report_json
    from guestprof.render.summary import headline
    from guestprof.render.table import table_lines
    from guestprof.render.text import printable
    from guestprof.transform.functions import hottest_functions
    from guestprof.transform.named import named_stacks

    rows = hottest_functions(named_stacks(profile, idle))
    if sort == "total":
        rows.sort(key=lambda row: -row.total)
    shown = rows[: limit or None]
    if as_json:
        output.result(report_json(profile, shown) + "\n")
        return
    heading, *lines = table_lines(shown, sum(row.own for row in rows))
    if not rows:
        lines = ["The guest was idle throughout. --idle shows where it waited."]
    elif len(shown) < len(rows):
        lines.append(f"... and {len(rows) - len(shown):,} more; `guestprof report -n 0` shows all.")
    top = [printable(headline(profile, idle)), "", output.styled(heading, output.BOLD, 1)]
    output.result("\n".join([*top, *lines, ""]))
