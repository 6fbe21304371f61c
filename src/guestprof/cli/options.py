"""Flags that several verbs share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from guestprof.errors import GuestprofError
from guestprof.ops.common import GivenPath

if TYPE_CHECKING:
    from guestprof.guest.target import Target

Verb = TypeVar("Verb", bound=Callable[..., Any])

FILE = click.Path(dir_okay=False, path_type=Path)

# Everything after the first word of a command is that command's own.
TAKES_COMMAND = {"allow_interspersed_args": False}


class Positive(click.FloatRange):
    def __init__(self, least: float, most: float) -> None:
        super().__init__(least, most)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number

    def _describe_range(self) -> str:
        return f"{self.min:g} to {self.max:,.0f}"


RATE, SECONDS = Positive(0.01, 100_000), Positive(0.001, 10_000_000)


def target_options(verb: Verb) -> Verb:
    for decorate in (
        click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND]"),
        click.option(
            "--pid",
            type=click.IntRange(1, 2**31 - 1),
            metavar="PID",
            help="A running QEMU; its sockets are read from its command line.",
        ),
        click.option("--gdb", metavar="ADDR", help="QEMU's gdb stub, in the same forms."),
        click.option(
            "--qmp",
            metavar="ADDR",
            help="QEMU's QMP socket: PATH, unix:PATH, HOST:PORT or tcp:HOST:PORT.",
        ),
    ):
        verb = decorate(verb)
    return verb


def target_of(
    qmp: str | None, gdb: str | None, pid: int | None, command: tuple[str, ...]
) -> "Target":
    from guestprof.guest.address import parse_address
    from guestprof.guest.target import Target

    if command and (qmp or gdb or pid):
        raise click.UsageError("Give either a command that starts QEMU, or --qmp, --gdb or --pid.")
    try:
        return Target(parse_address(qmp) if qmp else None, parse_address(gdb) if gdb else None, pid)
    except GuestprofError as error:
        raise click.UsageError(str(error)) from error


def file_option(purpose: str, default: str = "") -> Callable[[Verb], Verb]:
    return click.option(
        "-e",
        "--elf",
        "elves",
        multiple=True,
        metavar="FILE[@BIAS]",
        help=f"{purpose} BIAS is run address minus link address. {default}".strip(),
    )


def elf_option(verb: Verb) -> Verb:
    return file_option(
        "The guest's ELF or PE file; may be repeated.",
        "It is normally found. [default: QEMU's -kernel]",
    )(verb)


def symbols_option(verb: Verb) -> Verb:
    return click.option(
        "--symbols",
        multiple=True,
        metavar="FILE[@BIAS]",
        help="System.map, a saved /proc/kallsyms or the output of nm; may be repeated.",
    )(verb)


def sysroot_option(verb: Verb) -> Verb:
    return click.option(
        "--sysroot",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="DIR",
        help="A copy of the guest's files, in which its programs, libraries and modules are found.",
    )(verb)


def renaming_options(verb: Verb) -> Verb:
    purpose = "Name the recording again from this ELF or PE file; may be repeated."
    return file_option(purpose, "It is normally found.")(symbols_option(verb))


def split_bias(text: str) -> GivenPath:
    """Read FILE or FILE@BIAS. A file whose own name has an @ in it is taken whole."""
    path, at, bias = text.rpartition("@")
    if not at or Path(text).exists():
        return GivenPath(Path(text))
    try:
        return GivenPath(Path(path), int(bias, 0))
    except ValueError:
        if not Path(path).is_file():
            return GivenPath(Path(text))
        raise click.UsageError(f"{bias!r} is not a bias. Write it as in {path}@0x200000.") from None


profile_argument = click.argument("source", required=False, metavar="[PROFILE]")
source_option = click.option(
    "--source-dir",
    "source_folders",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Look for source files here first; may be repeated.",
)


def _limit_of_growth(
    context: click.Context, option: click.Parameter, text: str | None
) -> float | None:
    if text is None:
        return None
    return float(Positive(0, 1e6).convert(text.removesuffix("%"), option, context)) / 100


fail_above_option = click.option(
    "--fail-above",
    metavar="PERCENT",
    callback=_limit_of_growth,
    help="Exit with status 1 on a clear regression of more than this.",
)


rate_option = click.option(
    "-r",
    "--rate",
    type=RATE,
    metavar="HZ",
    help="Samples a second for each vCPU. [default: 500 for direct, else 100]",
)
engine_option = click.option(
    "--engine",
    type=click.Choice(["auto", "direct", "stop", "monitor"]),
    default="auto",
    help="How to sample. `guestprof doctor` tells which work. [default: auto]",
)
no_stacks_option = click.option(
    "--no-stacks", is_flag=True, help="Take PCs alone, without pausing where possible."
)
