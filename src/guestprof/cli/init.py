"""The verb `init`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, terminal
from guestprof.cli.launching import LaunchingVerb

if TYPE_CHECKING:
    from guestprof.ops.targets import TargetOptions


@click.command(cls=LaunchingVerb)
@options.target_options
@options.elf_option
@options.symbols_option
@options.sysroot_option
@options.idle_function_option
def init(
    target: "TargetOptions",
    elves: tuple[str, ...],
    symbols: tuple[str, ...],
    sysroot: Path | None,
    idle_functions: tuple[str, ...],
) -> None:
    """Write guestprof.toml, so that other verbs need no flags.

    With no target, the command is taken from a Makefile's `qemu-nox`, `qemu` or `run`.

    \b
    guestprof init
    guestprof init -e kernel/kernel -e 'user/_*' -- make qemu
    """
    from guestprof.ops import init as operation

    wanted = operation.InitOptions(
        target=target, elves=elves, symbols=symbols, sysroot=sysroot, idle_functions=idle_functions
    )
    result = operation.init(wanted, terminal.tell)
    next_step = "guestprof record" if result.has_target else "set its key `command`."
    terminal.say(f"Wrote {result.path}. Next: {next_step}")
