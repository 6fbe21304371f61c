"""The verb `dump`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, session_options, shell_options, terminal
from guestprof.cli.config import is_from_config, is_from_user
from guestprof.cli.launching import LaunchingVerb
from guestprof.ops.common import DUMP_INTERVAL_S, DUMP_WAIT_AFTER_LAUNCH_S, MOST_DUMPS

if TYPE_CHECKING:
    from guestprof.ops.sessions import NamingFiles
    from guestprof.ops.shells import ShellOptions
    from guestprof.ops.targets import TargetOptions


@click.command(cls=LaunchingVerb)
@options.target_options
@session_options.naming_flags
@click.option(
    "--core",
    type=options.FILE,
    metavar="FILE",
    help="Read a file from `dump-guest-memory` instead.",
)
@options.full_names_option
@options.json_option
@click.option("--threads", is_flag=True, help="Also show every thread, and what it waits on.")
@click.option(
    "--repeat",
    type=click.IntRange(1, MOST_DUMPS),
    default=1,
    metavar="N",
    help="Take N dumps, and say which frames never moved.",
)
@click.option(
    "--interval",
    type=options.SECONDS,
    default=DUMP_INTERVAL_S,
    metavar="S",
    help=f"The mean gap between dumps. [default: {DUMP_INTERVAL_S:g}]",
)
@click.option(
    "--after",
    type=options.Positive(0, 10_000_000),
    metavar="S",
    help="Wait S seconds first, or until the guest panics or shuts down. "
    f"[default: {DUMP_WAIT_AFTER_LAUNCH_S:g} after a launch or --send, and 0 after --start-on]",
)
@click.option("--start-on", metavar="TEXT", help="Wait until the guest's console shows TEXT.")
@session_options.start_timeout_flag
@session_options.send_flag
@click.option(
    "--process",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="With --guest: show the threads of this Linux process, in place of the vCPUs.",
)
@shell_options.guest_options
def dump(
    target: "TargetOptions",
    files: "NamingFiles",
    core: Path | None,
    full_names: bool,
    as_json: bool,
    threads: bool,
    repeat: int,
    interval: float,
    after: float | None,
    start_on: str | None,
    start_timeout: float | None,
    send: str | None,
    process: int | None,
    shell: "ShellOptions",
) -> None:
    """Show every vCPU's stack now, for a guest that hangs, spins or has panicked.

    The guest is left running or stopped, as it was found.

    \b
    guestprof dump --qmp /tmp/qmp.sock -e kernel.elf
    guestprof dump --pid 4321 --repeat 10
    guestprof dump --pid 4321 --threads
    guestprof dump --start-on PANIC -e kernel.elf -- make run
    guestprof dump --guest ssh://root@localhost:2222 --process 812
    """
    if process or is_from_user("guest"):
        from guestprof.cli.dump_process import dump_process

        if not (process and shell.where):
            raise click.UsageError("--guest and --process go together.")
        has_vcpu_flags = is_from_user(
            "qmp", "gdb", "pid", "elves", "symbols", "sysroot", "start_on", "threads", "core"
        )
        if (
            has_vcpu_flags
            or (repeat > 1 and is_from_user("repeat"))
            or (after and is_from_user("after"))
            or (target.command and not is_from_config("command"))
        ):
            raise click.UsageError("--process asks the guest's shell, and takes only --json.")
        dump_process(process, shell, as_json=as_json)
        return

    from guestprof.cli.observing import TerminalObserver
    from guestprof.ops import dump as operation
    from guestprof.output.dump_json import dump_json
    from guestprof.output.dump_text import dump_text

    wanted = operation.DumpOptions(
        target=replace(target, core=core),
        files=files,
        repeat=repeat,
        interval=interval,
        after=after,
        start_on=start_on,
        start_timeout=start_timeout,
        send=send,
        threads=threads,
    )
    result = operation.dump(wanted, TerminalObserver())
    width = None if full_names else terminal.width()
    terminal.result(dump_json(result.dump) + "\n" if as_json else dump_text(result.dump, width))
    if result.failure:
        raise result.failure
