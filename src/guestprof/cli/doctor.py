from typing import TYPE_CHECKING

import click

from guestprof.cli import options

if TYPE_CHECKING:
    from guestprof.ops.targets import TargetOptions


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
def doctor(
    target: "TargetOptions",
    elves: tuple[str, ...],
) -> None:
    """Say what works here, which engine would be chosen, and what to change.

    \b
    guestprof doctor
    guestprof doctor --qmp /tmp/qmp.sock -e kernel.elf
    """
    from guestprof.cli.diagnosis import Diagnosis
    from guestprof.cli.narration import list_qemus

    command = target.command
    diagnosis = Diagnosis()
    diagnosis.check_host(needs_qemu=not target)
    files = [diagnosis.check_file(*options.split_bias(text)) for text in elves]
    given = [file for file in files if file]
    if command:
        diagnosis.check_command(command, given)
    elif target:
        diagnosis.check_target(target.running(), given)
    else:
        list_qemus("doctor")
    if diagnosis.has_failed:
        raise click.exceptions.Exit(1)
