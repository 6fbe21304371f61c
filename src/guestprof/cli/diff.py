from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import FILE, fail_above_option
from guestprof.errors import GuestprofError
from guestprof.ops.common import DEFAULT_RECORDING
from guestprof.output.kinds import kind_of_comparison

if TYPE_CHECKING:
    from guestprof.analysis.diff.comparison import Equal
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
    if shares and fail_above is not None:
        raise click.UsageError("Shares cannot show a slowdown: give --fail-above or --shares.")
    if destination and not kind_of_comparison(destination):
        raise click.UsageError(
            f"-o needs a name that ends in .svg, .html, .md or .json, not {destination}."
        )
    before, after = _sides(pair, before, after)

    from guestprof.analysis.diff.comparing import compare
    from guestprof.analysis.diff.comparison import Run
    from guestprof.cli.comparisons import check_regressions, print_comparison, write_comparison
    from guestprof.cli.profiles import profile_source
    from guestprof.ops.profiles import open_profiles

    sources = [*before, *after]
    names = ["standard input" if source == "-" else source for source in sources]
    runs = list(
        map(Run, names, open_profiles(list(map(profile_source, sources)), reading, terminal.tell))
    )
    comparison = compare(runs[: len(before)], runs[len(before) :], reading.filters, shares, equal)
    # A reader that stops early must not turn a failed check into a pass.
    try:
        if destination:
            write_comparison(comparison, destination, limit)
        print_comparison(comparison, "json" if as_json else "md" if markdown else "table", limit)
    except SystemExit:
        if fail_above is None:
            raise
    if fail_above is not None:
        check_regressions(comparison, fail_above)


def _sides(
    pair: tuple[str, ...], before: tuple[str, ...], after: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if pair and (before or after or len(pair) != 2):
        raise click.UsageError(
            "Name two profiles, or put --before or --after in front of each of several."
        )
    if bool(before) != bool(after):
        raise click.UsageError("--before and --after need each other.")
    if pair:
        before, after = pair[:1], pair[1:]
    if [*before, *after].count("-") > 1:
        raise click.UsageError("Only one profile can come from standard input.")
    for side in (before, after):
        if len({Path(source).absolute() for source in side}) < len(side):
            raise click.UsageError("A run is named twice on one side, which would hide its noise.")
    return (before, after) if before else _last_two()


def _last_two() -> tuple[tuple[str], tuple[str]]:
    from guestprof.profile.writer import previous_of

    previous = previous_of(DEFAULT_RECORDING)
    if missing := [path for path in (DEFAULT_RECORDING, previous) if not path.exists()]:
        raise GuestprofError(
            f"There is no {missing[0]}, so there are not two recordings to compare.",
            "Record before and after your change, or name two profiles.",
        )
    return (str(previous),), (str(DEFAULT_RECORDING),)
