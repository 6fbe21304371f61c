"""The flags of the verbs that record: when to start and end, how to sample, and where to write."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from guestprof.cli import options
from guestprof.cli.config import is_from_user
from guestprof.ops.common import (
    AUTO_ENGINE,
    DEFAULT_RECORDING,
    ENGINE_NAMES,
    EVENTS,
    INSTRUCTIONS,
    LONGEST_PERIOD,
    PERIOD,
    SHORTEST_PERIOD,
    TIME,
)

if TYPE_CHECKING:
    from guestprof.ops.sessions import NamingFiles, SamplingOptions


def _naming_files(
    elves: tuple[str, ...],
    symbols: tuple[str, ...],
    sysroot: Path | None,
    root_functions: tuple[str, ...],
    description: str | Path | None,
) -> "NamingFiles":
    from guestprof.ops.sessions import NamingFiles

    return NamingFiles(
        elves=tuple(map(options.split_bias, elves)),
        symbols=tuple(map(options.split_bias, symbols)),
        sysroot=sysroot,
        root_functions=root_functions,
        description=description,
    )


def _sampling(rate: float | None, engine: str, no_stacks: bool, host: bool) -> "SamplingOptions":
    from guestprof.ops.sessions import SamplingOptions

    return SamplingOptions(engine=engine, rate=rate, stacks=not no_stacks, host=host)


# The verb gets `files: NamingFiles`.
naming_flags = options.bundle(
    "files",
    _naming_files,
    options.elf_option,
    options.symbols_option,
    options.sysroot_option,
    options.root_function_option,
    click.option(
        "--description",
        metavar="NAME|FILE",
        help="Read threads as this shipped description or TOML file says, or `none`. "
        "[default: the project's, or one that fits the kernel's symbols]",
    ),
)

# The verb gets `sampling: SamplingOptions`.
sampling_flags = options.bundle(
    "sampling",
    _sampling,
    click.option(
        "-r",
        "--rate",
        type=options.RATE,
        metavar="HZ",
        help="Samples a second for each vCPU. [default: from 100 to 1,000, by the engine]",
    ),
    click.option(
        "--engine",
        type=click.Choice([AUTO_ENGINE, *ENGINE_NAMES]),
        default=AUTO_ENGINE,
        help=f"How to sample. `guestprof doctor` tells which work. [default: {AUTO_ENGINE}]",
    ),
    click.option(
        "--no-stacks", is_flag=True, help="Take PCs alone, without pausing where possible."
    ),
    click.option(
        "--host", is_flag=True, help="Note what the host does for the guest, such as a TLB fill."
    ),
)


def _period(event: str, period: int | None) -> int:
    if period and event != INSTRUCTIONS and is_from_user("period"):
        raise click.UsageError("--period goes with --event instructions. For time, give --rate.")
    return (period or PERIOD) if event == INSTRUCTIONS else 0


# The verb gets `instruction_period`, which is 0 for samples of time.
event_flags = options.bundle(
    "instruction_period",
    _period,
    click.option(
        "--event",
        type=click.Choice(EVENTS),
        default=TIME,
        help=f"What to measure. Instructions are counted exactly, under TCG. [default: {TIME}]",
    ),
    click.option(
        "--period",
        type=click.IntRange(SHORTEST_PERIOD, LONGEST_PERIOD),
        metavar="N",
        help=f"Sample a stack every N instructions, on average. [default: {PERIOD:,}]",
    ),
)
repeatable_flag = click.option(
    "--repeatable",
    is_flag=True,
    help="Give a launched guest the same clocks and random numbers in every run.",
)
stop_at_flag = click.option(
    "--stop-at",
    metavar="FUNCTION",
    help="Stop when a launched TCG guest next reaches FUNCTION, or an address.",
)
duration_flag = click.option(
    "-d", "--duration", type=options.SECONDS, metavar="S", help="Stop after S seconds."
)
send_flag = click.option(
    "--send", metavar="TEXT", help="Type this line once --start-on has matched."
)

start_at_flag = click.option(
    "--start-at",
    metavar="FUNCTION",
    help="Start when a launched guest first reaches FUNCTION, or an address such as 0x80200000.",
)
start_timeout_flag = click.option(
    "--start-timeout",
    type=options.SECONDS,
    metavar="S",
    help="Give up if what a --start flag waits for has not come S seconds into the guest's run.",
)

_BOUNDING_FLAGS: tuple[options.Decorator, ...] = (
    duration_flag,
    click.option(
        "--while",
        "while_command",
        metavar="COMMAND",
        help="Record while this shell command runs on the host.",
    ),
    click.option("--start-on", metavar="TEXT", help="Start when the guest's console shows TEXT."),
    click.option("--stop-on", metavar="TEXT", help="Stop when the guest's console shows TEXT."),
    start_timeout_flag,
    send_flag,
    click.option("--check", is_flag=True, help="If COMMAND fails, exit with its status."),
)
_SESSION_FLAGS = (
    *_BOUNDING_FLAGS,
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


def bounding_flags(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Declare the flags of `session_flags` that say when a recording starts and ends."""
    return functools.reduce(lambda inner, flag: flag(inner), reversed(_BOUNDING_FLAGS), verb)


def session_flags(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Declare --output, and the flags that have the names of the fields of `SessionOptions`."""
    return functools.reduce(lambda inner, flag: flag(inner), reversed(_SESSION_FLAGS), verb)


def refuse_standard_output(output: Path) -> None:
    if str(output) == "-":
        raise click.UsageError("A recording has to go to a file: standard output is the guest's.")
