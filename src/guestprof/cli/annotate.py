"""The verb `annotate`."""

from functools import partial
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
    from guestprof.cli.profiles import profile_source
    from guestprof.ops import annotate as operation
    from guestprof.output.annotation import annotation_text

    target = operation.AnnotationTarget(
        function=function,
        with_source=with_source,
        with_instructions=with_instructions,
        source_folders=source_folders,
    )
    options = operation.AnnotateOptions(
        source=profile_source(source), reading=reading, target=target
    )
    text = annotation_text(
        operation.annotate(options, terminal.tell),
        context=context,
        style_heading=partial(terminal.styled, style=terminal.BOLD, descriptor=1),
        style_hot=partial(terminal.styled, style=terminal.RED, descriptor=1),
    )
    terminal.result(text)
