from pathlib import Path

import click

from guestprof.cli import options, output
from guestprof.files import DEFAULT_RECORDING


@click.command(context_settings=options.TAKES_COMMAND)
@options.target_options
@options.elf_option
@options.symbols_option
@options.sysroot_option
@click.option(
    "-r",
    "--rate",
    type=options.RATE,
    metavar="HZ",
    help="Samples a second for each vCPU. [default: 500 for direct, else 100]",
)
@click.option("-d", "--duration", type=options.SECONDS, metavar="S", help="Stop after S seconds.")
@click.option(
    "--engine",
    type=click.Choice(["auto", "direct", "stop", "monitor"]),
    default="auto",
    help="How to sample. `guestprof doctor` tells which work. [default: auto]",
)
@click.option("--no-stacks", is_flag=True, help="Take PCs alone, without pausing where possible.")
@click.option(
    "--while",
    "while_command",
    metavar="COMMAND",
    help="Record while this shell command runs on the host.",
)
@click.option("--start-on", metavar="TEXT", help="Start when the guest's console shows TEXT.")
@click.option("--stop-on", metavar="TEXT", help="Stop when the guest's console shows TEXT.")
@click.option("--send", metavar="TEXT", help="Type this line once --start-on has matched.")
@click.option("--keep-running", is_flag=True, help="Do not end the QEMU that COMMAND started.")
@click.option(
    "-o",
    "--output",
    "destination",
    type=options.FILE,
    default=DEFAULT_RECORDING,
    metavar="FILE",
    help=f"The one before becomes FILE.old. [default: {DEFAULT_RECORDING}]",
)
def record(
    qmp: str | None,
    gdb: str | None,
    pid: int | None,
    command: tuple[str, ...],
    elves: tuple[str, ...],
    symbols: tuple[str, ...],
    sysroot: Path | None,
    rate: float | None,
    duration: float | None,
    engine: str,
    no_stacks: bool,
    while_command: str | None,
    start_on: str | None,
    stop_on: str | None,
    send: str | None,
    keep_running: bool,
    destination: Path,
) -> None:
    """Sample a guest, until Ctrl-C or its exit.

    COMMAND is QEMU, or a wrapper that calls it by name. With no target, this lists the running
    QEMUs.

    \b
    guestprof record -- qemu-system-x86_64 -kernel my-kernel
    guestprof record -e build/kernel.elf -d 10 -- make run
    guestprof record --qmp /tmp/qmp.sock -e vmlinux --while 'ssh guest run-tests'
    """
    from guestprof.cli.recording import list_qemus, run_recording
    from guestprof.record.settings import ElfFile, Settings

    target = options.target_of(qmp, gdb, pid, command)
    texts = {"--start-on": start_on, "--stop-on": stop_on, "--while": while_command}
    if empty := [flag for flag, text in texts.items() if text == ""]:
        raise click.UsageError(f"{empty[0]} needs some text.")
    if send is not None and not start_on:
        raise click.UsageError(
            "--send needs --start-on: a guest mangles what is typed before it is ready."
        )
    if not command and (start_on or stop_on or keep_running):
        raise click.UsageError(
            "--start-on, --stop-on, --send and --keep-running need a command after `--`."
        )
    if str(destination) == "-":
        raise click.UsageError("A recording has to go to a file: standard output is the guest's.")
    if not (command or any(target)):
        list_qemus("record")
        raise click.UsageError("Say which guest: --qmp, --gdb, --pid, or a command after `--`.")
    settings = Settings(
        target=target,
        command=command,
        files=[ElfFile(*options.split_bias(text)) for text in elves],
        symbol_lists=[ElfFile(*options.split_bias(text)) for text in symbols],
        sysroot=sysroot,
        output=destination,
        engine=engine,
        rate=rate,
        stacks=not no_stacks,
        duration=duration,
        while_command=while_command,
        start_on=start_on,
        stop_on=stop_on,
        send=send,
        keep_running=keep_running,
    )
    outcome = run_recording(settings)
    for warning in outcome.circumstances.warnings:
        output.warn(warning)
    name = "" if destination == DEFAULT_RECORDING else f" {output.quoted(destination)}"
    output.say(f"Wrote {destination}. Next: guestprof report{name}")
    if outcome.failure:
        raise outcome.failure
