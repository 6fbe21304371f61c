"""`stats ps`, `pstat`, `free`, `uptime` and `ss`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import click

from guestprof.cli import shell_options, terminal
from guestprof.cli.options import json_option

if TYPE_CHECKING:
    from guestprof.ops.shells import ShellOptions
    from guestprof.ops.stats.system import ProgramOutput

Result = TypeVar("Result")


def _show(result: "Result | ProgramOutput", render: Callable[[Result], str]) -> None:
    """Print a result with `render`, unless it is the text of the guest's own program."""
    from guestprof.ops.stats.system import ProgramOutput
    from guestprof.output.stats.system_text import program_output_text

    terminal.result(
        program_output_text(result) if isinstance(result, ProgramOutput) else render(result)
    )


@click.command()
@shell_options.guest_options
@click.option("--full", is_flag=True, help="Show command lines in place of names.")
@json_option
def ps(full: bool, as_json: bool, shell: "ShellOptions") -> None:
    """List the processes of a guest, or without --guest of this machine.

    \b
    guestprof stats ps --guest ssh://root@localhost:2222
    """
    from guestprof.ops.stats import system
    from guestprof.output.stats.as_json import processes_json
    from guestprof.output.stats.system_text import processes_text

    wanted = system.PsOptions(shell=shell, needs_fields=as_json, with_commands=full)
    _show(system.ps(wanted, terminal.tell), processes_json if as_json else processes_text)


@click.command()
@click.argument("pid", type=click.IntRange(1, 2**63 - 1))
@shell_options.guest_options
@json_option
def pstat(pid: int, as_json: bool, shell: "ShellOptions") -> None:
    """Show one process's counters and threads.

    \b
    guestprof stats pstat 812 --guest ssh://root@localhost:2222
    """
    from guestprof.ops.stats import system
    from guestprof.output.stats.as_json import process_details_json
    from guestprof.output.stats.system_text import process_details_text

    wanted = system.PstatOptions(shell=shell, needs_fields=as_json, pid=pid)
    _show(
        system.pstat(wanted, terminal.tell),
        process_details_json if as_json else process_details_text,
    )


@click.command()
@shell_options.guest_options
@json_option
def free(as_json: bool, shell: "ShellOptions") -> None:
    """Show how memory is used.

    \b
    guestprof stats free --guest serial:/tmp/serial.sock
    """
    from guestprof.ops.stats import system
    from guestprof.output.stats.as_json import memory_json
    from guestprof.output.stats.system_text import memory_text

    wanted = system.SystemOptions(shell=shell, needs_fields=as_json)
    _show(system.free(wanted, terminal.tell), memory_json if as_json else memory_text)


@click.command()
@shell_options.guest_options
@json_option
def uptime(as_json: bool, shell: "ShellOptions") -> None:
    """Show the time since boot, and the load.

    \b
    guestprof stats uptime --guest serial:/tmp/serial.sock
    """
    from guestprof.ops.stats import system
    from guestprof.output.stats.as_json import uptime_json
    from guestprof.output.stats.system_text import uptime_text

    wanted = system.SystemOptions(shell=shell, needs_fields=as_json)
    _show(system.uptime(wanted, terminal.tell), uptime_json if as_json else uptime_text)


@click.command()
@shell_options.guest_options
@json_option
def ss(as_json: bool, shell: "ShellOptions") -> None:
    """List TCP sockets, listeners first.

    \b
    guestprof stats ss --guest serial:/tmp/serial.sock
    """
    from guestprof.ops.stats import system
    from guestprof.output.stats.as_json import sockets_json
    from guestprof.output.stats.system_text import sockets_text

    wanted = system.SystemOptions(shell=shell, needs_fields=as_json)
    _show(system.ss(wanted, terminal.tell), sockets_json if as_json else sockets_text)
