"""Flags that several verbs share."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from guestprof.ops.common import GivenPath

if TYPE_CHECKING:
    from guestprof.ops.targets import TargetOptions

Verb = TypeVar("Verb", bound=Callable[..., Any])
Decorator = Callable[[Any], Any]

FILE = click.Path(dir_okay=False, path_type=Path)

# Everything after the first word of a command is that command's own.
TAKES_COMMAND = {"allow_interspersed_args": False}


class Positive(click.FloatRange):
    """A number within bounds. Unlike its base class, it refuses NaN."""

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


def bundle(name: str, make: Callable[..., object], *flags: Decorator) -> Decorator:
    """Return a decorator that declares `flags`, and hands the verb one value for them as `name`.

    The value is what `make` returns. Each of its parameters takes the flag of the same name.
    """
    wanted = inspect.signature(make).parameters

    def decorate(verb: Callable[..., Any]) -> Any:
        @functools.wraps(verb)
        def with_bundle(**given: Any) -> Any:
            value = make(**{key: given.pop(key) for key in wanted if key in given})
            return verb(**given, **{name: value})

        return functools.reduce(lambda inner, flag: flag(inner), reversed(flags), with_bundle)

    return decorate


def _target(
    qmp: str | None, gdb: str | None, pid: int | None, command: tuple[str, ...] = ()
) -> "TargetOptions":
    from guestprof.ops.targets import TargetOptions

    return TargetOptions(qmp=qmp, gdb=gdb, pid=pid, command=command)


def target_flags(*more: Decorator, qmp_help: str, gdb_help: str, pid_help: str) -> Decorator:
    """Declare --qmp, --gdb and --pid. The verb gets them, and any `command`, as `target`."""
    return bundle(
        "target",
        _target,
        click.option("--qmp", metavar="ADDR", help=qmp_help),
        click.option("--gdb", metavar="ADDR", help=gdb_help),
        click.option("--pid", type=click.IntRange(1, 2**31 - 1), metavar="PID", help=pid_help),
        *more,
    )


# The verb gets `target: TargetOptions`.
target_options = target_flags(
    click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND]"),
    qmp_help="QEMU's QMP socket: PATH, unix:PATH, HOST:PORT or tcp:HOST:PORT.",
    gdb_help="QEMU's gdb stub, in the same forms.",
    pid_help="A running QEMU, whose command line names its sockets, or any VMM that uses KVM.",
)

full_names_option = click.option("--full-names", is_flag=True, help="Do not shorten long names.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")


def elf_flag(help: str) -> Callable[[Verb], Verb]:
    """Declare --elf. The verb gets its texts as `elves`."""
    return click.option("-e", "--elf", "elves", multiple=True, metavar="FILE[@BIAS]", help=help)


def file_option(purpose: str, default: str = "") -> Callable[[Verb], Verb]:
    return elf_flag(f"{purpose} BIAS is run address minus link address. {default}".strip())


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


idle_function_option = click.option(
    "--idle-function",
    "idle_functions",
    multiple=True,
    metavar="NAME",
    help="Take this spinning loop for idle.",
)

root_function_option = click.option(
    "--root-function",
    "root_functions",
    multiple=True,
    metavar="NAME",
    help="Take a stack that reaches this function for whole.",
)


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
