from pathlib import Path
from typing import TYPE_CHECKING

import click

from guestprof.cli import options, shell_options, terminal

if TYPE_CHECKING:
    from guestprof.ops.shells import ShellOptions
    from guestprof.ops.targets import TargetOptions

# A QEMU that has only just been started is still in its firmware.
_AFTER_LAUNCH_S = 3.0


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
@options.symbols_option
@options.sysroot_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
@click.option(
    "--repeat",
    type=click.IntRange(1, 1000),
    default=1,
    metavar="N",
    help="Take N dumps, and say which frames never moved.",
)
@click.option(
    "--interval",
    type=options.SECONDS,
    default=0.2,
    metavar="S",
    help="The mean gap between dumps. [default: 0.2]",
)
@click.option(
    "--after",
    type=options.Positive(0, 10_000_000),
    metavar="S",
    help="Wait S seconds first, or until the guest panics or shuts down. "
    f"[default: {_AFTER_LAUNCH_S:g} for a COMMAND without --start-on, else 0]",
)
@click.option("--start-on", metavar="TEXT", help="Wait until the guest's console shows TEXT.")
@click.option(
    "--process",
    type=click.IntRange(1, 2**31 - 1),
    metavar="PID",
    help="With --guest: show the threads of this Linux process, in place of the vCPUs.",
)
@shell_options.guest_options
def dump(
    target: "TargetOptions",
    elves: tuple[str, ...],
    symbols: tuple[str, ...],
    sysroot: Path | None,
    as_json: bool,
    repeat: int,
    interval: float,
    after: float | None,
    start_on: str | None,
    process: int | None,
    shell: "ShellOptions",
) -> None:
    """Show every vCPU's stack now, for a guest that hangs, spins or has panicked.

    The guest is left running or stopped, as it was found.

    \b
    guestprof dump --qmp /tmp/qmp.sock -e kernel.elf
    guestprof dump --pid 4321 --repeat 10
    guestprof dump --start-on PANIC -e kernel.elf -- make run
    guestprof dump --guest ssh://root@localhost:2222 --process 812
    """
    if process or shell.where:
        from guestprof.cli.dump_process import dump_process

        if not (process and shell.where):
            raise click.UsageError("--guest and --process go together.")
        if target or elves or symbols or sysroot or repeat > 1 or after or start_on:
            raise click.UsageError("--process asks the guest's shell, and takes only --json.")
        dump_process(process, shell, as_json=as_json)
        return

    from guestprof.analysis.dump import dump_of
    from guestprof.capture.dump_source import Dumper
    from guestprof.cli.observing import Notes
    from guestprof.cli.narration import list_qemus, run_session
    from guestprof.output.dump_json import dump_json
    from guestprof.output.dump_text import dump_text
    from guestprof.profile.memory_sink import UnsavedRecording
    from guestprof.record.session import Session
    from guestprof.record.settings import Settings

    command = target.command
    if start_on is not None and not (start_on and command):
        raise click.UsageError("--start-on needs some text, and a command after `--`.")
    if not target:
        list_qemus("dump")
        raise click.UsageError("Say which guest: --qmp, --gdb, --pid, or a command after `--`.")
    if after is None:
        after = _AFTER_LAUNCH_S if command and not start_on else 0
    dumper, recording = Dumper(repeat, interval, after), UnsavedRecording()
    settings = Settings(
        target=target.running(),
        command=command,
        files=[options.split_bias(text) for text in elves],
        symbol_lists=[options.split_bias(text) for text in symbols],
        sysroot=sysroot,
        start_on=start_on,
        is_quiet=True,
        source=dumper,
        writer=recording,
    )
    outcome = run_session(Session(settings, Notes()))
    warnings = outcome.circumstances.warnings
    for warning in warnings:
        terminal.warn(warning)
    if dumper.moments:
        stacks = dump_of(recording.profile(), dumper.moments)
        terminal.result(dump_json(stacks, warnings) + "\n" if as_json else dump_text(stacks))
    if outcome.failure:
        raise outcome.failure
