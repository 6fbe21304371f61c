"""The flags that say when `record` and `trace` start and end, and where they write."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import options, terminal
from guestprof.ops.common import DEFAULT_RECORDING

if TYPE_CHECKING:
    from guestprof.ops.targets import TargetOptions
    from guestprof.record.session import Outcome
    from guestprof.record.settings import Settings

_OPTIONS: tuple[Callable[[Any], Any], ...] = (
    click.option(
        "-d", "--duration", type=options.SECONDS, metavar="S", help="Stop after S seconds."
    ),
    click.option(
        "--while",
        "while_command",
        metavar="COMMAND",
        help="Record while this shell command runs on the host.",
    ),
    click.option("--start-on", metavar="TEXT", help="Start when the guest's console shows TEXT."),
    click.option("--stop-on", metavar="TEXT", help="Stop when the guest's console shows TEXT."),
    click.option("--send", metavar="TEXT", help="Type this line once --start-on has matched."),
    click.option("--keep-running", is_flag=True, help="Do not end the QEMU that COMMAND started."),
    click.option(
        "-o",
        "--output",
        type=options.FILE,
        default=DEFAULT_RECORDING,
        metavar="FILE",
        help=f"The one before becomes FILE.old. [default: {DEFAULT_RECORDING}]",
    ),
)


def session_options(verb: Callable[..., Any]) -> Callable[..., Any]:
    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), verb)


def settings_of(
    verb: str,
    target: "TargetOptions",
    elves: tuple[str, ...],
    **flags: Any,
) -> "Settings":
    """`flags` are those of `session_options`."""
    from guestprof.cli.narration import list_qemus
    from guestprof.record.settings import Settings

    files = [options.split_bias(text) for text in elves]
    given = Settings(target=target.running(), command=target.command, files=files, **flags)
    texts = {
        "--start-on": given.start_on,
        "--stop-on": given.stop_on,
        "--while": given.while_command,
    }
    if empty := [flag for flag, text in texts.items() if text == ""]:
        raise click.UsageError(f"{empty[0]} needs some text.")
    if given.send is not None and not given.start_on:
        raise click.UsageError(
            "--send needs --start-on: a guest mangles what is typed before it is ready."
        )
    if not given.command and (given.start_on or given.stop_on or given.keep_running):
        raise click.UsageError(
            "--start-on, --stop-on, --send and --keep-running need a command after `--`."
        )
    if str(given.output) == "-":
        raise click.UsageError("A recording has to go to a file: standard output is the guest's.")
    if not target:
        list_qemus(verb)
        raise click.UsageError("Say which guest: --qmp, --gdb, --pid, or a command after `--`.")
    return given


def conclude(outcome: "Outcome", destination: Path) -> None:
    for warning in outcome.circumstances.warnings:
        terminal.warn(warning)
    name = "" if destination == DEFAULT_RECORDING else f" {terminal.quoted(destination)}"
    terminal.say(f"Wrote {destination}. Next: guestprof report{name}")
    if outcome.failure:
        raise outcome.failure
