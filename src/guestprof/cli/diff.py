"""The verb `diff`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import FILE, fail_above_option
from guestprof.output.kinds import kind_of_comparison

if TYPE_CHECKING:
    from guestprof.ops.diff import Equal
    from guestprof.ops.profiles import ProfileOptions


@click.command()
@click.argument("pair", nargs=-1, metavar="[BEFORE AFTER]")
@click.option("--before", multiple=True, metavar="PROFILE", help="A run before; may be repeated.")
@click.option("--after", multiple=True, metavar="PROFILE", help="A run after; may be repeated.")
@click.option("--shares", is_flag=True, help="Compare each function's share of its profile.")
@click.option(
    "--equal",
    type=click.Choice(["work", "length"]),
    help="What the two sides have in common. [default: go by how the recordings ended]",
)
@fail_above_option
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help="Show N functions; 0 is all. [default: all clear changes and a few more; in JSON, all]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the table.")
@click.option("--markdown", is_flag=True, help="Print Markdown in place of the table.")
@click.option(
    "-o",
    "--output",
    "destination",
    type=FILE,
    metavar="FILE",
    help="Also write a differential flame graph (.svg or .html), or the tables (.md or .json).",
)
@reading_options
def diff(
    pair: tuple[str, ...],
    before: tuple[str, ...],
    after: tuple[str, ...],
    shares: bool,
    equal: "Equal | None",
    fail_above: float | None,
    limit: int | None,
    as_json: bool,
    markdown: bool,
    destination: Path | None,
    reading: "ProfileOptions",
) -> None:
    """Show what changed between profiles, and how sure that is.

    By default, it compares the last two recordings. Record the same work on both sides, with
    --while or --stop-on, and three times a side to measure the noise.

    \b
    guestprof diff
    guestprof diff old.data new.data -o diff.html
    guestprof diff --before=old{1,2,3}.data --after=new{1,2,3}.data --fail-above 5
    """
    if as_json and markdown:
        raise click.UsageError("Give --json or --markdown. -o FILE.md writes the other as well.")
    if destination and not kind_of_comparison(destination):
        raise click.UsageError(
            f"-o needs a name that ends in .svg, .html, .md or .json, not {destination}."
        )
    if pair and (before or after or len(pair) != 2):
        raise click.UsageError(
            "Name two profiles, or put --before or --after in front of each of several."
        )
    if pair:
        before, after = pair[:1], pair[1:]

    from guestprof.cli.comparisons import print_comparison, report_check, write_comparison
    from guestprof.cli.profiles import profile_source
    from guestprof.ops.diff import DiffOptions
    from guestprof.ops.diff import diff as run_diff

    options = DiffOptions(
        before=tuple(map(profile_source, before)),
        after=tuple(map(profile_source, after)),
        reading=reading,
        shares=shares,
        equal=equal,
        fail_above=fail_above,
    )
    result = run_diff(options, terminal.tell)
    kind = "json" if as_json else "md" if markdown else "table"
    try:
        if destination:
            write_comparison(result.comparison, destination, limit)
        print_comparison(result.comparison, kind, limit)
    except SystemExit:
        # A reader that closes the pipe early must not turn a failed check into a pass.
        if result.check is None:
            raise
    if result.check:
        report_check(result.check)
