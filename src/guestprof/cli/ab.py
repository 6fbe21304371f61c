"""The verb `ab`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import diff, options, session_options
from guestprof.cli.config.values import split_command
from guestprof.cli.filters import filter_options
from guestprof.ops.common import AB_FOLDER, AB_MOST_RUNS, AB_TIMEOUT_S

if TYPE_CHECKING:
    from guestprof.ops.profiles import Filters
    from guestprof.ops.sessions import NamingFiles, SamplingOptions

_MOST_RUNS = click.IntRange(1, 1000)


class _AbVerb(click.Command):
    """The project's `command` stands in for a side that is not given."""

    launches_guest = always_launches = True


def _runs(context: click.Context, option: click.Parameter, text: str) -> int | None:
    return None if text == "auto" else int(_MOST_RUNS(text, option, context))


@click.command(cls=_AbVerb)
@click.option("--before", metavar="COMMAND", help="What starts the guest as it was.")
@click.option("--after", metavar="COMMAND", help="What starts it with the change.")
@click.option(
    "--before-rev",
    "before_revision",
    metavar="REV",
    help="Run the side before in a temporary git worktree at REV. Its command is then optional.",
)
@click.option("--build", metavar="COMMAND", help="Run this once for each side, to build it.")
@click.option(
    "--runs",
    default="auto",
    callback=_runs,
    metavar="N",
    help="Runs a side, or `auto` to go on until the answer is clear. [default: auto]",
)
@click.option(
    "--max-runs",
    "most_runs",
    type=_MOST_RUNS,
    default=AB_MOST_RUNS,
    metavar="N",
    help=f"Where `--runs auto` gives up. [default: {AB_MOST_RUNS}]",
)
@click.option(
    "--timeout",
    type=options.SECONDS,
    default=AB_TIMEOUT_S,
    metavar="S",
    help=f"Take a run or a build that lasts longer to hang. [default: {AB_TIMEOUT_S:g}]",
)
@click.option(
    "--keep",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=AB_FOLDER,
    metavar="DIR",
    help=f"Keep the recordings in a new folder there. [default: {AB_FOLDER}]",
)
@session_options.naming_flags
@click.option("--before-elf", multiple=True, metavar="FILE[@BIAS]", help="As --elf, for one side.")
@click.option("--after-elf", multiple=True, metavar="FILE[@BIAS]", help="Likewise.")
@session_options.sampling_flags
@session_options.event_flags
@session_options.repeatable_flag
@session_options.start_at_flag
@session_options.stop_at_flag
@session_options.bounding_flags
@diff.result_flags
@filter_options
def ab(
    before: str | None,
    after: str | None,
    before_revision: str | None,
    build: str | None,
    runs: int | None,
    most_runs: int,
    timeout: float,
    folder: Path,
    files: "NamingFiles",
    before_elf: tuple[str, ...],
    after_elf: tuple[str, ...],
    sampling: "SamplingOptions",
    instruction_period: int,
    shown: diff.Shown,
    filters: "Filters",
    command: tuple[str, ...] = (),
    **session_flags: Any,
) -> None:
    """Record a guest before and after a change, in turn, and say whether the change helped.

    Both sides get the same start and end. With none, a run lasts until its guest exits. A COMMAND
    is one quoted word. A side that has none runs the `command` of guestprof.toml.

    \b
    guestprof ab --before 'make run KERNEL=old' --after 'make run' --start-on ready --stop-on done
    guestprof ab --before-rev main --after 'make run' --stop-on done --fail-above 5
    guestprof ab --before-rev HEAD~ --event instructions --repeatable --stop-at power_off
    """
    from guestprof.cli.comparisons import run_ab
    from guestprof.ops.ab import AbOptions
    from guestprof.ops.profiles import ProfileOptions
    from guestprof.ops.sessions import SessionOptions
    from guestprof.ops.targets import TargetOptions

    after_words = split_command(after) if after is not None else command
    before_words = split_command(before) if before is not None else ()
    if not after_words or not (before_words or before_revision):
        raise click.UsageError("Give --after COMMAND, and --before COMMAND or --before-rev REV.")
    wanted = AbOptions(
        session=SessionOptions(target=TargetOptions(command=after_words), **session_flags),
        before=before_words or after_words,
        before_revision=before_revision,
        build=build,
        sampling=replace(sampling, period=instruction_period),
        files=files,
        before_elves=tuple(map(options.split_bias, before_elf)),
        after_elves=tuple(map(options.split_bias, after_elf)),
        runs=runs,
        most_runs=most_runs,
        timeout=timeout,
        folder=folder,
        reading=ProfileOptions(filters=filters),
        shares=shown.shares,
        fail_above=shown.fail_above,
    )
    run_ab(wanted, shown)
