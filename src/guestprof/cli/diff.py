"""The verb `diff`, and the flags for its result, which `ab` has too."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from guestprof.cli import options
from guestprof.cli.filters import reading_options
from guestprof.notices import Notice
from guestprof.output.kinds import kind_of_comparison

if TYPE_CHECKING:
    from guestprof.ops.diff import Equal
    from guestprof.ops.profiles import ProfileOptions


class Shown(NamedTuple):
    """What to compare, what to check, and how to show the result."""

    shares: bool = False
    fail_above: float | None = None
    limit: int | None = None
    # "table", "md" or "json".
    kind: str = "table"
    destination: Path | None = None
    full_names: bool = False


def _shown(
    shares: bool,
    fail_above: float | None,
    limit: int | None,
    as_json: bool,
    markdown: bool,
    destination: Path | None,
    full_names: bool,
) -> Shown:
    if as_json and markdown:
        raise click.UsageError("Give --json or --markdown. -o FILE.md writes the other as well.")
    if destination and not kind_of_comparison(destination):
        raise click.UsageError(
            f"-o needs a name that ends in .svg, .html, .md or .json, not {destination}."
        )
    kind = "json" if as_json else "md" if markdown else "table"
    return Shown(shares, fail_above, limit, kind, destination, full_names)


# The verb gets `shown: Shown`.
result_flags = options.bundle(
    "shown",
    _shown,
    click.option("--shares", is_flag=True, help="Compare each function's share of its profile."),
    options.fail_above_option,
    click.option(
        "-n",
        "--limit",
        type=click.IntRange(0),
        metavar="N",
        help="Show N functions; 0 is all. [default: clear changes and a few more; in JSON, all]",
    ),
    options.full_names_option,
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table."),
    click.option("--markdown", is_flag=True, help="Print Markdown in place of the table."),
    click.option(
        "-o",
        "--output",
        "destination",
        type=options.FILE,
        metavar="FILE",
        help="Also write a differential flame graph (.svg or .html), or the tables (.md or .json).",
    ),
)


@click.command()
@click.argument("pair", nargs=-1, metavar="[BEFORE AFTER]")
@click.option("--before", multiple=True, metavar="PROFILE", help="A run before; may be repeated.")
@click.option("--after", multiple=True, metavar="PROFILE", help="A run after; may be repeated.")
@click.option(
    "--equal",
    type=click.Choice(["work", "length"]),
    help="What the two sides have in common. [default: go by how the recordings ended]",
)
@result_flags
@reading_options
def diff(
    pair: tuple[str, ...],
    before: tuple[str, ...],
    after: tuple[str, ...],
    equal: "Equal | None",
    shown: Shown,
    reading: "ProfileOptions",
) -> None:
    """Show what changed between profiles, and how sure that is.

    By default, it compares the last two recordings. `guestprof ab` records both sides for you, as
    often as a clear answer takes.

    \b
    guestprof diff
    guestprof diff old.data new.data -o diff.html
    guestprof diff --before=old{1,2,3}.data --after=new{1,2,3}.data --fail-above 5
    """
    if pair and (before or after or len(pair) != 2):
        raise click.UsageError(
            "Name two profiles, or put --before or --after in front of each of several."
        )
    if pair:
        before, after = pair[:1], pair[1:]

    from guestprof.cli.comparisons import show_result
    from guestprof.cli.profiles import profile_source
    from guestprof.ops import diff as operation

    wanted = operation.DiffOptions(
        before=tuple(map(profile_source, before)),
        after=tuple(map(profile_source, after)),
        reading=reading,
        shares=shown.shares,
        equal=equal,
        fail_above=shown.fail_above,
    )
    notices: list[Notice] = []
    show_result(operation.diff(wanted, notices.append), shown, notices)
