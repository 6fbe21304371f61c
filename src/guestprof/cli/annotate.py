from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import terminal
from guestprof.cli.filters import reading_options
from guestprof.cli.options import profile_argument, source_option

if TYPE_CHECKING:
    from guestprof.ops.profiles import ProfileOptions


@click.command()
@click.argument("function")
@profile_argument
@click.option(
    "--source/--no-source", "with_source", default=True, help="Show source lines. [default: yes]"
)
@click.option(
    "--asm/--no-asm", "with_instructions", default=True, help="Show instructions. [default: yes]"
)
@source_option
@click.option(
    "-C",
    "--context",
    type=click.IntRange(0),
    metavar="N",
    help="Show N rows on each side of those with samples. [default: 8 lines, 12 instructions]",
)
@reading_options
def annotate(
    function: str,
    source: str | None,
    reading: "ProfileOptions",
    with_source: bool,
    with_instructions: bool,
    source_folders: tuple[Path, ...],
    context: int | None,
) -> None:
    """Show a function's samples beside its source lines and instructions.

    FUNCTION is a name from `guestprof report`, or a pattern that matches only one. Under TCG, a
    sample is exact only to its block of instructions.

    \b
    guestprof annotate find_region
    guestprof annotate memcpy before.data --source-dir ~/linux --no-asm
    """
    from guestprof.cli.annotating import Annotation
    from guestprof.cli.profiles import profile_source
    from guestprof.ops.profiles import open_profile

    if not (with_source or with_instructions):
        raise click.UsageError("--no-source and --no-asm together leave nothing to show.")
    annotation = Annotation(
        open_profile(profile_source(source), reading, terminal.tell),
        reading.filters.idle,
        function,
        context,
    )
    if with_source:
        annotation.add_source(source_folders)
    if with_instructions:
        annotation.add_instructions()
    annotation.print()
