import click

from guestprof.cli import options


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
def doctor(
    qmp: str | None,
    gdb: str | None,
    pid: int | None,
    command: tuple[str, ...],
    elves: tuple[str, ...],
) -> None:
    """Say what works here, which engine would be chosen, and what to change.

    \b
    guestprof doctor
    guestprof doctor --qmp /tmp/qmp.sock -e kernel.elf
    """
    from guestprof.cli.diagnosis import Diagnosis
    from guestprof.cli.recording import list_qemus

    target = options.target_of(qmp, gdb, pid, command)
    diagnosis = Diagnosis()
    diagnosis.check_host(needs_qemu=not (command or any(target)))
    files = [diagnosis.check_file(*options.split_bias(text)) for text in elves]
    given = [file for file in files if file]
    if command:
        diagnosis.check_command(command, given)
    elif any(target):
        diagnosis.check_target(target, given)
    else:
        list_qemus("doctor")
    if diagnosis.has_failed:
        raise click.exceptions.Exit(1)
